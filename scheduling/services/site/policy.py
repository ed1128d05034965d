"""Switching the placement strategy."""

from django.core.exceptions import ValidationError
from django.db import transaction

from live.revisions import bump
from people.models import User
from people.services import audit
from scheduling.algorithms import wording
from scheduling.algorithms.placement.strategies import strategy_named
from scheduling.models import POLICY, Policy
from scheduling.selectors.rules import strategies_in_force


@transaction.atomic
def switch_strategy(*, strategy: str, actor: User) -> str:
    """Set the site's default placement strategy, and say where it applies."""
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
    exceptions = [
        f"partition {name} keeps {kept}"
        for name, kept in strategies_in_force().exceptions.items()
        if kept != strategy
    ]
    but = f", but {wording.listed(exceptions)}" if exceptions else ""
    return f"From the next cycle, jobs are placed by {strategy}{but}."
