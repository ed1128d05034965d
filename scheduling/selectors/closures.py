"""Which nodes take no new job just now."""

from cluster.models import Node
from cluster.selectors import current_cluster
from scheduling.algorithms.availability import Closure, GpuState, closures_at
from scheduling.selectors.rules import maintenance_windows


def current_closures(now: float) -> dict[int, Closure]:
    """Return why each node that is down, drained or in maintenance is closed, by position."""
    not_up = {
        position: Closure(GpuState(node.state), node.reason)
        for position, node in enumerate(current_cluster().nodes)
        if node.state != Node.State.UP
    }
    return closures_at(now, not_up, maintenance_windows())
