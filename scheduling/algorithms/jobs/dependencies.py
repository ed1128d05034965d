"""Jobs that wait for others to end."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from scheduling.algorithms import wording
from scheduling.algorithms.jobs.lifecycle import ENDED, State
from scheduling.algorithms.jobs.waiting import Reason

MAX_DEPENDENCIES: Final = 1000
# The states in which the other job meets the condition.
CONDITIONS: Final[dict[str, set[State]]] = {
    "afterok": {State.COMPLETED},
    "afterany": set(ENDED),
    "afternotok": {state for state in ENDED if state is not State.COMPLETED},
}


class After(NamedTuple):
    """A dependency: the job that must end first, and how."""

    condition: str
    job: int


def parse_dependencies(text: str) -> list[After]:
    """Parse dependencies as Slurm spells them: afterok:12:13,afterany:14. A bare id is afterany."""
    dependencies: list[After] = []
    for part in filter(None, text.lower().replace(" ", "").split(",")):
        match = re.fullmatch(r"(?:([a-z]+):)?([0-9]{1,18}(?::[0-9]{1,18})*)", part)
        if not match or (match[1] or "afterany") not in CONDITIONS:
            conditions = wording.listed(list(CONDITIONS))
            raise ValueError(
                f"{part[:40]!r} is not a dependency such as afterok:12; use {conditions}"
            )
        dependencies += [After(match[1] or "afterany", int(job)) for job in match[2].split(":")]
    if len(dependencies) > MAX_DEPENDENCIES:
        raise ValueError(f"a job has at most {MAX_DEPENDENCIES} dependencies")
    return list(dict.fromkeys(dependencies))


def why_blocked(dependencies: Iterable[tuple[After, str]]) -> Reason | None:
    """Return why the dependencies block a job, or None. Each comes with the other job's state."""
    awaited = []
    for (condition, job), state in dependencies:
        if state not in ENDED:
            awaited.append(str(job))
        elif state not in CONDITIONS[condition]:
            text = f"Its dependency {condition}:{job} can never be met: that job ended as {state}."
            return Reason("dependency_never", text)
    if not awaited:
        return None
    shown = awaited if len(awaited) <= 8 else [*awaited[:7], f"{len(awaited) - 7} more"]
    return Reason(
        "dependency", f"Waits for job{'s' if len(shown) > 1 else ''} {wording.listed(shown)}."
    )
