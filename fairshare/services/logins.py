"""What becomes of the share tree when a login is renamed or deleted."""

from django.db import transaction

from fairshare.models import TREE
from live.revisions import bump
from people.models import User


@transaction.atomic
def follow_login(user: User) -> None:
    """Give the tree a login's new name, or drop a deleted login's accounts and drafts."""
    if user.deleted_name:
        user.coordinated.clear()
        user.drafts.all().delete()
    else:
        user.associations.filter(is_removed=False).update(name=user.username)
    bump(TREE)
