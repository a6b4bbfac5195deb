"""The fastest build on each kind of machine, side by side."""

from collections.abc import Mapping

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report.figures import MISSING, factor, interval
from torchmatrix.report.findings import findings
from torchmatrix.report.page import Block, Bullets, Heading, Table, section
from torchmatrix.report.recommendation import answer


def machines(runs: Mapping[str, tuple[Run, Analysis]]) -> list[Block]:
    """Return the page that sets the kinds of machine side by side.

    `runs` is keyed by folder name.
    """
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for run, analysis in runs.values():
        for comparison in analysis.comparisons:
            text = f"{factor(comparison.speedup)}× ({interval(comparison)}), {comparison.verdict}"
            cells.setdefault((comparison.case, comparison.build, comparison.baseline), {})[
                run.machine
            ] = text
    kinds = [run.machine for run, _ in runs.values()]
    rows = [
        (*key, *(by_machine.get(kind, MISSING) for kind in kinds))
        for key, by_machine in cells.items()
    ]
    notes = [
        f"{run.machine}: {text}"
        for run, analysis in runs.values()
        for text in findings(run, analysis)
    ]
    return [
        Heading("The fastest build on each kind of machine", 1),
        Bullets([f"{run.machine}: {answer(run, analysis)}" for run, analysis in runs.values()]),
        *section("Speedups", Table(("Case", "Build", "Against", *kinds), rows)),
        "Each speedup is within one machine. Times of different machines are never compared.",
        *section("Findings", Bullets(notes)),
        *section(
            "Reports",
            Bullets([f"{run.machine}: {folder}/report.md" for folder, (run, _) in runs.items()]),
        ),
    ]
