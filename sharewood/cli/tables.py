"""The API's replies, as text for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

Row = Mapping[str, Any]


def table(rows: Iterable[Sequence[object]], headings: Sequence[str] = ()) -> str:
    # Importing a table library would add a fifth to the time that `sharewood queue` takes.
    cells = [list(map(_harmless, row)) for row in (headings, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def jobs(rows: Iterable[Row]) -> str:
    return table(
        (
            (
                _id(row),
                row["name"],
                row["user"],
                row["partition"],
                state_of(row),
                f"{_gpus(row):g}",
                _start(row),
                _why_or_where(row),
            )
            for row in rows
        ),
        ("JOB", "NAME", "USER", "PARTITION", "STATE", "GPUS", "START", "WHY, OR WHERE"),
    )


def job(row: Row) -> str:
    facts = [
        ("Job", f"{_id(row)}: {row['name']}"),
        ("Owner", f"{row['user']} in {row['account']}"),
        ("Partition", row["partition"]),
        ("State", state_of(row)),
        ("Why", row["reason"] and row["reason"]["text"]),
        ("Start", _start(row)),
        ("Exit code", row["exit_code"]),
        ("Time limit", row["time_limit_s"] and _span(row["time_limit_s"])),
        ("After", ", ".join(row["dependencies"])),
        ("Elements", _tally(row)),
        ("Folder", row["folder"]),
        ("Command", row["command"]),
        *((task["task"], place(task)) for task in row["placements"]),
        *((local_time(event["at"]), event["cause"]) for event in row["history"]),
    ]
    return table(fact for fact in facts if fact[1] not in (None, ""))


def nodes(rows: Iterable[Row]) -> str:
    def line(node: Row) -> tuple[str, ...]:
        models = Counter(gpu["model"] or "GPU" for gpu in node["gpus"])
        outsiders = [
            f"GPU {gpu['index']}: {gpu['outsider']}" for gpu in node["gpus"] if gpu["outsider"]
        ]
        return (
            *(node["name"], node["state"], ",".join(node["partitions"])),
            f"{node['free_cpus']}/{node['cpus']}",
            f"{node['free_memory_mib'] / 1024:.0f}/{node['memory_mib'] / 1024:.0f}",
            f"{node['free_gpus']:g}/{len(node['gpus'])}",
            ", ".join(models) or "none",
            "; ".join(filter(None, [node["reason"], *outsiders])),
        )

    free = ("FREE CORES", "FREE GIB", "FREE GPUS")
    return table(map(line, rows), ("NODE", "STATE", "PARTITIONS", *free, "MODEL", "NOTE"))


def shares(rows: Iterable[Row]) -> str:
    below, lines = defaultdict(list), []
    for row in rows:
        below[row["account"] if row["user"] else row["parent"]].append(row)
    stack = [(0, row) for row in below[None]]
    while stack:
        depth, row = stack.pop()
        factor = f"{row['fairshare']:.4f}" if row["user"] else ""
        name = "  " * depth + (row["user"] or f"{row['account']}/")
        lines.append((name, row["shares"], f"{row['usage']:,.0f}", factor))
        stack += (
            [] if row["user"] else [(depth + 1, own) for own in reversed(below[row["account"]])]
        )
    return table(lines, ("ACCOUNT/ OR USER", "SHARES", "USAGE", "FAIRSHARE"))


def forecast(answer: Row) -> str:
    if answer["starts_now"]:
        return f"It would start now, on {'; '.join(map(place, answer['placements'][:8]))}."
    at, helps = answer["estimated_start"], answer["suggestion"]
    lines = [f"It would wait. {answer['reason']['text']}"]
    lines.append(f"Expected about {local_time(at)}." if at else "There is no estimate.")
    if helps:
        sooner = f"about {local_time(at)}" if (at := helps["estimated_start"]) else "now"
        lines.append(f"With {helps['change']} it would start {sooner}.")
    return "\n".join(lines)


def state_of(row: Row) -> str:
    return "held" if row["hold"] and row["state"] == "pending" else row["state"]


def place(task: Row) -> str:
    return task["node"] + (f" GPU {','.join(map(str, task['gpus']))}" if task["gpus"] else "")


def local_time(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone():%b %d %H:%M:%S}"


def _harmless(cell: object) -> str:
    """Slurm's job names may hold anything, which a terminal must not obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(cell))


def _id(row: Row) -> str:
    if row["slurm_id"]:
        return f"{row['id']} (Slurm {row['label']})"
    if row["parent"]:
        return f"{row['parent']}_{row['index']}"
    return f"{row['id']}_[{row['array'][:20]}]" if row["array"] else str(row["id"])


def _gpus(row: Row) -> float:
    return sum(own["count"] * (own["gpu_milli"] / 1000 or own["gpus"]) for own in row["tasks"])


def _start(row: Row) -> str:
    if row["estimated_start"]:
        return f"~{local_time(row['estimated_start'])}"
    return local_time(row["runs"][-1]["started_at"]) if row["placements"] else ""


def _why_or_where(row: Row) -> str:
    if row["array"] and row["state"] != "pending":
        return _tally(row)
    where = ",".join(dict.fromkeys(task["node"] for task in row["placements"]))
    return row["reason"]["text"] if row["reason"] else f"{where} {row['verdict']}"


def _tally(row: Row) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in row["tally"].items())


def _span(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
