"""The QOS that an association may use. Lists are inherited down the tree, as in Slurm."""

from typing import Final

from fairshare.algorithms.tree import Entry, Tree

NORMAL: Final = "normal"


def allowed_qos(tree: Tree, key: int) -> set[str]:
    """Return the QOS that the association may use.

    `a,b` replaces the inherited list, while `+a` and `-a` amend it.
    """
    allowed = {NORMAL}
    for path_key in tree.path(key):
        listed = _names_in_option(tree.entries[path_key], "QOS")
        allowed = {name for name in listed if name[0] not in "+-"} or allowed
        allowed |= {name[1:] for name in listed if name[0] == "+"}
        allowed -= {name[1:] for name in listed if name[0] == "-"}
    return allowed


def default_qos(tree: Tree, key: int) -> str | None:
    """Choose among the allowed QOS: the nearest DefaultQOS, else `normal`, else the only one."""
    allowed = allowed_qos(tree, key)
    stated = [
        name
        for path_key in tree.path(key)
        for name in _names_in_option(tree.entries[path_key], "DefaultQOS")
    ]
    for name in [*reversed(stated), NORMAL]:
        if name in allowed:
            return name
    return allowed.pop() if len(allowed) == 1 else None


def qos_named(entry: Entry) -> set[str]:
    """Return every QOS that the entry's own options mention."""
    return {
        name.lstrip("+-")
        for name in _names_in_option(entry, "QOS") + _names_in_option(entry, "DefaultQOS")
    }


def _names_in_option(entry: Entry, option: str) -> list[str]:
    return [name.strip() for name in entry.options.get(option, "").split(",") if name.strip()]
