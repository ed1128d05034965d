"""Keeping count of the nodes whose replicas are outvoted, and draining the worst."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet

from cluster.formats.host_lists import hosts_in_brief
from cluster.models import CLASSES, ClassPolicy, Node
from cluster.services.nodes import set_state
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
            at=now,
            replica=replica,
            node_name=node.name,
            gpus=sorted(gpus),
            is_alone=len(node_names) == 1,
        )
        count = node.disagreements.filter(is_alone=True, is_cleared=False).count()
        if 0 < max_strikes <= count and node.state == Node.State.UP:
            reason = f"Outvoted {wording.counted(count, 'time')}, last in job {replica.parent_id}."
            outvoted = Node.objects.filter(pk=node.pk)
            set_state(outvoted, Node.State.DRAINED, reason, is_quarantined=True)
            audit(actor=None, subject="nodes", summary=f"Drained {node}. {reason}")
    bump(CLASSES)


@transaction.atomic
def clear_disagreements(chosen: QuerySet[Disagreement], *, actor: User) -> str:
    """Clear all the disagreements of these ones' nodes, and say what was done.

    A node is resumed only if it is still drained for them.
    """
    ids = set(chosen.exclude(node=None).values_list("node", flat=True))
    names = set(chosen.values_list("node_name", flat=True))
    of_nodes = Q(node__in=ids) | Q(node=None, node_name__in=names)
    Disagreement.objects.filter(of_nodes).update(is_cleared=True)
    bump(CLASSES)
    summary = f"Cleared the disagreements of {hosts_in_brief(names)}."
    quarantined = Node.objects.filter(pk__in=ids, is_quarantined=True)
    if resumed := hosts_in_brief(quarantined.values_list("name", flat=True)):
        set_state(quarantined, Node.State.UP)
        summary += f" Resumed {resumed}."
    audit(actor=actor, subject="nodes", summary=summary)
    return summary
