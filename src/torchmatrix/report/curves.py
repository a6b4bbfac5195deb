"""Charts of a full run: the loss and the time by step, with a line for each build."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torchmatrix.method.thinning import step_seconds
from torchmatrix.model.comparison import Analysis, Cell
from torchmatrix.model.run import Coverage, Run
from torchmatrix.report.charts import series_channel
from torchmatrix.report.drawing import Chart, Spec, label

_MOST_CASES = 4
_WIDE = 30  # An axis is logarithmic if its largest value is more than this many times its least.


def curves(run: Run, analysis: Analysis) -> list[list[Chart]]:
    """Return the charts of each case that is shown, with the cases that have a fault first."""
    faulty = {check.case for check in analysis.checks if check.cause == "fault"}
    cells = [cell for cell in analysis.cells if cell.covered("full run") or cell.timing]
    cases = sorted(dict.fromkeys(cell.case for cell in cells), key=lambda case: case not in faulty)
    shown = ([cell for cell in cells if cell.case == case] for case in cases[:_MOST_CASES])
    return [
        _of_case(
            case_cells[0].case,
            [cell.covered("full run") or _longest(run, cell, case_cells) for cell in case_cells],
        )
        for case_cells in shown
    ]


def _longest(run: Run, cell: Cell, of_case: Sequence[Cell]) -> Coverage:
    """Return what to chart for a cell without a full run.

    That is the step times of its longest process, and the losses of its first steps.
    """
    samples = (
        sample for sample in run.samples if (sample.build, sample.case) == (cell.build, cell.case)
    )
    sample = max(samples, key=lambda sample: sample.last)
    checks = {
        peer.build: agreement.figures
        for peer in of_case
        if (agreement := peer.agreement) and agreement.figures
    }
    losses = next((figures.baseline_losses for figures in checks.values()), ())
    losses = checks[cell.build].losses if cell.build in checks else losses
    coverage = Coverage(cell.build, cell.case, "first steps", sample.last, "limit", is_loss=True)
    return replace(
        coverage, curve=tuple(enumerate(losses, 1)), step_seconds=step_seconds(sample.turns)
    )


def _of_case(case: str, coverages: Sequence[Coverage]) -> list[Chart]:
    what = "Loss" if any(coverage.is_loss for coverage in coverages) else "Norm of the output"
    values = [
        _row(coverage, step, value) for coverage in coverages for step, value in coverage.curve
    ]
    times = [
        _row(coverage, step, 1e3 * value)
        for coverage in coverages
        for step, value in coverage.step_seconds
    ]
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


def _row(coverage: Coverage, step: int, value: float | None) -> dict[str, Any]:
    return {"build": label(coverage.build), "step": step, "y": value}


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
                "axis": {"tickCount": 5, "format": ",.6~g"},
            },
            "color": build,
            "strokeDash": build,  # Dashes let a line show through another that is just like it.
        },
    }
