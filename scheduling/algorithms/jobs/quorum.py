"""Judging a verified job's replicas, after BOINC's validator and transitioner.

Here the quorum is the number that must agree. BOINC accepts a majority of the quorum, which would
let two results beat three.
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Final, NamedTuple

from scheduling.algorithms import wording
from scheduling.algorithms.jobs.lifecycle import LIVE, PLACED, State

MAX_REPLICAS: Final = 20
# Errors, successes and replicas in all may each exceed the number asked for by this many.
SPARE_REPLICAS: Final = 2


class Verdict(StrEnum):
    """What became of a replica's result."""

    VALID = "valid"
    OUTVOTED = "outvoted"
    SET_ASIDE = "set aside"
    """Its class was given up, so its result cannot be compared."""


class Replica(NamedTuple):
    """One copy of a verified job, with the digest of its result if it has one."""

    job: int
    state: str
    digest: str = ""


class Judgement(NamedTuple):
    """What a verified job's replicas call for: a result, a failure or more replicas."""

    canonical: str = ""
    """The digest that the quorum agrees on."""
    failure: str = ""
    more: int = 0
    """How many replicas to issue."""
    releases: bool = False
    """Whether to release the job from its class, in which its replicas have only failed."""


def judge(replicas: Sequence[Replica], target: int, quorum: int, canonical: str = "") -> Judgement:
    """Decide whether the replicas agree, the job has failed, or more of them are needed.

    `replicas` leaves out those set aside. A digest that is already canonical stays so.
    """
    digests = [replica.digest for replica in replicas if replica.state == State.COMPLETED]
    states = Counter(replica.state for replica in replicas)
    running = sum(states[state] for state in PLACED)
    if canonical := canonical or _winner(digests, quorum, running):
        return Judgement(canonical)

    # As many results as were asked for, with no agreement, call for one more.
    wanted = max(target, len(digests) + 1)
    live = sum(states[state] for state in LIVE)
    to_issue = max(0, min(wanted - len(digests) - live, target + SPARE_REPLICAS - len(replicas)))
    if not to_issue and not live:
        return Judgement(failure=f"{why_undecided(replicas)} It has had its limit of replicas.")
    binding_states = (*PLACED, State.COMPLETED, State.TIMEOUT, State.CANCELLED)
    releases = states[State.FAILED] > 0 and not any(states[state] for state in binding_states)
    return Judgement(more=to_issue, releases=releases)


def _winner(digests: Sequence[str], quorum: int, running: int) -> str:
    """Return the digest that has a quorum of its own, and that no rival could still equal.

    Replicas that wait are cancelled once there is a winner, but those that run get their vote.
    """
    (leader, votes), (_, rival_votes), *_ = [*Counter(digests).most_common(2), ("", 0), ("", 0)]
    return leader if votes >= quorum and votes > rival_votes + running else ""


def why_undecided(replicas: Sequence[Replica]) -> str:
    """Return a sentence on why the replicas that have ended make no quorum."""
    ended = [replica for replica in replicas if replica.state not in LIVE]
    digests = [replica.digest for replica in ended if replica.state == State.COMPLETED]
    parts = []
    if digests:
        results = wording.counted(len(set(digests)), "distinct result")
        parts.append(f"{wording.counted(len(digests), 'replica')} gave {results}")
    if missing := len(ended) - len(digests):
        parts.append(f"{wording.counted(missing, 'replica')} gave no result")
    return f"Inconclusive: {wording.listed(parts) or 'no replica could run'}."
