"""A run's charts. A user's text is only data in them, never a field's name or an expression."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from torchmatrix.model.case import spelled
from torchmatrix.model.comparison import Analysis, Comparison
from torchmatrix.model.run import Run
from torchmatrix.report.drawing import Chart, Spec, label
from torchmatrix.report.figures import confidence, factor

_MOST_ROWS, _MOST_SWEEPS, _MOST_PANELS = 30, 6, 6
_ROW, _LABELS = 20, 160  # pixels
_VERDICTS = ["faster", "slower", "same", "unsure"]
_SHAPES = ["triangle-right", "triangle-left", "square", "circle"]
_TICKS = (
    (1.2, [0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15, 1.2]),
    (1.6, [0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.4, 1.6]),
    (2.5, [0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 2.5]),
    (math.inf, [digit * 10.0**power for power in range(-6, 7) for digit in (1, 2, 5)]),
)


def charts(run: Run, analysis: Analysis) -> list[Chart]:
    sweeps = list(_throughputs(run, analysis))[:_MOST_SWEEPS]
    return [*([_speedups(run, analysis)] if analysis.comparisons else []), *sweeps]


def speedup_axis(comparisons: Sequence[Comparison], margin: float) -> Spec:
    """Return a logarithmic axis, so that half as fast and twice as fast are equally far from 1."""
    speedups = [comparison.speedup for comparison in comparisons]
    ends = [end for comparison in comparisons for end in (comparison.low, comparison.high) if end]
    # One very wide interval must not squeeze the rest; it is cut off at the edge.
    low = max(min([*ends, *speedups, 1 / (1 + 2 * margin)]), min(*speedups, 1) / 2) / 1.01
    high = min(max([*ends, *speedups, 1 + 2 * margin]), max(*speedups, 1) * 2) * 1.01
    ticks = next(values for reach, values in _TICKS if max(high, 1 / low) <= reach)
    return {
        "type": "quantitative",
        "scale": {"type": "log", "domain": [low, high], "nice": False, "clamp": True},
        "axis": {"values": [tick for tick in ticks if low <= tick <= high], "format": "~g"},
    }


def _speedups(run: Run, analysis: Analysis) -> Chart:
    overall = [
        replace(comparison, case=f"All {len(standing.cases)} cases on {standing.device}")
        for standing in analysis.standings
        if len(standing.cases) > 1
        for comparison in standing.overall
    ][:_MOST_ROWS]
    by_size = sorted(
        analysis.comparisons, key=lambda comparison: -abs(math.log(comparison.speedup))
    )
    largest = set(by_size[: max(_MOST_ROWS - len(overall), 10)])
    shown = [
        *overall,
        *(comparison for comparison in analysis.comparisons if comparison in largest),
    ]
    margin = run.plan.margin
    x_axis = {**speedup_axis(shown, margin), "title": "Speedup (right is faster)"}
    colour = {"field": "verdict", "scale": {"domain": _VERDICTS}, "legend": None}
    shape = {"field": "verdict", "scale": {"domain": _VERDICTS, "range": _SHAPES}, "legend": None}
    case_label = {"align": "left", "x": -_LABELS, "dy": 2, "fontWeight": "bold", "limit": 600}

    def layer(kind: str, mark: Spec, where: str = "datum.verdict", **encoding: Spec) -> Spec:
        return {
            "transform": [{"filter": where}],
            "mark": {"type": kind, **mark},
            "encoding": encoding,
        }

    layers = [
        layer("rect", {}, x={"datum": 1 / (1 + margin)}, x2={"datum": 1 + margin}),
        layer("tick", {"size": _ROW, "color": "gray"}, x={"datum": 1}),
        layer(
            "rule",
            {"strokeWidth": 2},
            x={"field": "low", **x_axis},
            x2={"field": "high"},
            color=colour,
        ),
        layer(
            "point",
            {"filled": True, "size": 110, "opacity": 1},
            x={"field": "speedup", **x_axis},
            color=colour,
            shape=shape,
        ),
        layer("text", {"align": "right", "x": -8, "limit": _LABELS - 12}, text={"field": "label"}),
        layer("text", {"align": "left", "x": "width", "dx": 10}, text={"field": "text"}),
        layer("text", case_label, "!datum.verdict", text={"field": "label"}),
    ]
    baselines = " and ".join(dict.fromkeys(comparison.baseline for comparison in shown))
    notes = [f"Lines are {confidence(run.plan)} intervals. The band is ±{margin * 100:g}%."]
    if len(largest) < len(by_size):
        notes.append(f"The {len(largest)} largest of {len(by_size):,} differences are shown.")
    spec = {
        "title": {"text": label(f"Speedup against {baselines}"), "subtitle": notes},
        "data": {"values": [{**row, "row": index} for index, row in enumerate(_rows(shown))]},
        "width": 340,
        "height": {"step": _ROW},
        "encoding": {"y": {"field": "row", "type": "ordinal", "axis": None}},
        "layer": layers,
    }
    return Chart("speedups", "Each build's speedup over the baseline, with its interval", spec)


def _rows(shown: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    """Yield a row for each case's name, and under it one for each build."""
    for case, group in groupby(shown, lambda comparison: comparison.case):
        yield {"label": label(case)}
        for comparison in group:
            figures = {
                key: getattr(comparison, key) for key in ("speedup", "low", "high", "verdict")
            }
            text = f"{factor(comparison.speedup)}× {comparison.verdict}"
            yield {**figures, "label": label(comparison.build), "text": text}


