"""The costly parts of "why is my job waiting?": who is in its way, and what would help."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Final, NamedTuple

from cluster.algorithms.inventory import MILLI_PER_CORE, WHOLE_GPU
from scheduling.algorithms import wording
from scheduling.algorithms.jobs.tasks import Shape, TaskGroup, totals
from scheduling.algorithms.planner import Cycle
from scheduling.algorithms.priority import queue_order
from scheduling.algorithms.resources.timeline import NEVER
from scheduling.algorithms.snapshot import UNLIMITED_MS, Plan, Snapshot, WaitingJob

MAX_BLOCKERS: Final = 8
CHANGES_CHECKED: Final = 3
# A change that gains less than this is not worth resubmitting for.
WORTHWHILE_MS: Final = 10_000
LONGEST_SUGGESTED_S: Final = 30 * 86400
TRIED_SHAPE: Final = -1


class Relaxation(NamedTuple):
    size: float
    """The fraction of something that is given up."""
    text: str
    job: WaitingJob
    shape: Shape


class Suggestion(NamedTuple):
    change: str
    starts_at: float | None
    """None for now."""


class Advice(NamedTuple):
    running_in_the_way: list[int]
    waiting_ahead: list[int]
    suggestion: Suggestion | None


def advise(snapshot: Snapshot, plan: Plan, job: WaitingJob) -> Advice:
    """`plan` is the snapshot's own, in which the job waits."""
    cycle = _cycle_up_to(snapshot, job)
    shape = snapshot.shapes[job.shape]
    responsible = _responsible(cycle, plan, job)
    return Advice(
        [key for key in responsible if key in cycle.state.occupants][:MAX_BLOCKERS],
        [key for key in responsible if key in cycle.reservations][:MAX_BLOCKERS],
        _smallest_change(cycle, job, shape),
    )


def _cycle_up_to(snapshot: Snapshot, job: WaitingJob) -> Cycle:
    cycle = Cycle(snapshot)
    for position in queue_order(snapshot)[0].tolist():
        if snapshot.waiting[position].id == job.id:
            break
        cycle.consider(snapshot.waiting[position])
    return cycle


def _responsible(cycle: Cycle, plan: Plan, job: WaitingJob) -> list[int]:
    """Those under its limit, or else those that have its nodes before it does."""
    snapshot, state = cycle.snapshot, cycle.state
    claims = cycle.claims_of(job, totals(snapshot.shapes[job.shape]))
    if claims and (applied := cycle.blocking_limit(job, claims)):
        return cycle.limit_usage.tally(applied).jobs
    if not (own := plan.reservations.get(job.id)):
        return []
    nodes, at = {placement.node for placement in own.placements}, snapshot.ms(own.at)
    there = {key for node in nodes for key, _ in state.on_node[node]}
    ending = sorted(
        (state.occupants[key].end, key) for key in there if state.occupants[key].end <= at
    )
    return [key for _, key in reversed(ending)] + [
        key
        for key, other in cycle.reservations.items()
        if other.at < own.at and any(placement.node in nodes for placement in other.placements)
    ]


