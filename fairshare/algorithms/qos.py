"""Which QOS an association may use. Lists are inherited down the tree, as in Slurm."""

from typing import Final

from fairshare.algorithms.tree import Entry, Tree

NORMAL: Final = "normal"


def allowed_qos(tree: Tree, key: int) -> set[str]:
    """`a,b` replaces the inherited list, while `+a` and `-a` amend it."""
    allowed = {NORMAL}
    for step in tree.path(key):
        listed = _listed(tree.entries[step], "QOS")
        allowed = {name for name in listed if name[0] not in "+-"} or allowed
        allowed |= {name[1:] for name in listed if name[0] == "+"}
        allowed -= {name[1:] for name in listed if name[0] == "-"}
    return allowed


def default_qos(tree: Tree, key: int) -> str | None:
    allowed = allowed_qos(tree, key)
    stated = [name for step in tree.path(key) for name in _listed(tree.entries[step], "DefaultQOS")]
    for name in [*reversed(stated), NORMAL]:
        if name in allowed:
            return name
    return allowed.pop() if len(allowed) == 1 else None


def qos_named(entry: Entry) -> set[str]:
    return {name.lstrip("+-") for name in _listed(entry, "QOS") + _listed(entry, "DefaultQOS")}


def _listed(entry: Entry, option: str) -> list[str]:
    return [name.strip() for name in entry.options.get(option, "").split(",") if name.strip()]
