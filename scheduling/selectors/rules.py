"""What admins have laid down, as the planner takes it."""

from collections import defaultdict

from cluster.algorithms.oversubscribe import Oversubscribe
from cluster.models import NODES, MaintenanceWindow
from cluster.selectors import current_cluster
from fairshare.algorithms.usage import Billing
from fairshare.models import TREE, Qos
from fairshare.selectors.standing import current_tree
from live.revisions import per_revision
from scheduling.algorithms.jobs.billing import billing_for
from scheduling.algorithms.limits import QosRules, SiteLimits
from scheduling.algorithms.resources.capacity import Capacity
from scheduling.algorithms.snapshot import Maintenance, PartitionRules
from scheduling.models import POLICY, PartitionStrategy, Policy


@per_revision(NODES)
def idle_cluster() -> Capacity:
    return Capacity(current_cluster().inventory)


@per_revision(NODES, POLICY)
def partition_rules() -> dict[int, PartitionRules]:
    partitions, usual = current_cluster().partitions, Policy.current().strategy
    largest = max((part.priority_factor for part in partitions.values()), default=0) or 1
    own = dict(PartitionStrategy.objects.values_list("partition_id", "strategy"))
    return {
        key: PartitionRules(
            name=part.name,
            strategy=own.get(key, usual),
            tier=part.priority_tier,
            factor=part.priority_factor / largest,
            oversubscribe=Oversubscribe.parse(part.oversubscribe),
            max_time_s=part.max_time_s,
            allowed_accounts=frozenset(map(str.lower, part.allowed_accounts)),
            preempt_mode=part.preempt_mode,
            grace_s=part.grace_s,
            engine=part.engine,
        )
        for key, part in partitions.items()
    }


@per_revision(NODES)
def partition_billing() -> dict[int, Billing]:
    cluster = current_cluster()
    return {
        key: billing_for(
            cluster.inventory,
            own.name,
            (own.billing_per_gpu, own.billing_per_core, own.billing_per_gib),
        )
        for key, own in cluster.partitions.items()
    }


@per_revision(TREE)
def current_limits() -> SiteLimits:
    rows = Qos.objects.values_list("id", *QosRules._fields)
    return SiteLimits(current_tree(), {key: QosRules._make(rules) for key, *rules in rows})


@per_revision(NODES)
def maintenance_windows() -> list[Maintenance]:
    inventory, names = current_cluster().inventory, defaultdict(list)
    links = MaintenanceWindow.nodes.through.objects
    for key, name in links.values_list("maintenancewindow_id", "node__name"):
        names[key].append(name)
    return [
        Maintenance(
            window.starts_at.timestamp(),
            window.ends_at.timestamp(),
            inventory.named(names.get(window.pk, inventory.names)),
            window.reason,
        )
        for window in MaintenanceWindow.objects.all()
    ]
