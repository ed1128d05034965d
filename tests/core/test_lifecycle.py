"""Following a job of Slurm's through the table of transitions."""

import pytest

from cluster.engines.protocol import Outcome
from scheduling.algorithms.jobs.lifecycle import STOPPING, State, transitions_to
from slurm.formats.translation import ENDINGS

SEEN = [
    *((state, None) for state in (State.PENDING, State.RUNNING, State.SUSPENDED)),
    *dict.fromkeys([*ENDINGS.values(), (State.FAILED, Outcome.FAILED)]),
]


@pytest.mark.parametrize(("state", "outcome"), SEEN)
def test_the_table_leads_from_any_state_to_any_that_slurm_reports(state, outcome):
    for before in set(State) - {*STOPPING, state}:
        steps = transitions_to(state, job=1, before=before, outcome=outcome, at=0, cause="Seen.")
        assert [step.before for step in steps] + [state] == [before] + [s.after for s in steps]
        assert [step.cause for step in steps] == [""] * (len(steps) - 1) + ["Seen."]
    assert transitions_to(state, job=1, before=state, outcome=outcome, at=0, cause="Seen.") == []
