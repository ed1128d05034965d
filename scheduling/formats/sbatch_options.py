"""The options in a batch script's #SBATCH lines, by their long names."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from cluster.formats.text import Source

SHORT: Final = {
    **{"A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir"},
    **{"d": "dependency", "e": "error", "G": "gpus", "H": "hold", "J": "job-name", "k": "no-kill"},
    **{"M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "o": "output"},
    **{"p": "partition", "Q": "quiet", "q": "qos", "s": "oversubscribe", "t": "time"},
    **{"v": "verbose", "w": "nodelist", "x": "exclude"},
}
FORMER_NAMES: Final = {"tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
RESOURCES: Final = {
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "constraint"),
    *("mem", "mem-per-cpu", "mem-per-gpu", "gres", "gpus", "gpus-per-node", "gpus-per-task"),
    *("nodelist", "exclude"),
}
HONOURED: Final = {
    *RESOURCES,
    *("account", "array", "chdir", "dependency", "error", "exclusive", "export", "hold"),
    *("job-name", "nice", "no-requeue", "open-mode", "output", "oversubscribe", "partition"),
    *("qos", "requeue", "signal", "time", "mail-type"),
}
# None of these can change what a job computes.
HARMLESS: Final = {
    *("clusters", "comment", "cpu-freq", "distribution", "get-user-env", "gpu-freq", "gres-flags"),
    *("hint", "kill-on-invalid-dep", "mail-user", "mem-bind", "network", "no-kill"),
    *("ntasks-per-core", "parsable", "prefer", "profile", "quiet", "switches", "threads-per-core"),
    *("time-min", "tmp", "verbose", "wait-all-nodes", "wckey"),
}
WITHOUT_VALUE: Final = {
    *("exclusive", "get-user-env", "hold", "nice", "no-kill", "no-requeue", "oversubscribe"),
    *("parsable", "quiet", "requeue", "verbose"),
}
# As in sbatch, a later option replaces an earlier one of the same group.
RIVALS: Final = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
)

_DIRECTIVE = re.compile(r"^#SBATCH(?=[\s-])", re.MULTILINE)


class Option(NamedTuple):
    """An option's value, and its line in the script: None if it is from the command line."""

    value: str
    line: int | None


def is_batch_script(text: str) -> bool:
    return bool(_DIRECTIVE.search(text))


def read_options(source: Source, flags: Sequence[str] = ()) -> dict[str, Option]:
    """Return the options by long name. `flags`, from the command line, win over the script's."""
    options: dict[str, Option] = {}
    for line, words in [*_directives(source), (None, list(flags))]:
        for name, value in _names_and_values(source, line, words):
            if name in HARMLESS:
                source.warn(f"--{name} is not supported, and is ignored")
                continue
            for rival in next((group for group in RIVALS if name in group), ()):
                options.pop(rival, None)
            if name == "mail-type" and line and name in options:
                # As in sbatch, these lines add up.
                value = f"{options[name].value},{value}"
            options[name] = Option(value, line)
    return options


def _directives(source: Source) -> Iterator[tuple[int | None, list[str]]]:
    has_seen_command = False
    for line, text in enumerate(source.lines(), start=1):
        if not _DIRECTIVE.match(text):
            has_seen_command |= text.strip()[:1] not in ("", "#")
            if re.match(r"\s*#SBATCH\s+-", text, re.IGNORECASE):
                source.warn(f"line {line} is ignored, as in Slurm: it must begin with #SBATCH")
        elif has_seen_command:
            source.warn(f"line {line} is ignored, as in Slurm: it comes after the first command")
        else:
            try:
                yield line, shlex.split(text.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise source.error(line, "a quote is not closed") from None


def _names_and_values(
    source: Source, line: int | None, words: list[str]
) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        if word.startswith("--"):
            written, _, value = word.partition("=")
            name = _long_name(written[2:])
        elif word.startswith("-"):
            written, value, name = word[:2], word[2:], SHORT.get(word[1:2])
        else:
            written, value, name = word, "", None
        if not name:
            raise source.error(line, f"{written[:40]} is not supported")
        if not value and name not in WITHOUT_VALUE and not (value := next(rest, "")):
            raise source.error(line, f"{written} needs a value")
        yield name, value


def _long_name(written: str) -> str | None:
    """Return the option meant by a name, a former name or an unambiguous prefix."""
    known = HONOURED | HARMLESS
    if (name := FORMER_NAMES.get(written, written)) in known:
        return name
    longer = [name for name in known if name.startswith(written)]
    return longer[0] if len(longer) == 1 and len(written) > 2 else None
