"""Charts of a full run: the loss and the time by step, with a line for each build."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Coverage
from torchmatrix.report.charts import series_channel
from torchmatrix.report.drawing import Chart, Spec, label

_MOST_CASES = 4
_WIDE = 30  # the largest value ÷ the least, from which an axis is logarithmic


def curves(analysis: Analysis) -> list[list[Chart]]:
    """By case, those with a fault first."""
    runs: dict[str, list[Coverage]] = defaultdict(list)
    faulty = {check.case for check in analysis.checks if check.cause == "fault"}
    for cell in sorted(analysis.cells, key=lambda cell: cell.case not in faulty):
        if full := cell.covered("full run"):
            runs[cell.case].append(full)
    return [_of_case(case, found) for case, found in list(runs.items())[:_MOST_CASES]]


def _of_case(case: str, runs: Sequence[Coverage]) -> list[Chart]:
    what = "Loss" if any(each.is_loss for each in runs) else "Norm of the output"
    values = [_row(each, step, value) for each in runs for step, value in each.curve]
    times = [_row(each, step, 1e3 * value) for each in runs for step, value in each.step_seconds]
    with_nan = dict.fromkeys(row["build"] for row in values if row["y"] is None)
    note = f"{case}; a gap is NaN, in {' and '.join(with_nan)}" if with_nan else case
    charts = (
        (values, "loss", f"{what} by step", note, what.lower()),
        (times, "time", "Time by step", case, "ms"),
    )
    return [
        Chart(name, f"{title}, for each build", _lines(rows, title, subtitle, unit))
        for rows, name, title, subtitle, unit in charts
        if any(row["y"] is not None for row in rows)
    ]


def _row(run: Coverage, step: int, value: float | None) -> dict[str, Any]:
    return {"build": label(run.build), "step": step, "y": value}


def _lines(rows: list[dict[str, Any]], title: str, subtitle: str, unit: str) -> Spec:
    known = [row["y"] for row in rows if row["y"] is not None and math.isfinite(row["y"])]
    is_wide = min(known) > 0 and max(known) > _WIDE * min(known)
    scale = {"type": "log"} if is_wide else {"zero": unit == "ms"}
    build = series_channel("build", rows)
    return {
        "title": {"text": title, "subtitle": label(subtitle), "limit": 500},
        "data": {"values": rows},
        "width": 500,
        "height": 200,
        "mark": {"type": "line", "strokeWidth": 2, "invalid": "break-paths-show-domains"},
        "encoding": {
            "x": {
                "field": "step",
                "type": "quantitative",
                "axis": {"tickCount": 6, "tickMinStep": 1},
            },
            "y": {
                "field": "y",
                "type": "quantitative",
                "title": unit,
                "scale": scale,
                "axis": {"tickCount": 5, "format": "~g"},
            },
            "color": build,
            "strokeDash": build,  # so that a line shows through another that is just like it
        },
    }
