"""Nodes, partitions, topology and settings, as `scontrol show` gives them in text or JSON."""

import re
from typing import Any, Final, NamedTuple

from cluster.algorithms.inventory import MAX_CPUS, MAX_MEMORY_MIB, GpuSpec, HostFacts, NodeSpec
from cluster.algorithms.names import name_fault
from cluster.formats.host_lists import expand_hosts
from cluster.formats.slurm.conf import SlurmConf, partition_fields, place_in_racks, read_settings
from cluster.formats.slurm.lines import Line
from cluster.formats.slurm.records import Record, json_records, pair_records, read_each
from cluster.formats.slurm.resources import gpu_models
from cluster.formats.text import Source

DOWN: Final = ("DOWN", "NOT_RESPONDING", "*", "FAIL", "INVAL", "FUTURE", "UNKNOWN")
DRAINED: Final = ("DRAIN", "MAINT")
FROM_JSON: Final = {
    **{"name": "nodename", "cpus": "cputot", "real_memory": "realmemory", "gres": "gres"},
    **{"cores": "corespersocket", "sockets": "sockets", "architecture": "arch", "reason": "reason"},
    **{"operating_system": "os", "features": "availablefeatures", "partitions": "partitions"},
}


class SlurmNode(NamedTuple):
    spec: NodeSpec
    state: str
    reason: str
    cores_per_socket: int
    cpus_per_core: int


class SlurmPartition(NamedTuple):
    name: str
    nodes: list[str]
    fields: dict[str, Any]


def kind_of_reply(source: Source) -> str | None:
    """Return `nodes` or `partitions` if that is what the reply lists, and otherwise None."""
    if match := re.match(r'\s*\{.*?"(nodes|partitions)"\s*:\s*\[', source.text, re.DOTALL):
        return match[1]
    if re.match(r"\s*NodeName=.*\sCPUTot=", source.text[:1000], re.DOTALL):
        return "nodes"
    return (
        "partitions"
        if re.match(r"\s*PartitionName=.*\sTotalNodes=", source.text, re.DOTALL)
        else None
    )


def read_nodes(source: Source) -> list[SlurmNode]:
    if source.is_json:
        return read_each(
            source, json_records(source, "nodes"), lambda node: _node(_node_pairs(node))
        )
    return read_each(source, pair_records(source, "NodeName"), _node)


def read_partitions(source: Source) -> list[SlurmPartition]:
    def partition(record: Record) -> SlurmPartition:
        fields = partition_fields(Line(source, 0, record, {}))
        return SlurmPartition(
            _name(record["partitionname"]), expand_hosts(record.get("nodes", "")), fields
        )

    if source.is_json:
        records = json_records(source, "partitions")
        return read_each(source, records, lambda record: partition(_partition_pairs(record)))
    return read_each(source, pair_records(source, "PartitionName"), partition)


def with_topology(specs: list[NodeSpec], source: Source) -> list[NodeSpec]:
    """Return the nodes with the racks and domains that `scontrol show topology` gives them."""
    conf = SlurmConf({spec.name: spec for spec in specs})

    def switch(record: Record) -> Line:
        known = [name for name in expand_hosts(record.get("nodes", "")) if name in conf.nodes]
        return Line(source, 0, record | {"nodes": ",".join(known)}, {})

    place_in_racks(conf, read_each(source, pair_records(source, "SwitchName"), switch))
    return list(conf.nodes.values())


def read_config(source: Source) -> tuple[dict[str, str], SlurmConf]:
    """Return every setting by its name in lower case, and those that slurm.conf would give."""
    pairs = re.findall(r"^(\w+) *= *(.*?)(?: sec)? *$", source.text, re.MULTILINE)
    values, conf = {name.lower(): value for name, value in pairs}, SlurmConf()
    if "clustername" not in values:
        raise source.error(None, "names no cluster")
    read_settings(
        conf, {name: Line(source, 0, {name: value}, {}) for name, value in values.items()}
    )
    return values, conf


def state_of(text: str) -> str:
    """Reduce Slurm's node state and flags to `up`, `drained` or `down`."""
    for state, words in (("down", DOWN), ("drained", DRAINED)):
        # A node that is powered down to save energy is woken for a job.
        if any(word in re.sub(r"POWER\w*", "", text.upper()) for word in words):
            return state
    return "up"


def _node(record: Record) -> SlurmNode:
    cpus, memory_mib = int(record["cputot"]), int(record["realmemory"])
    if not (0 < cpus <= MAX_CPUS and 0 < memory_mib <= MAX_MEMORY_MIB):
        raise ValueError(f"{record['nodename']} has {cpus} cores and {memory_mib} MiB")
    spec = NodeSpec(
        name=_name(record["nodename"]),
        cpus=cpus,
        memory_mib=memory_mib,
        gpus=tuple(GpuSpec(*gpu) for gpu in enumerate(gpu_models(record.get("gres", "")))),
        labels=_names(record.get("availablefeatures", "")),
        partitions=_names(record.get("partitions", "")),
        facts=HostFacts(os=record.get("os", "").partition(" ")[0], cpu_arch=record.get("arch", "")),
    )
    state, cores = state_of(record["state"]), int(record.get("corespersocket", 1))
    reason = "" if state == "up" else record.get("reason") or record["state"]
    return SlurmNode(
        spec=spec,
        state=state,
        reason=reason,
        cores_per_socket=cores,
        cpus_per_core=max(1, cpus // (cores * int(record.get("sockets", 1)) or 1)),
    )


def _node_pairs(node: Record) -> Record:
    def text(value: object) -> str:
        return ",".join(value) if isinstance(value, list) else str(value)

    pairs = {key: text(node[name]) for name, key in FROM_JSON.items() if node.get(name)}
    return pairs | {
        "state": f"{text(node['state'])},{text(node.get('state_flags', ''))}".strip(",")
    }


def _partition_pairs(record: Record) -> Record:
    sharing = record["maximums"].get("oversubscribe", {})
    jobs, is_forced = sharing.get("jobs", 1), "force" in map(str.lower, sharing.get("flags", ()))
    mode = f"FORCE:{jobs}" if is_forced else {0: "EXCLUSIVE", 1: "NO"}.get(jobs, f"YES:{jobs}")
    pairs = {
        "partitionname": record["name"],
        "nodes": record["nodes"]["configured"],
        "default": "YES" if "DEFAULT" in record.get("flags", ()) else "NO",
        "maxtime": record["maximums"].get("time"),
        "defaulttime": record["defaults"].get("time"),
        "oversubscribe": mode,
        "allowaccounts": record.get("accounts", {}).get("allowed"),
        "prioritytier": record["priority"]["tier"],
        "priorityjobfactor": record["priority"]["job_factor"],
        "gracetime": record.get("grace_time"),
        "tresbillingweights": record.get("tres", {}).get("billing_weights"),
    }
    return {name: str(value) for name, value in pairs.items() if value is not None}


def _names(text: str) -> tuple[str, ...]:
    return tuple(sorted({_name(name) for name in text.split(",") if name}))


def _name(text: str) -> str:
    if fault := name_fault(text):
        raise ValueError(f"a name {fault}")
    return text
