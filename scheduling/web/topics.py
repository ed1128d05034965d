from cluster.algorithms.inventory import MILLI_PER_CORE
from cluster.models import NODES
from live.topics import State, Topic, register
from scheduling.models import JOBS, POLICY, QUEUE, RUNS, LastCycle, Policy
from scheduling.selectors.load import current_load


def register_all() -> None:
    register(Topic("status", (POLICY, QUEUE), status_state))
    register(Topic("jobs", (JOBS, RUNS, QUEUE)))
    register(Topic("placements", (NODES, RUNS), placements_state))


def status_state() -> State:
    at = LastCycle.objects.values_list("at", flat=True).first()
    return {
        "status": {"strategy": Policy.current().strategy, "cycle_at": at.isoformat() if at else ""}
    }


def placements_state() -> State:
    load = current_load()
    inventory = load.cluster.inventory
    free_cpus = (load.capacity.cpu_milli // MILLI_PER_CORE).tolist()
    nodes = {
        spec.name: {
            "domain": spec.domain,
            "rack": spec.rack,
            "state": node.state,
            "engine": node.engine,
            "cpus": spec.cpus,
            "free_cpus": free,
            "gpus": [gpu.model for gpu in spec.gpus],
        }
        for node, spec, free in zip(load.cluster.nodes, inventory.nodes, free_cpus, strict=True)
    }
    jobs = {}
    for run in load.runs:
        shares = (group.gpu_milli for group in run.shape for _ in range(group.size))
        tasks = [
            (inventory.names[node], bays, milli)
            for (node, bays), milli in zip(run.slots, shares, strict=True)
        ]
        jobs[str(run.job)] = (run.name, run.user, run.account, tasks)
    return {"nodes": nodes, "jobs": jobs}
