"""What a reader must know of a script that was timed: by what, and what was not looked at."""

from collections import defaultdict
from collections.abc import Iterator

from torchmatrix.model.comparison import Analysis, Timing
from torchmatrix.model.protocol import OPTIMIZER
from torchmatrix.model.run import Run
from torchmatrix.report.figures import duration

_MOST_FILES = 3
_WHOLE_PROCESS = "runs"  # the unit of a command's work


def script_findings(run: Run, analysis: Analysis) -> Iterator[str]:
    checked = {cell.case for cell in analysis.cells if cell.agreement}
    for case in run.cases:
        timed = {c.build: c.timing for c in analysis.cells if c.case == case.name and c.timing}
        work = next((timing.work for timing in timed.values()), None)
        if work and work.step:
            yield _loop(case.name, work.step, timed, is_checked=case.name in checked)
        elif work and work.better:
            yield (
                f"{case.name} is judged by the figure that it prints ({work.better} is better). "
                "Its outputs were not compared."
            )
        elif work and work.unit == _WHOLE_PROCESS and case.name not in checked:
            yield (
                f"{case.name} was timed as a whole process, start-up included, and its outputs "
                'were not compared. loop: times a script by its steps, and "figure" takes a number '
                "that it prints."
            )


def file_findings(run: Run, _analysis: Analysis) -> Iterator[str]:
    """So that nobody looks for the checkpoint that a timed script has saved."""
    changed: dict[str, set[str]] = defaultdict(set)
    workloads = {case.name: case.workload for case in run.cases}
    for sample in (sample for finished in run.rounds for sample in finished.samples):
        changed[workloads[sample.case]].update(sample.written, sample.deleted)
    for workload, paths in changed.items():
        if names := sorted(path for path in paths if not path.startswith("/tmp/")):
            more = " and more" if len(names) > _MOST_FILES else ""
            yield (
                f"{workload} changed {', '.join(names[:_MOST_FILES])}{more} only in a throwaway "
                "layer. --writable PATH lets such writes through."
            )


def _loop(case: str, step: str, timed: dict[str, Timing], *, is_checked: bool) -> str:
    what = "its optimizer's step" if step == OPTIMIZER else f"a call of {step.split()[-1]}"
    starts = ", ".join(f"{duration(t.first_call)} in {build}" for build, t in timed.items())
    dropout = " Outputs were compared with dropout off." if is_checked else ""
    return (
        f"A step of {case} ends with {what}; --step names another. Start-up is not in the "
        f"verdict. Without torch's own imports, it takes {starts}.{dropout}"
    )