def _throughputs(run: Run, analysis: Analysis) -> Iterator[Chart]:
    cases = {case.name: case for case in run.cases}
    sweeps: dict[tuple[str, str, str], dict[str, list[dict[str, Any]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for cell in analysis.cells:
        case, timing = cases[cell.case], cell.timing
        for axis in ("batch", "batch_size", "threads"):
            if timing and axis in case.values:
                rest = (
                    f"{name}={spelled(setting)}"
                    for name, setting in sorted(case.values.items())
                    if name != axis
                )
                panel, value = label(", ".join(rest)), case.values[axis]
                # Where a step does not say how much it does, steps per second is all we know.
                unit = timing.work.unit if timing.work.samples else "steps"
                row = {"panel": panel, "build": label(cell.build), "x": label(str(value))}
                numbers = {
                    "order": 1e12 if isinstance(value, str) else value,
                    "y": (timing.work.samples or 1) / timing.seconds,
                }
                sweeps[case.workload, axis, unit][panel].append({**row, **numbers})
    count = 0
    for (workload, axis, unit), panels in sweeps.items():
        swept = [rows for rows in panels.values() if len({row["x"] for row in rows}) > 1]
        if swept:
            count += 1
            spec = _lines(workload, axis, unit, swept)
            yield Chart(f"throughput-{count}", f"Each build's throughput against {axis}", spec)


def _lines(workload: str, axis: str, unit: str, panels: list[list[dict[str, Any]]]) -> Spec:
    shown = panels[:_MOST_PANELS]
    rows = [{**row, "place": place} for place, panel in enumerate(shown) for row in panel]
    build = series_channel("build", rows)
    note = f"The first {len(shown)} of {len(panels)} panels" if len(shown) < len(panels) else ""
    x_axis = {"field": "x", "title": axis, "sort": {"field": "order", "op": "min"}}
    return {
        "title": {"text": label(f"{workload}: {unit}/s against {axis}"), "subtitle": note},
        "data": {"values": rows},
        "facet": {
            "field": "panel",
            "title": None,
            "sort": {"field": "place", "op": "min"},
            "header": {"labelLimit": 270, "labelPadding": 0},
        },
        "columns": 2,
        "resolve": {"scale": {"y": "independent"}, "axis": {"x": "independent"}},
        "spec": {
            "width": 250,
            "height": 140,
            "mark": {"type": "line", "point": {"size": 70}},
            "encoding": {
                "x": {**x_axis, "axis": {"labelAngle": 0, "labelOverlap": True}},
                "y": {"field": "y", "type": "quantitative", "title": None},
                "color": build,
                "shape": build,
            },
        },
    }


def series_channel(field: str, rows: Sequence[dict[str, Any]]) -> Spec:
    """Return the channel that tells the series apart, for use as colour and as shape alike.

    The two share one legend only if their domain is spelled out.
    """
    scale = {"domain": list(dict.fromkeys(row[field] for row in rows))}
    return {"field": field, "title": None, "scale": scale, "legend": {"columns": 2}}
