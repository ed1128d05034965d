"""Keeping count of the nodes whose replicas are outvoted, and draining the worst."""

from datetime import datetime

from django.db import transaction

from cluster.models import CLASSES, NODES, ClassPolicy, Node
from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.lifecycle import Event
from scheduling.models import Disagreement, Job
from scheduling.services.jobs.history import record_event


def record_disagreement(replica: Job, now: datetime) -> None:
    """Record an outvoted replica against its nodes, and drain any that has too many strikes."""
    max_strikes, node_names = ClassPolicy.current().strikes, replica.node_names
    record_event(replica, Event.NOTE, "Outvoted: its result differs from the quorum's.", now)
    for node in Node.objects.filter(name__in=node_names):
        gpus = {
            gpu for task in replica.placements if task.node_name == node.name for gpu in task.gpus
        }
        node.disagreements.create(
            at=now, replica=replica, gpus=sorted(gpus), is_alone=len(node_names) == 1
        )
        count = node.disagreements.filter(is_alone=True, is_cleared=False).count()
        if 0 < max_strikes <= count and node.state == Node.State.UP:
            reason = f"Outvoted {wording.counted(count, 'time')}, last in job {replica.parent_id}."
            Node.objects.filter(pk=node.pk).update(
                state=Node.State.DRAINED, reason=reason, is_quarantined=True
            )
            audit(actor=None, subject="nodes", summary=f"Drained {node}. {reason}")
            bump(NODES)
    bump(CLASSES)


@transaction.atomic
def clear_disagreements(nodes: list[Node], *, actor: User) -> None:
    """Clear the nodes' disagreements, and resume any node that was drained for them."""
    Disagreement.objects.filter(node__in=nodes).update(is_cleared=True)
    quarantined = Node.objects.filter(id__in=[node.pk for node in nodes], is_quarantined=True)
    quarantined.filter(state=Node.State.DRAINED).update(state=Node.State.UP, reason="")
    quarantined.update(is_quarantined=False)
    names = ", ".join(node.name for node in nodes)
    audit(actor=actor, subject="nodes", summary=f"Cleared the disagreements of {names}.")
    bump(NODES, CLASSES)
