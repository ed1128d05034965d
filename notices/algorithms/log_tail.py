"""The end of a log, as plain text."""

import re
from typing import Final

from notices.algorithms.messages import printable

# Together these keep a notice below the 4,000 characters at which Slack splits a message.
MAX_LINES: Final = 15
MAX_LINE_LENGTH: Final = 200

_ESCAPE = re.compile(
    r"""\x1b (?:
        \[ [0-?]* [ -/]* [@-~]       # A colour, or a move of the cursor.
      | \] [^\x07\x1b\n]* \x07?      # A window's title, or a link.
      | [ -/]* [0-~]
    )""",
    re.VERBOSE,
)


def last_lines(log: bytes) -> str:
    """Return the last lines that show anything, with each progress bar as it was last drawn."""
    lines = _ESCAPE.sub("", log.decode(errors="replace")).split("\n")
    shown = [text for line in lines if (text := _last_drawn(line))]
    return "\n".join(map(_shortened, shown[-MAX_LINES:]))


def _last_drawn(line: str) -> str:
    drawings = (printable(text).rstrip() for text in reversed(line.split("\r")))
    return next(filter(None, drawings), "")


def _shortened(line: str) -> str:
    """Cut the middle from a long line. An error may follow a progress bar, so its end stays."""
    half = MAX_LINE_LENGTH // 2
    return line if len(line) <= MAX_LINE_LENGTH else f"{line[: half - 1]}…{line[-half:]}"
