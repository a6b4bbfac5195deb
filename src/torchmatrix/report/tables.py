"""The report's tables, as rows of plain text."""

from typing import get_args

from torchmatrix.model.case import spelled
from torchmatrix.model.comparison import Analysis, Comparison, Cost, CostKind
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.report.aspects import differences
from torchmatrix.report.figures import (
    MISSING,
    duration,
    factor,
    interval,
    size,
    step_time,
    throughput,
)
from torchmatrix.report.gpu import kernel_time
from torchmatrix.report.outputs import in_brief
from torchmatrix.report.page import Table


def _judged(run: Run, comparison: Comparison) -> tuple[str, str, str]:
    verdict: str = comparison.verdict
    if differing := differences(run, comparison):
        verdict += f" ({differing})"
    return f"{factor(comparison.speedup)}×", interval(comparison), verdict


def speed(run: Run, analysis: Analysis) -> Table:
    compared = {
        (comparison.build, comparison.case): comparison for comparison in analysis.comparisons
    }
    baselines = {(comparison.baseline, comparison.case) for comparison in analysis.comparisons}
    rows = []
    for cell in analysis.cells:
        key, timing = (cell.build, cell.case), cell.timing
        judged = ("", "", "baseline" if key in baselines else "")
        if key in compared:
            judged = _judged(run, compared[key])
        elif cell.outcome:
            judged = ("", "", f"{cell.outcome.kind}: {cell.outcome.reason}")
        build = cell.build
        if timing and timing.work.optimised is False:
            build += " (not optimised)"
        figures = (step_time(timing), throughput(timing)) if timing else (MISSING, MISSING)
        rows.append(
            (cell.case, build, *figures, *judged, in_brief(cell.agreement), kernel_time(timing))
        )
    headers: tuple[str, ...] = (
        "Case",
        "Build",
        "Time",
        "Throughput",
        "Speedup",
        "Interval",
        "Verdict",
    )
    headers += ("Outputs", "In kernels")
    return Table(headers, rows, ("Time", "Throughput", "Speedup")).filled()


def servers(run: Run, analysis: Analysis) -> Table:
    names = {case.name for case in run.cases if case.is_server}
    rows = [
        (
            *(cell.case, cell.build, throughput(timing)),
            *map(duration, (timing.p50, timing.p99, timing.first_byte)),
            *(size(timing.peak_memory), duration(timing.first_call)),
        )
        for cell in analysis.cells
        if (timing := cell.timing) and cell.case in names
    ]
    figures = "Throughput", "p50", "p99", "First byte", "Memory", "Ready after"
    return Table(("Case", "Build", *figures), rows, figures)


def overall(run: Run, analysis: Analysis) -> Table:
    rows = [
        (standing.device, comparison.build, comparison.baseline, *_judged(run, comparison))
        for standing in analysis.standings
        if len(standing.cases) > 1
        for comparison in sorted(standing.overall, key=lambda comparison: -comparison.speedup)
    ]
    headers = ("Device", "Build", "Against", "Speedup", "Interval", "Verdict")
    return Table(headers, rows, ("Speedup",))


def frontends(run: Run, analysis: Analysis) -> Table:
    rows = [
        (comparison.case, comparison.build, comparison.baseline, *_judged(run, comparison))
        for comparison in analysis.frontends
    ]
    return Table(("Case", "C++", "Python", "Speedup", "Interval", "Verdict"), rows, ("Speedup",))


def cold_and_warm(analysis: Analysis) -> Table:
    rows = [
        (
            *(cell.case, cell.build),
            *map(duration, (timing.first_call, timing.first_token, timing.p50, timing.p99)),
            *map(size, (timing.peak_memory, timing.own_memory, timing.peak_gpu_memory)),
            f"{timing.faults:,.0f}",
            f"{timing.steps_seen:,}" if timing.steps_seen else MISSING,
            f"{timing.course.period:,} steps" if timing.course.period else MISSING,
        )
        for cell in analysis.cells
        if (timing := cell.timing)
    ]
    figures = (
        *("First call", "First token", "p50", "p99", "Peak memory", "Own memory", "GPU memory"),
        *("Page faults/step", "Steps seen", "Extra work every"),
    )
    return Table(("Case", "Build", *figures), rows, figures).filled()


def costs(analysis: Analysis) -> Table:
    def shown(cost: Cost, value: float) -> str:
        return size(round(value)) if "memory" in cost.what else duration(value)

    order = get_args(CostKind)
    rows = [
        (
            "own memory" if cost.what == "memory" else cost.what,
            cost.case or "",
            cost.build,
            shown(cost, cost.value),
            shown(cost, cost.baseline_value),
            f"{factor(cost.ratio)}×",
            f"{factor(cost.low)} to {factor(cost.high)}" if cost.low and cost.high else MISSING,
            cost.verdict,
        )
        for cost in sorted(analysis.costs, key=lambda cost: order.index(cost.what))
    ]
    figures = ("In the build", "In the baseline", "Ratio")
    return Table(("What", "Case", "Build", *figures, "Interval", "Verdict"), rows, figures).filled()


def builds(run: Run, analysis: Analysis) -> Table:
    headers = (
        *("Build", "Source", "torch", "Python", "BLAS", "OpenMP", "oneDNN", "CUDA", "cuDNN"),
        *("Threads", "Import", "Built in", "Size", "Settings"),
    )
    rows = [_build(record, run, analysis) for record in run.builds if record.fingerprint]
    return Table(headers, rows, ("Threads", "Import", "Built in", "Size")).filled()


def _build(record: BuildRecord, run: Run, analysis: Analysis) -> tuple[str, ...]:
    fingerprint = record.fingerprint
    assert fingerprint
    settings = {**record.options, **record.env}
    if record.allocator != run.plan.allocator:
        settings["allocator"] = record.allocator
    cells = (
        *(record.name, record.source, fingerprint.torch, fingerprint.python, fingerprint.blas),
        *(
            " + ".join(fingerprint.openmp),
            fingerprint.onednn or "off",
            fingerprint.cuda,
            fingerprint.cudnn,
        ),
        record.options.get("threads", fingerprint.threads),
        *(
            duration(analysis.imports.get(record.name)),
            duration(record.build_seconds),
            size(record.size),
        ),
        " ".join(f"{name}={spelled(value)}" for name, value in settings.items()),
    )
    return tuple(str(cell) if cell else MISSING for cell in cells)