def _smallest_change(cycle: Cycle, job: WaitingJob, shape: Shape) -> Suggestion | None:
    """A change that starts it now is preferred to one that only starts it sooner."""

    def start_ms(job: WaitingJob, shape: Shape) -> int:
        if cycle.why_barred(job, total := totals(shape)):
            return NEVER
        claims, options = cycle.claims_of(job, total), cycle.options(job, shape)
        candidates = [cycle.earliest(cycle.request_of(option, shape), claims) for option in options]
        return min((candidate.at for candidate in candidates if candidate), default=NEVER)

    def starts_by(by: int, change: Relaxation) -> bool:
        return start_ms(change.job, change.shape) <= by

    if not (unchanged := start_ms(job, shape)):
        return None
    for by in sorted({0, max(0, min(unchanged, UNLIMITED_MS // 2) - WORTHWHILE_MS)}):
        changes = _relaxations(cycle.snapshot, job, shape, partial(starts_by, by))
        for change in sorted(changes, key=lambda change: change.size)[:CHANGES_CHECKED]:
            at = _planned_start(cycle.snapshot, change)
            if at is not None and cycle.snapshot.ms(at) <= by:
                return Suggestion(change.text, at if at > cycle.snapshot.now else None)
    return None


def _planned_start(snapshot: Snapshot, change: Relaxation) -> float | None:
    """By the whole planner, since a change may also move the job in the queue."""
    tried = change.job._replace(shape=TRIED_SHAPE)
    cycle = _cycle_up_to(
        replace(
            snapshot,
            waiting=[tried if job.id == tried.id else job for job in snapshot.waiting],
            shapes={**snapshot.shapes, TRIED_SHAPE: change.shape},
            reservations={
                key: own for key, own in snapshot.reservations.items() if key != tried.id
            },
        ),
        tried,
    )
    cycle.consider(tried)
    if tried.id not in cycle.waiting:
        return snapshot.now
    return cycle.reservations[tried.id].at if tried.id in cycle.reservations else None


def _relaxations(
    snapshot: Snapshot, job: WaitingJob, shape: Shape, helps: Callable[[Relaxation], bool]
) -> Iterator[Relaxation]:
    def mildest(values: range, change_to: Callable[[int], Relaxation]) -> Iterator[Relaxation]:
        """Less of anything never starts later, so the most that helps is found by halving."""
        if values and helps(change_to(values[0])):
            first_unhelpful = bisect_left(
                values, True, key=lambda value: not helps(change_to(value))
            )
            yield change_to(values[first_unhelpful - 1])

    def with_limit(seconds: int) -> Relaxation:
        size = 1 - seconds / job.limit_s if job.limit_s else 0.5
        text = f"a time limit of {wording.exact_duration(seconds)}"
        return Relaxation(size, text, job._replace(limit_s=seconds), shape)

    yield from mildest(range(60, job.limit_s or LONGEST_SUGGESTED_S, 60), with_limit)

    def with_less(number: int, field: str, words: Callable[[int], str], value: Any) -> Relaxation:
        group = shape[number]
        changed = (*shape[:number], group._replace(**{field: value}), *shape[number + 1 :])
        return Relaxation(1 - value / getattr(group, field), words(value), job, changed)

    for number, group in enumerate(shape):
        for field, values, words in _amounts(group):
            yield from mildest(values, partial(with_less, number, field, words))

    others = [
        Relaxation(0.4, f"partition {rules.name}", job._replace(partition=key), shape)
        for key, rules in snapshot.partitions.items()
        if key != job.partition and rules.engine == snapshot.partitions[job.partition].engine
    ]
    if any(group.gpu_models for group in shape):
        anywhere = tuple(group._replace(gpu_models=()) for group in shape)
        others.append(Relaxation(0.3, "any GPU model", job, anywhere))
    yield from filter(helps, others)


def _amounts(group: TaskGroup) -> Iterator[tuple[str, range, Callable[[int], str]]]:
    """Each field that could be lowered, its lower values, and how to say one."""
    each = " each" if group.size > 1 else ""
    yield "size", range(1, group.size), lambda n: wording.counted(n, f"{group.role} task")
    yield "gpus", range(1, group.gpus), lambda n: wording.counted(n, "GPU") + each
    if group.shares_gpu:
        yield (
            "gpu_milli",
            range(50, group.gpu_milli, 50),
            lambda n: f"{n / WHOLE_GPU:g} of a GPU{each}",
        )
    cores = range(MILLI_PER_CORE, group.cpu_milli, MILLI_PER_CORE)
    yield "cpu_milli", cores, lambda n: wording.counted(n // MILLI_PER_CORE, "core") + each
    yield (
        "memory_mib",
        range(1024, group.memory_mib, 1024),
        lambda n: f"{wording.memory(n)} of memory{each}",
    )
