"""The live topics that the scheduling pages follow."""

from collections import defaultdict

from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.models import CLASSES, NODES, SLURM, SlurmLink
from fairshare.models import TREE
from fairshare.selectors.standing import current_tree
from live.topics import State, Topic, register
from scheduling.algorithms.placement.fragmentation import stranded_milli
from scheduling.models import IDLE_GPUS, JOBS, LAB, POLICY, QUEUE, RUNS, Policy, Run
from scheduling.selectors.health import last_cycle_at
from scheduling.selectors.load import current_load
from scheduling.selectors.pins import PinRules
from scheduling.selectors.snapshot import recent_task_mix


def register_all() -> None:
    register(Topic("lab", (LAB,), may_read=lambda user: user.is_admin))
    register(Topic("status", (POLICY, QUEUE, SLURM), status_state))
    register(Topic("jobs", (JOBS, RUNS, QUEUE, CLASSES, IDLE_GPUS)))
    register(Topic("placements", (NODES, RUNS, JOBS, POLICY, TREE, IDLE_GPUS), placements_state))


def status_state() -> State:
    """Build the status topic: the strategy, the last cycle and the link to Slurm."""
    cycle_at = last_cycle_at()
    link = SlurmLink.current()
    status = {
        "strategy": Policy.current().strategy,
        "cycle_at": cycle_at.isoformat() if cycle_at else "",
        "slurm_mode": link.mode,
        "slurm_read_at": link.read_at.isoformat() if link.read_at else "",
        "slurm_problem": link.problem,
    }
    return {"status": status}


def placements_state() -> State:
    """Build the placements topic: each node's free capacity, and where each job's tasks are."""
    load = current_load()
    inventory = load.cluster.inventory
    free_cpus = (load.capacity.cpu_milli // MILLI_PER_CORE).tolist()
    stranded = stranded_milli(load.capacity, recent_task_mix()).tolist()
    pins = PinRules(current_tree()).of_live_jobs()
    withheld_for = defaultdict(list)
    for job, pin in pins.items():
        withheld_for[pin.node].append(job)
    flagged = dict(
        Run.objects.filter(ended_at=None, idle_gpu_s__gt=0).values_list("id", "idle_gpus")
    )
    notes: dict[int, dict[str, tuple[str, str]]] = defaultdict(dict)
    for run in load.runs:
        for position, bays in run.placements if run.run_id in flagged else ():
            idle = (
                bay
                for bay in bays
                if inventory.nodes[position].gpus[bay].index in flagged[run.run_id]
            )
            notes[position] |= {str(bay): ("idle", "Held, but idle") for bay in idle}
    for (position, bay), process in load.outsiders.items():
        notes[position][str(bay)] = "outsider", f"Busy outside Sharewood, with {process}"
    nodes = {
        spec.name: {
            "domain": spec.domain,
            "rack": spec.rack,
            "state": node.state,
            "reason": node.reason,
            "is_simulated": not node.abilities.runs_commands,
            "cpus": spec.cpus,
            "free_cpus": free_cpus[position],
            "gpus": [gpu.model for gpu in spec.gpus],
            "stranded": stranded[position][: len(spec.gpus)],
            "withheld_for": withheld_for.get(position, []),
            "notes": notes.get(position, {}),
        }
        for position, (node, spec) in enumerate(
            zip(load.cluster.nodes, inventory.nodes, strict=True)
        )
    }
    jobs = {}
    for run in load.runs:
        shares = (group.gpu_milli for group in run.shape for _ in range(group.size))
        tasks = [
            (inventory.names[node], bays, milli)
            for (node, bays), milli in zip(run.placements, shares, strict=True)
        ]
        jobs[str(run.job)] = (run.name, run.user, run.account, tasks)
    return {"nodes": nodes, "jobs": jobs}
