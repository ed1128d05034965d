"""A workload as the planner's jobs, on one site."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cluster.algorithms.inventory import MILLI_PER_CORE, Inventory
from fairshare.algorithms.listing import Listed, merged
from fairshare.algorithms.standing import Standing
from fairshare.algorithms.tree import ROOT, Tree
from scheduling.algorithms.admission import why_barred, why_never
from scheduling.algorithms.jobs.tasks import MAX_TASKS, Shape, TaskGroup, totals
from scheduling.algorithms.limits import SiteLimits
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.snapshot import WaitingJob
from scheduling.simulator.site import Site
from scheduling.simulator.workload import TraceJob, Workload

NAMELESS = "user"


@dataclass(frozen=True)
class Arrivals:
    standing: Standing
    jobs: list[WaitingJob]
    """In order of arrival. Each one's id is its position plus one."""
    traced: list[TraceJob]
    shapes: dict[int, Shape]
    skipped: Counter[str]


def admit(workload: Workload, site: Site) -> Arrivals:
    """A job that could never run is counted with its cause, and holds up no other."""
    standing = site.standing.after(
        merged(site.standing.tree, missing_owners(site.standing.tree, workload.jobs), lambda key: 0)
    )
    tree, idle, limits = (
        standing.tree,
        Capacity(site.inventory),
        SiteLimits(standing.tree, site.qos),
    )
    qos = {rules.name: key for key, rules in site.qos.items()}
    arrivals = Arrivals(standing, [], [], {}, workload.skipped.copy())
    keys: dict[Shape, int] = {}
    misfits: dict[tuple[Shape, int], str | None] = {}
    for traced in sorted(workload.jobs, key=lambda job: job.submit_s):
        shape, causes = shape_on(site.inventory, traced), []
        named = [key for key, rules in site.partitions.items() if rules.name == traced.partition]
        for partition in named or site.partitions:
            rules = site.partitions[partition]
            if (shape, partition) not in misfits:
                misfits[shape, partition] = why_never(idle, shape, rules.name)
            limit_s = min(filter(None, [traced.limit_s, rules.max_time_s]), default=None)
            job = WaitingJob(
                id=len(arrivals.jobs) + 1,
                shape=keys.setdefault(shape, len(keys) + 1),
                partition=partition,
                submitted_at=traced.submit_s,
                association=_association(tree, traced),
                nice=traced.nice,
                qos=qos.get(traced.qos),
                limit_s=limit_s,
                asked_use=traced.use,
            )
            if not (
                cause := misfits[shape, partition] or why_barred(limits, rules, job, totals(shape))
            ):
                arrivals.jobs.append(job)
                arrivals.traced.append(traced)
                arrivals.shapes[job.shape] = shape
                break
            causes.append(cause)
        else:
            arrivals.skipped[next(iter(causes), "has no partition to run in")] += 1
    return arrivals


def missing_owners(tree: Tree, jobs: Sequence[TraceJob]) -> list[Listed]:
    """A trace's groups and users that the tree lacks, each with one share."""
    owners = dict.fromkeys((job.account or ROOT, job.user or NAMELESS) for job in jobs)
    new = {(account.lower(), user): account for account, user in owners if user not in tree.users}
    accounts = {key: account for (key, _), account in new.items() if key not in tree.accounts}
    return [
        *(Listed(0, account, parent=ROOT) for account in accounts.values()),
        *(Listed(0, account, user) for (_, user), account in new.items()),
    ]


def shape_on(inventory: Inventory, job: TraceJob) -> Shape:
    """With a job that is larger than any node split into node-sized tasks."""
    if not job.may_split:
        return job.shape
    return tuple(part for task in job.shape for part in _node_sized(inventory, task))


def _node_sized(inventory: Inventory, task: TaskGroup) -> Shape:
    most_gpus = int(inventory.gpus.max(initial=0))
    if not most_gpus and task == TaskGroup(gpus=task.gpus):
        task = TaskGroup(cpu_milli=max(1, task.gpus) * MILLI_PER_CORE)
    amount, most = (
        (task.gpus, most_gpus) if task.gpus else (task.cpus, int(inventory.cpus.max(initial=0)))
    )
    if not 0 < most < amount <= most * MAX_TASKS // task.size:
        return (task,)

    def part(size: int, own: int) -> TaskGroup:
        cpus, memory_mib = (
            math.ceil(total * own / amount) for total in (task.cpus, task.memory_mib)
        )
        return task._replace(
            size=size * task.size,
            cpu_milli=cpus * MILLI_PER_CORE,
            memory_mib=memory_mib,
            gpus=own * bool(task.gpus),
        )

    return (part(amount // most, most), *[part(1, amount % most)] * bool(amount % most))


def _association(tree: Tree, job: TraceJob) -> int:
    """Its own account's or, if the user has since moved, another of theirs."""
    own, account = tree.users[job.user or NAMELESS], (job.account or ROOT).lower()
    return next((key for key in own if tree.account_of(key).lower() == account), own[0])
