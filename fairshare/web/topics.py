"""The live topics of the share tree and its ranks."""

import numpy as np
from django.utils import timezone

from fairshare.algorithms.defaults import default_association
from fairshare.algorithms.limits import limits_in
from fairshare.models import DRAFTS, TREE, USAGE
from fairshare.selectors.history import movement
from fairshare.selectors.standing import current_standing, current_tree, shown_places
from live.topics import State, Topic, register


def register_all() -> None:
    register(Topic("tree", (TREE,), tree_state))
    register(Topic("ranks", (TREE, USAGE), ranks_state))
    # It has no state, since drafts are private. Each page then asks for its user's own.
    register(Topic("drafts", (DRAFTS, TREE)))


def tree_state() -> State:
    """Return what each entry's row shows. A default is flagged only for a user with a choice."""
    tree = current_tree()
    defaults = {default_association(tree, user) for user, keys in tree.users.items() if keys[1:]}
    return {
        "entries": {
            str(key): (
                *(entry.parent, entry.name, entry.is_user, entry.partition, entry.shares),
                *(bool(limits_in(entry.options)), key in defaults),
            )
            for key, entry in tree.entries.items()
        }
    }


def ranks_state() -> State:
    """Return each entry's effective usage, level fair share, place and movement.

    Usage is a fraction rather than an amount, so that decay alone changes no row.
    """
    standing = current_standing()
    ranking = standing.ranking
    level_fs = np.minimum(ranking.level_fs, 1e9).astype(float).round(3)
    rows = zip(
        ranking.effective_usage.astype(float).round(4).tolist(),
        np.where(np.isinf(ranking.level_fs), -1, level_fs).tolist(),
        shown_places(standing).tolist(),
        movement(standing, timezone.now()).tolist(),
        strict=True,
    )
    return {
        "ranks": dict(zip(map(str, standing.tree.entries), rows, strict=True)),
        "totals": {"users": ranking.users},
    }
