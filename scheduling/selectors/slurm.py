"""What Slurm says of its own waiting jobs."""

from cluster.models import SLURM, SlurmLink
from fairshare.models import TREE
from live.revisions import per_revision
from scheduling.algorithms.jobs.lifecycle import State
from scheduling.algorithms.jobs.waiting import Reason
from scheduling.algorithms.slurm_reasons import is_competing, reason_for
from scheduling.algorithms.snapshot import SlurmWait
from scheduling.models import JOBS, Job, SlurmQueue
from scheduling.selectors.rules import current_limits


@per_revision(SLURM)
def slurm_waits() -> dict[int, SlurmWait]:
    """Return what Slurm last said of each of its waiting jobs, by job id."""
    return {job: SlurmWait(*wait) for job, *wait in SlurmQueue.current().waits}


@per_revision(SLURM, JOBS, TREE)
def held_back_by_slurm() -> dict[int, Reason]:
    """Return the reasons of those of Slurm's waiting jobs that the planner leaves out.

    On a managed site, that is all of them.
    """
    if not (waits := slurm_waits()):
        return {}
    limits, is_mirror = current_limits(), SlurmLink.current().is_mirror
    jobs = Job.objects.filter(state=State.PENDING).exclude(slurm_id="")
    return {
        job: reason_for(waits[job], limits.of(association, qos))
        for job, association, qos in jobs.values_list("id", "association", "qos")
        if job in waits and not (is_mirror and is_competing(waits[job]))
    }
