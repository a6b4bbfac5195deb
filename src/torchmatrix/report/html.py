"""report.html: one file that works offline."""

from pathlib import Path
from typing import Any

import jinja2

from torchmatrix.analysis.pairs import all_pairs
from torchmatrix.model.comparison import Analysis, Cell
from torchmatrix.model.run import Run
from torchmatrix.report import (
    commands,
    drawing,
    outputs,
    results,
    splits,
    sweeps,
    tables,
    upgrade,
    why,
)
from torchmatrix.report.charts import charts
from torchmatrix.report.curves import curves
from torchmatrix.report.figures import MISSING, duration, size, step_time, throughput
from torchmatrix.report.findings import findings
from torchmatrix.report.gpu import kernel_table, kernel_time
from torchmatrix.report.markdown import machine, method
from torchmatrix.report.page import MARKS, plain_table
from torchmatrix.report.recommendation import blocks, recommendations

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("html_page")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def html(run: Run, analysis: Analysis, library: str) -> str:
    drawn = charts(run, analysis) if library else []
    first, *others = (curves(run, analysis) if library else []) or [[]]
    drawn += [chart for pair in others for chart in pair]
    answer = (
        upgrade.answer(run, analysis) if run.upgrade else blocks(recommendations(run, analysis))
    )
    differing = {
        build: why.listed(differences) for build, differences in analysis.differences.items()
    }
    return _TEMPLATES.get_template("report.html.j2").render(
        title="Is this upgrade safe?" if run.upgrade else "PyTorch builds compared",
        answer=[(type(block).__name__, block) for block in answer],
        marks=MARKS,
        splits=[(split.case, splits.table(split)) for split in analysis.splits],
        servers=tables.servers(run, analysis),
        command=commands.command_of(run),
        run=run,
        curves=first,
        findings=findings(run, analysis),
        charts=drawn,
        builds=tables.builds(run, analysis),
        costs=tables.costs(analysis),
        settings=sweeps.table(analysis),
        compiling=sweeps.compiling_table(analysis),
        differences=differing,
        hazards=why.hazards(analysis).items,
        machine=list(machine(run, analysis)),
        method=method(run),
        library=library,
        data={
            "builds": [build.name for build in run.builds if not build.failure],
            "cases": _cases(run, analysis),
            "charts": [chart.spec for chart in (*first, *drawn)],
            "themes": drawing.THEMES,
        },
    )


def _cases(run: Run, analysis: Analysis) -> list[dict[str, Any]]:
    """Return the data of each case and its cells, for the page's script.

    They are in lists and not mappings, since a name such as __proto__ is no safe key in JavaScript.
    """
    cells = {(cell.build, cell.case): _cell(cell) for cell in analysis.cells}
    for series in analysis.series:
        cells[series.build, series.case] |= {
            "rounds": series.rounds,
            "seconds": [float(f"{seconds:.4g}") for seconds in series.seconds],
        }
    for comparison in analysis.comparisons:
        cell = cells[comparison.build, comparison.case]
        cell["found"] = {
            key: getattr(comparison, key) for key in ("speedup", "low", "high", "verdict")
        }
        if comparison.verdict in ("faster", "slower"):
            cell["command"] = commands.explain_command(
                run, comparison.baseline, comparison.build, comparison.case
            )
    baselines = {case.name: run.baselines[case.device] for case in run.cases}
    for (case, slow, fast), text in why.causes(analysis).items():
        cells[fast if slow == baselines[case] else slow, case]["why"] = text
    for gap in analysis.gaps:
        build = gap.fast.build if gap.slow.build == baselines[gap.case] else gap.slow.build
        if gap.kernels:
            cells[build, gap.case]["kernels"] = plain_table(kernel_table(gap))
    names = [build.name for build in run.builds if not build.failure]
    columns = {name: index for index, name in enumerate(names)}
    for comparison in all_pairs(run, analysis.series):
        against = cells[comparison.build, comparison.case].setdefault("against", {})
        figures = (comparison.speedup, comparison.low, comparison.high)
        rounded = [figure and float(f"{figure:.4g}") for figure in figures]
        against[columns[comparison.baseline]] = [*rounded, comparison.verdict]
    return [
        {"name": case, "baseline": baseline, "cells": [cells.get((name, case)) for name in names]}
        for case, baseline in baselines.items()
    ]


def _cell(cell: Cell) -> dict[str, Any]:
    facts, timing = [("Outputs", outputs.in_brief(cell.agreement))], cell.timing
    for result in results.in_order(cell.agreement) if cell.agreement else ():
        facts.append(
            (result.name, f"{result.state}: {results.remark(result)}".removesuffix(f": {MISSING}"))
        )
    if cell.agreement and cell.agreement.figures:
        facts += outputs.facts(cell.agreement.figures)
    if timing:
        facts[:0] = [
            ("A warm step", f"{step_time(timing)} ({throughput(timing)})"),
            ("First call", duration(timing.first_call)),
            ("p50 and p99", f"{duration(timing.p50)}, {duration(timing.p99)}"),
            ("First byte", duration(timing.first_byte)),
            ("Peak memory", size(timing.peak_memory)),
            ("Own memory", size(timing.own_memory)),
            ("GPU memory", size(timing.peak_gpu_memory)),
            ("Time in kernels", kernel_time(timing)),
            ("Page faults per step", f"{timing.faults:,.0f}"),
            ("Steps seen in one process", f"{timing.steps_seen:,}" if timing.steps_seen else ""),
        ]
    return {
        "time": step_time(timing) if timing else None,
        "facts": [fact for fact in facts if fact[1] not in ("", MISSING)],
        "outcome": cell.outcome and vars(cell.outcome),
        "bad": bool(cell.agreement and cell.agreement.disqualifies),
    }
