"""Submitting a whole trace at once."""

from datetime import datetime
from itertools import cycle

from django.core.exceptions import ValidationError

from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.formats.text import Source
from cluster.models import EngineName
from people.models import User
from people.services import audit
from scheduling.formats.openb import Pod, read_pods
from scheduling.models import Job
from scheduling.services.admission import Admission, JobRequest
from scheduling.services.submission import submit_all


def import_jobs(source: Source, *, user: User | None, now: datetime) -> int:
    """All or nothing, to simulated nodes. Without a user, jobs are dealt round the tree's."""
    pods = read_pods(source)

    def admit(admission: Admission) -> list[Job]:
        users = User.objects.in_bulk(field_name="username")
        names = [user.username] if user else _eligible_users(admission)
        jobs = []
        for pod, name in zip(pods, cycle(names), strict=False):
            try:
                jobs.append(_job_for(pod, users[name], admission))
            except ValidationError as error:
                raise source.error(pod.line, f"{pod.name}: {error.messages[0]}") from None
        return jobs

    jobs = submit_all(admit, "Imported from a trace.", now)
    audit(actor=None, subject="jobs", summary=f"Imported {len(jobs)} jobs from {source.name}.")
    return len(jobs)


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


def _job_for(pod: Pod, user: User, admission: Admission) -> Job:
    shape = (pod.task._replace(cpu_milli=max(1, pod.task.cpus) * MILLI_PER_CORE),)
    request = JobRequest(
        shape, pod.name, duration_s=pod.duration_s, time_limit_s=2 * pod.duration_s
    )
    simulated = [part for part in admission.partitions() if part.engine == EngineName.SIMULATED]
    if not simulated:
        raise ValidationError("There are no simulated nodes. Import nodes first.")
    return admission.admit_among(simulated, request, user)
