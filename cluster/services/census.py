"""Nodes' credit, and the census that adds it up by class."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db import transaction

from cluster.algorithms.census import Credit, Host, Speeds, census, updated_average
from cluster.algorithms.host_classes import cpu_traits
from cluster.models import CLASSES, Census, ClassPolicy, HostClass, NodeCredit
from cluster.selectors import classes_by_node
from live.revisions import bump


def grant_credit(work: Mapping[int, tuple[float, datetime]], now: datetime) -> None:
    """Add to nodes' average credit. `work` has each node's credit, and when its work began."""
    stored, rows = NodeCredit.objects.in_bulk(work), []
    for node, (credit, began_at) in work.items():
        old = stored.get(node)
        average, updated_at = (old.average, old.updated_at.timestamp()) if old else (0, None)
        average = updated_average(
            average, updated_at, now.timestamp(), credit, began_at.timestamp()
        )
        rows.append(NodeCredit(node_id=node, average=average, updated_at=now))
    NodeCredit.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["node"], update_fields=["average", "updated_at"]
    )


def take_census_if_due(now: datetime) -> None:
    last, period_s = Census.current().at, ClassPolicy.current().census_period_s
    if last is None or abs(now - last) >= timedelta(seconds=period_s):
        take_census(now)


def take_census(now: datetime) -> None:
    """Total the nodes' credit by class, decayed to `now`, and store the result."""
    classes = classes_by_node()
    rows = NodeCredit.objects.values_list("node_id", "node__flops", "average", "updated_at")
    hosts = (
        Host(
            classes[node], flops, updated_average(average, updated_at.timestamp(), now.timestamp())
        )
        for node, flops, average, updated_at in rows
    )
    store_census(*census(hosts, ClassPolicy.current().fastest_flops), now)


@transaction.atomic
def store_census(credit: Credit, speeds: Speeds, now: datetime) -> None:
    """Store a census, replacing the figures of the types that `credit` has."""
    for kind, by_class in credit.items():
        HostClass.objects.filter(type=kind).update(credit=0)
        for number, figure in by_class.items():
            if not HostClass.objects.filter(type=kind, number=number).update(credit=figure):
                # Only BOINC's files name classes that no node has had.
                traits = cpu_traits(kind, number)
                HostClass.objects.create(type=kind, number=number, traits=traits, credit=figure)
    Census(at=now, mean_flops=speeds.mean, deviation_flops=speeds.deviation).save()
    bump(CLASSES)
