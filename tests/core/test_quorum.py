import random
from collections import Counter

import pytest

from scheduling.algorithms.jobs.lifecycle import State
from scheduling.algorithms.jobs.quorum import Replica, judge


@pytest.mark.parametrize(
    ("digests", "running", "quorum", "accepted"),
    [
        pytest.param("aa", 1, 3, "", id="two of a quorum of three"),
        pytest.param("aab", 0, 3, "", id="three results, of which two agree"),
        pytest.param("bbaaa", 0, 3, "a", id="the quickest are wrong"),
        pytest.param("aa", 1, 2, "a", id="the last cannot overturn it"),
        pytest.param("aa", 3, 2, "", id="the rest could overturn a small quorum"),
        pytest.param("aabb", 0, 2, "", id="a tie"),
    ],
)
def test_what_is_accepted(digests, running, quorum, accepted):
    replicas = [Replica(0, State.COMPLETED, digest) for digest in digests]
    replicas += [Replica(0, State.RUNNING)] * running
    assert judge(replicas, len(replicas), quorum).canonical == accepted


def play(rng, target, quorum):
    """Starts, ends and requeues replicas in a random order until the job is settled."""
    replicas, accepted, odds = [], "", [rng.random() for _ in "abc"]
    while True:
        judgement = judge(replicas, target, quorum, accepted)
        accepted = judgement.canonical
        replicas += [Replica(0, State.PENDING)] * judgement.more
        if accepted:
            replicas = [replica for replica in replicas if replica.state != State.PENDING]
        live = [n for n, one in enumerate(replicas) if one.state in (State.PENDING, State.RUNNING)]
        if not live:
            assert bool(accepted) != bool(judgement.failure)
            return accepted, Counter(replica.digest for replica in replicas if replica.digest)
        if replicas[number := rng.choice(live)].state == State.PENDING:
            replicas[number] = Replica(0, State.RUNNING)
        elif rng.random() < 0.15:
            replicas[number] = Replica(0, rng.choice([State.FAILED, State.PENDING]))
        else:
            replicas[number] = Replica(0, State.COMPLETED, *rng.choices("abc", odds))


def test_in_any_order_an_accepted_result_has_a_quorum_and_no_rival_has_as_many():
    rng, outcomes = random.Random(14), Counter()
    for _ in range(3000):
        target = rng.randint(1, 7)
        quorum = rng.choice([target // 2 + 1, rng.randint(1, target)])
        accepted, votes = play(rng, target, quorum)
        outcomes[bool(accepted)] += 1
        (first, most), (_, second), *_ = [*votes.most_common(), ("", 0), ("", 0)]
        assert accepted == (first if most >= quorum and most > second else "")
    assert min(outcomes[True], outcomes[False]) > 100
