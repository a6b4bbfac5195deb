"""Words and tables for a gap that is split by the phases of a step, and by Python function."""

from torchmatrix.model.explanation import Split
from torchmatrix.report.figures import duration
from torchmatrix.report.page import Block, Table

_PLACES = {"main": "", "loader": ", in the data loader's worker", "child": ", in a child process"}
_PHASES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "update": "the optimizer's update",
    "the rest": "code outside the model, its optimizer and its data loader",
}


def table(split: Split) -> Table:
    """Return a table of a step's phases.

    All its times have one unit, so a reader can add them up.
    """
    rows = [
        (phase.name.capitalize(), phase.slow_seconds, phase.fast_seconds) for phase in split.phases
    ]
    rows.append(("A whole step", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    unit, scale = ("ms", 1e3) if rows[-1][1] >= 1e-3 else ("µs", 1e6)
    cells = [
        (name, f"{slow * scale:,.2f}", f"{fast * scale:,.2f}", f"{(slow - fast) * scale:+,.2f}")
        for name, slow, fast in rows
    ]
    figures = f"{split.slow} ({unit})", f"{split.fast} ({unit})", "Difference"
    return Table(("Part of a step", *figures), cells, figures)


def blocks(split: Split) -> list[Block]:
    return [f"A step of {split.case}, divided by samples of its Python stacks:", table(split)]


def located(split: Split) -> str:
    """Return a sentence about where most of the gap lies, or nothing if that is not clear."""
    phase = next((phase.name for phase in split.phases if phase.holds_most), None)
    where = f"Most of the gap is in {_PHASES.get(phase, phase)}." if phase else ""
    if not (split.function and split.in_function):
        return where
    function, portion = split.function, split.in_function
    owner = f"the package {function.package}" if function.package else "your own code"
    text = (
        f"The extra time goes to {owner}{_PLACES[function.place]}: {function.name} in "
        f"{function.file} takes {duration(portion.slow_seconds)} a step in {split.slow}"
    )
    in_fast_build = (
        f"{duration(portion.fast_seconds)} in" if portion.fast_seconds else "is not seen in"
    )
    return f"{where} {text}, and {in_fast_build} {split.fast}.".lstrip()
