"""Acting on the judgement of replicas, and letting go of classes that have no nodes left."""

from datetime import datetime

from django.db import transaction

from cluster.engines.protocol import Outcome
from cluster.models import NODES
from live.revisions import read_consistently
from scheduling.algorithms import wording
from scheduling.algorithms.host_classes.classes import Siblings
from scheduling.algorithms.jobs.lifecycle import ENDED, LIVE, PLACED, Event, State, Transition
from scheduling.algorithms.jobs.quorum import Replica, Verdict, judge, why_undecided
from scheduling.models import Job, Run
from scheduling.selectors.classes import current_classes, nodes_of_replicas
from scheduling.selectors.load import shapes_by_id
from scheduling.services.jobs.charging import grant_node_credit
from scheduling.services.jobs.disagreements import record_disagreement
from scheduling.services.jobs.history import record_event, record_transitions
from scheduling.services.jobs.members import bind_to_host_class, cancel_jobs, create_members


def reconcile_verified_job(parent: Job, now: datetime) -> None:
    """Judge the job's replicas, and then validate it, fail it or issue more of them."""
    members = list(parent.members.prefetch_related("runs__allocations"))
    counted = [job for job in members if job.verdict != Verdict.SET_ASIDE]
    replicas = [Replica(job.pk, job.state, job.run.digest if job.run else "") for job in counted]
    is_running = any(job.state in PLACED for job in counted)
    if parent.state == State.CANCELLING:
        if not is_running:
            record_event(parent, Outcome.STOPPED, "Its replicas have stopped.", now)
        return

    valid_digests = (job.run.digest for job in counted if job.run and job.verdict == Verdict.VALID)
    judgement = judge(replicas, parent.replicas or 1, parent.quorum or 1, next(valid_digests, ""))
    if judgement.canonical:
        _validate(parent, counted, judgement.canonical, now)
        return
    if judgement.failure:
        record_event(parent, Outcome.FAILED, judgement.failure, now)
        return
    if judgement.releases and parent.class_number:
        _release_from_class(
            parent, "Its replicas have only failed there, so the next may try another.", now
        )

    waiting = judgement.more + sum(job.state == State.PENDING for job in counted)
    used_nodes = nodes_of_replicas([parent.pk])[parent.pk]
    # One that has yet to begin waits for nodes, as any job does.
    has_begun = used_nodes or parent.class_number
    if not (waiting and has_begun) or _some_class_holds(
        parent, Siblings(1 if parent.class_number else waiting, used_nodes)
    ):
        create_members(parent, range(len(members) + 1, len(members) + 1 + judgement.more), now)
    elif not is_running:
        _restart_or_fail(parent, replicas, now)


def _some_class_holds(parent: Job, siblings: Siblings) -> bool:
    """Return whether a class that is open to the job could hold these replicas."""
    requirements = (
        parent.shape.groups,
        parent.partition.name,
        parent.class_type,
        parent.class_number,
    )
    return bool(current_classes().open_to(*requirements, siblings))


def _restart_or_fail(parent: Job, replicas: list[Replica], now: datetime) -> None:
    """Fail a job that has no unused node left, or start it again elsewhere if its class shrank."""
    if parent.class_number and not _some_class_holds(parent, Siblings(parent.replicas or 1)):
        parent.members.filter(state__in=ENDED).update(verdict=Verdict.SET_ASIDE)
        _release_from_class(
            parent, "Too few nodes are left there, so it begins again, and results may differ.", now
        )
        reconcile_verified_job(parent, now)
        return
    cancel_jobs(parent.members.filter(state__in=LIVE), "No unused node is left for it.", now)
    record_event(parent, Outcome.FAILED, f"{why_undecided(replicas)} No unused node is left.", now)


def _release_from_class(parent: Job, cause: str, now: datetime) -> None:
    name = current_classes().name(parent.class_type, parent.class_number)
    record_event(parent, Event.NOTE, f"Released from {name}. {cause}", now)
    bind_to_host_class(parent.pk, 0)
    parent.class_number = 0


def _validate(parent: Job, replicas: list[Job], canonical: str, now: datetime) -> None:
    """Give each new result its verdict, and complete the job once no replica runs."""
    for job in replicas:
        if job.run and job.state == State.COMPLETED and not job.verdict:
            job.verdict = Verdict.VALID if job.run.digest == canonical else Verdict.OUTVOTED
            job.save(update_fields=["verdict"])
            if job.verdict == Verdict.VALID:
                grant_node_credit(Run.objects.filter(pk=job.run.pk))
            else:
                record_disagreement(job, now)
    cancel_jobs(parent.members.filter(state=State.PENDING), "The others have a quorum.", now)
    if not any(job.state in PLACED for job in replicas):
        verdicts = [job.verdict for job in replicas]
        agreed = wording.counted(verdicts.count(Verdict.VALID), "replica")
        outvoted = verdicts.count(Verdict.OUTVOTED)
        against = f", against {outvoted}" if outvoted else ""
        record_event(parent, Outcome.SUCCEEDED, f"Validated by {agreed}{against}.", now)


def unbind_from_vanished_host_classes(now: datetime) -> None:
    """Release the reproducible jobs whose class has no node left that could run them."""
    committed = Job.objects.filter(state=State.PENDING, kind=Job.Kind.PLAIN, class_number__gt=0)
    committed = committed.exclude(parent__kind=Job.Kind.VERIFIED).order_by()
    columns = ("shape", "partition__name", "class_type", "class_number")
    combinations = list(committed.values_list(*columns).distinct())
    shapes = shapes_by_id(row[0] for row in combinations)
    classes = read_consistently(current_classes, NODES)
    for shape, partition, class_type, number in combinations:
        if classes.open_to(shapes[shape], partition, class_type, number, Siblings()):
            continue
        cause = (
            f"Released from {classes.name(class_type, number)}, which has no nodes left for it. "
            "Results may now differ."
        )
        with transaction.atomic():
            jobs = committed.filter(
                **dict(zip(columns, (shape, partition, class_type, number), strict=True))
            )
            ids = list(jobs.values_list("id", flat=True))
            jobs.update(class_number=0)
            record_transitions(
                [Transition(job, State.PENDING, Event.NOTE, now.timestamp(), cause) for job in ids]
            )
