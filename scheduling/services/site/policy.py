"""Switching the placement strategy."""

from django.core.exceptions import ValidationError
from django.db import transaction

from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms.placement.strategies import strategy_named
from scheduling.models import POLICY, Policy


@transaction.atomic
def switch_strategy(*, strategy: str, actor: User) -> None:
    """Set the site's default placement strategy."""
    try:
        strategy_named(strategy)
    except LookupError as error:
        raise ValidationError({"strategy": str(error)}) from None
    policy = Policy.current()
    if policy.strategy != strategy:
        audit(actor=actor, subject="policy", summary=f"Strategy {policy.strategy} → {strategy}.")
        policy.strategy = strategy
        policy.save()
        bump(POLICY)
