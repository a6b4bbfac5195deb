"""report.md."""

import statistics
from collections.abc import Iterator

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report import outputs, recommendation, results, sweeps, tables, upgrade
from torchmatrix.report.charts import charts
from torchmatrix.report.figures import confidence, plural, size
from torchmatrix.report.findings import findings
from torchmatrix.report.gpu import gpu_state
from torchmatrix.report.page import Block, Bullets, Code, Heading, as_markdown, section
from torchmatrix.report.upgrade.changes import all_changes
from torchmatrix.report.why import why

_ENDINGS = {
    "settled": "until more rounds would not have changed the answer",
    "budget": "until the budget ran out",
    "interrupted": "until it was interrupted",
}


def markdown(run: Run, analysis: Analysis, *, with_charts: bool = True) -> str:
    pictures = [chart.picture for chart in charts(run, analysis)] if with_charts else []
    return as_markdown(
        [
            *_answer(run, analysis),
            *section("Findings", Bullets(findings(run, analysis))),
            *section("Speed", *pictures[:1], tables.speed(run, analysis), *pictures[1:]),
            *section("Servers", tables.servers(run, analysis)),
            *section("Overall", tables.overall(run, analysis)),
            *section("Settings", sweeps.table(analysis)),
            *section("Compiling", sweeps.compiling_table(analysis)),
            *section("C++ against Python", tables.frontends(run, analysis)),
            *section("Outputs", *outputs.details(analysis)),
            *section("Results", results.table(analysis.cells)),
            *why(run, analysis),
            *section("Cold and warm", tables.cold_and_warm(analysis)),
            *section("Latency, memory and start-up against the baseline", tables.costs(analysis)),
            *section("Builds", tables.builds(run, analysis)),
            *section("Machine", Bullets(list(machine(run, analysis)))),
            *section("Method", method(run)),
            *section("Failures", *_failures(run, analysis)),
        ]
    )


def _answer(run: Run, analysis: Analysis) -> list[Block]:
    if not run.upgrade:
        answers = recommendation.blocks(recommendation.recommendations(run, analysis))
        return [Heading("PyTorch builds compared", 1), *answers]
    changes = section("What has changed", Bullets(list(all_changes(run).values())))
    return [Heading("Is this upgrade safe?", 1), *upgrade.summary(run, analysis), *changes]


def machine(run: Run, analysis: Analysis) -> Iterator[str]:
    host = run.host
    quota = f"a quota of {host.quota:g} cores" if host.quota else "no CPU quota"
    governor = f", governor {host.governor}" if host.governor else ""
    yield f"{host.cpu}, {plural(host.cores, 'core')}, {quota}{governor}, {size(host.memory)}"
    yield f"{host.kernel}; engine: {host.engine}"
    for build in run.builds:
        if build.fingerprint and (gpu := build.fingerprint.gpu):
            tf32 = [
                name
                for name, is_on in (("matmul", gpu.tf32_matmul), ("cuDNN", gpu.tf32_cudnn))
                if is_on
            ]
            yield (
                f"GPU of {build.name}: {gpu.name}, {size(gpu.memory)}, driver {gpu.driver}; "
                f"TF32 {'on for ' + ' and '.join(tf32) if tf32 else 'off'}"
            )
    if state := gpu_state(run):
        yield state
    if noises := [
        comparison.noise for comparison in analysis.comparisons if comparison.noise is not None
    ]:
        yield (
            f"Noise: a round's ratio varies by {statistics.median(noises):.1%} (SD) in the median "
            f"comparison, and by {max(noises):.1%} in the worst"
        )


def method(run: Run) -> str:
    plan = run.plan
    seconds = sum(finished.seconds for finished in run.rounds)
    timed = sum(finished.timed_seconds for finished in run.rounds)
    steady = "set to keep freed memory (allocator: steady)"
    sentences = (
        f"torchmatrix {run.version} ran {plural(len(run.rounds), 'round')} in "
        f"{seconds:.0f} s, {timed:.0f} s of them in timed steps, from {run.started} "
        f"{_ENDINGS[run.ended]}.",
        "Each round starts fresh processes, and the builds take short turns in shuffled order.",
        "Speedup is the baseline's total time in the steady state ÷ the build's; overall it is the "
        "geometric mean.",
        f"With {confidence(plan)} confidence, all the intervals in this report hold at once.",
        "That covers chance on this machine, for the steps that were seen.",
        f"The verdict same means that the whole interval is within {plan.margin * 100:g}% of 1.",
        "An output's error is relative to its own size plus that of a typical value beside it.",
        f"glibc's allocator was {steady if plan.allocator == 'steady' else 'as shipped'},",
        "unless a build's settings say otherwise.",
    )
    return " ".join(sentences)


def _failures(run: Run, analysis: Analysis) -> Iterator[Block]:
    details = [(build.name, build.failure) for build in run.builds if build.failure]
    details += [
        (f"{cell.build} on {cell.case}", cell.detail) for cell in analysis.cells if cell.detail
    ]
    for title, text in details:
        yield from (Heading(title, 3), Code(text))
