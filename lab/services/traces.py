"""Submitting a whole trace at once."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import cycle

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from cluster.algorithms.inventory import Inventory
from cluster.formats.text import Source
from cluster.models import EngineName, Partition
from fairshare.algorithms.listing import merged
from fairshare.selectors.standing import current_tree
from lab.formats.openb import Pod, in_whole_cores, read_pods
from lab.formats.traces import is_openb, read_trace
from people.models import User
from people.services import audit
from scheduling.models import Job
from scheduling.services.jobs.admission import Admission, JobRequest
from scheduling.services.jobs.submission import submit_all
from scheduling.services.site.shares import apply_now
from scheduling.simulator.arrivals import missing_owners, shape_on
from scheduling.simulator.workload import Workload


@transaction.atomic
def import_jobs(source: Source, *, user: User | None, now: datetime) -> int:
    """To simulated nodes. Jobs that have no owner are dealt round the tree's users."""
    if is_openb(source):
        admit = partial(_admit_pods, source, read_pods(source), user)
    else:
        workload = read_trace(source, timezone.get_default_timezone())
        if not user:
            _add_owners(workload, source.name)
        admit = partial(_admit_log, source, workload, user)
    jobs = submit_all(admit, "Imported from a trace.", now)
    audit(actor=None, subject="jobs", summary=f"Imported {len(jobs)} jobs from {source.name}.")
    return len(jobs)


def _admit_pods(
    source: Source, pods: list[Pod], user: User | None, admission: Admission
) -> list[Job]:
    """A list of pods goes with a list of nodes, so one that does not fit means a wrong file."""
    jobs = []
    for pod, owner in zip(pods, _dealt(user, admission), strict=False):
        shape = (in_whole_cores(pod.task),)
        request = JobRequest(
            shape, pod.name, duration_s=pod.duration_s, time_limit_s=2 * pod.duration_s
        )
        try:
            jobs.append(admission.admit_among(_simulated(admission), request, owner))
        except ValidationError as error:
            raise source.error(pod.line, f"{pod.name}: {error.messages[0]}") from None
    return jobs


def _admit_log(
    source: Source, workload: Workload, user: User | None, admission: Admission
) -> list[Job]:
    """A log comes from another cluster, so its misfits are counted and left out."""
    users, dealt = User.objects.in_bulk(field_name="username"), _dealt(user, admission)
    partitions, jobs, skipped = _simulated(admission), [], workload.skipped.copy()
    nodes = admission.cluster.inventory.nodes
    inventory = Inventory(
        [own for own in nodes if {part.name for part in partitions} & {*own.partitions}]
    )
    for job in workload.jobs:
        owner = users[job.user] if job.user and not user else next(dealt)
        accounts = map(admission.tree.account_of, admission.tree.users.get(owner.username, ()))
        request = JobRequest(
            shape_on(inventory, job),
            job.name,
            account=next((own for own in accounts if own.lower() == job.account.lower()), None),
            duration_s=job.duration_s,
            time_limit_s=job.limit_s,
        )
        try:
            jobs.append(admission.admit_among(partitions, request, owner))
        except ValidationError as error:
            skipped[error.messages[0].rstrip(".")] += 1
    for cause, count in skipped.items():
        source.warn(f"left out {count:,} × {cause}.")
    return jobs


def _add_owners(workload: Workload, origin: str) -> None:
    tree, named = current_tree(), [job for job in workload.jobs if job.user]
    if changes := merged(tree, missing_owners(tree, named), lambda key: 0):
        apply_now(changes, actor=None, note=f"The owners of the jobs in {origin}.")


def _dealt(user: User | None, admission: Admission) -> Iterator[User]:
    users = User.objects.in_bulk(field_name="username")
    yield from cycle([user] if user else [users[name] for name in _eligible_users(admission)])


def _eligible_users(admission: Admission) -> list[str]:
    tree = admission.tree
    names = [
        name
        for name, keys in tree.users.items()
        if any(not tree.entries[key].partition for key in keys)
    ]
    if not names:
        raise ValidationError("The share tree has no users. Import shares, or add a user, first.")
    return names


def _simulated(admission: Admission) -> list[Partition]:
    simulated = [part for part in admission.partitions() if part.engine == EngineName.SIMULATED]
    if not simulated:
        raise ValidationError("There are no simulated nodes. Import nodes first.")
    return simulated
