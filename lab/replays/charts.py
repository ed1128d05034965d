"""Results as Plotly figures, for the Lab page and for a report that stands alone."""

from collections.abc import Sequence
from html import escape
from string import Template
from typing import Any, Final

from plotly.io import to_html

from lab.replays import summary
from lab.replays.results import Result

Figure = dict[str, Any]

# They can be told apart on light and dark, and with the common kinds of colour blindness.
COLOURS: Final = ("#2a9d6f", "#e69f00", "#4c8fe0", "#cc79a7", "#d55e00", "#8c8c8c")
CONFIG: Final = {"displayModeBar": False, "showSendToCloud": False}
REPORT: Final = Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>$title</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 14px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; } h2 { font-size: 1.1em; margin: 1.5em 0 0; }
td, th { padding: 3px 12px; border-bottom: 1px solid #ddd; text-align: right; }
td:first-child { text-align: left; }
</style>
<h1>$title</h1>$sentences<table>$rows</table>$charts
</html>
""")


def figures(results: Sequence[Result]) -> dict[str, Figure]:
    """Return the figures that compare the results, by title."""
    return {
        "GPUs in use": _utilization_figure(results),
        "Share received while accounts compete": _shares_figure(results),
        "Waits by account, 5th to 95th percentile": _waits_figure(results, "accounts"),
        "Waits by a job’s GPUs, 5th to 95th percentile": _waits_figure(results, "sizes"),
    }


def html_report(title: str, results: Sequence[Result]) -> str:
    """Return a page that stands alone, with the verdicts, the table and the figures."""
    rows = [["", *(result["name"] for result in results)], *summary.table_rows(results)]
    charts: list[str] = []
    for heading, figure in figures(results).items():
        figure["layout"] |= {"height": 320, "margin": {"t": 30}, "legend": {"orientation": "h"}}
        chart = to_html(figure, CONFIG, include_plotlyjs=not charts, full_html=False)
        charts.append(_tagged("h2", [heading]) + chart)
    return REPORT.substitute(
        title=escape(title),
        sentences=_tagged("p", summary.verdicts(results) + summary.notes_on_skipped(results)),
        rows="".join(
            f"<tr>{_tagged('td' if number else 'th', row)}</tr>" for number, row in enumerate(rows)
        ),
        charts="".join(charts),
    )


def _tagged(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _with_styles(results: Sequence[Result]) -> list[tuple[Result, dict[str, Any]]]:
    return [
        (result, {"name": escape(result["name"]), "marker": {"color": colour}})
        for result, colour in zip(results, COLOURS, strict=False)
    ]


def _names(groups: Sequence[Result]) -> list[str]:
    # Plotly reads a subset of HTML in every label.
    return [escape(group["name"], quote=False) for group in groups]


def _utilization_figure(results: Sequence[Result]) -> Figure:
    is_long = max(result["makespan_s"] for result in results) > 3 * 86400
    unit, length_s = ("days", 86400) if is_long else ("hours", 3600)
    return {
        "data": [
            {
                "x": [round(at_s / length_s, 3) for at_s in result["use"]["at_s"]],
                "y": result["use"]["percent"],
                "mode": "lines",
                **style,
            }
            for result, style in _with_styles(results)
        ],
        "layout": {
            "xaxis": {"title": {"text": f"{unit} since the first job came"}},
            "yaxis": {"range": [0, 104], "ticksuffix": "%"},
        },
    }


def _shares_figure(results: Sequence[Result]) -> Figure:
    data = []
    for number, (result, style) in enumerate(_with_styles(results)):
        common = {"x": _names(result["accounts"]), "offsetgroup": str(number)}
        received, promised = (
            [round(account[key], 1) for account in result["accounts"]]
            for key in ("received_percent", "promised_percent")
        )
        mark = {
            "symbol": "diamond",
            "size": 9,
            "color": "white",
            "line": {"color": "black", "width": 1.5},
        }
        data += [
            {"type": "bar", "y": received, **common, **style},
            {"name": "promised", "y": promised, "mode": "markers", "marker": mark, **common}
            | {"showlegend": not number},
        ]
    axes = {"xaxis": {"type": "category"}, "yaxis": {"ticksuffix": "%"}}
    return {"data": data, "layout": {"scattermode": "group", "hovermode": "closest", **axes}}


def _waits_figure(results: Sequence[Result], key: str) -> Figure:
    marks = {"lowerfence": "p5", "q1": "p25", "median": "median", "q3": "p75", "upperfence": "p95"}
    longest_s = max(
        (group["wait_s"]["p95"] for result in results for group in result[key]), default=0
    )
    unit, length_s = (" h", 3600) if longest_s > 3 * 3600 else (" min", 60)
    return {
        "data": [
            {"type": "box", "x": _names(result[key]), **style}
            | {
                part: [round(group["wait_s"][mark] / length_s, 2) for group in result[key]]
                for part, mark in marks.items()
            }
            for result, style in _with_styles(results)
        ],
        "layout": {
            "boxmode": "group",
            "hovermode": "closest",
            "xaxis": {"type": "category"},
            "yaxis": {"ticksuffix": unit, "rangemode": "tozero"},
        },
    }
