"""What the reports say about each result of a program, and how a user can waive one."""

import json
from collections.abc import Iterator, Sequence
from typing import get_args

from torchmatrix.model.comparison import Cell
from torchmatrix.model.names import first_few
from torchmatrix.model.results import Result, ResultState
from torchmatrix.model.run import Agreement, Parting
from torchmatrix.report.figures import MISSING
from torchmatrix.report.page import Table

_STATES: tuple[ResultState, ...] = get_args(ResultState)
_MOST_NAMED = 3
_CAUSES = {
    "inputs": "The model's inputs differ first.",
    "mode": "The model's mode differs first: it is in training in only one of them.",
    "outputs": "The model's outputs differ first, on the same inputs.",
    "loss": "The loss differs first, on the same outputs of the model.",
    "update": "The update of the weights differs first, after the same loss.",
}


def in_order(agreement: Agreement) -> list[Result]:
    """Return an agreement's results, with those that stand in the way first."""
    return sorted(agreement.results, key=lambda result: _STATES.index(result.state))


def table(cells: Sequence[Cell]) -> Table:
    rows = [
        (cell.case, cell.build, result.name, result.state, _error(result), remark(result))
        for cell in cells
        if cell.agreement
        for result in in_order(cell.agreement)
    ]
    headers = "Case", "Build", "Result", "State", "Error", "What was seen"
    return Table(headers, list(dict.fromkeys(rows)), numeric=("Error",)).filled()


def sameness(agreements: Sequence[Agreement]) -> str:
    """Describe results of which none stands in the way. Only equal bytes are identical."""
    if all(agreement.is_identical for agreement in agreements):
        return "identical"
    states = {result.state for agreement in agreements for result in agreement.results}
    if "accepted" in states:
        return "the same but for what is accepted"
    if "varies" in states:
        return "the same but for the program's own noise"
    is_rounded = any(
        agreement.error or any(_is_rounded(result) for result in agreement.results)
        for agreement in agreements
    )
    return "the same but for rounding" if is_rounded else "the same"


def listed(agreements: Sequence[Agreement]) -> Iterator[str]:
    """Yield a line for each kind of result that has no effect on the answer, but differs."""
    if accepted := [f'"{name}"' for name in names_in(agreements, "accepted")]:
        yield f"Accepted, as you have asked: {', '.join(accepted)}."
    if incidental := [f'"{name}"' for name in names_in(agreements, "incidental")]:
        yield (
            "These differ, but are incidental, as times and a library's own notes are: "
            f"{first_few(incidental, _MOST_NAMED)}."
        )


def names_in(agreements: Sequence[Agreement], *states: ResultState) -> list[str]:
    return list(
        dict.fromkeys(
            result.name for agreement in agreements for result in agreement.in_state(*states)
        )
    )


def as_matrix_key(names: Sequence[str]) -> str:
    return f"accept: {json.dumps(list(names), ensure_ascii=False)}"


def where_they_part(parting: Parting) -> str:
    return f"The two part at step {parting.step:,}. {_CAUSES[parting.cause]}"


def remark(result: Result) -> str:
    """Return how the result differs, and why that gives it its state."""
    if result.state == "same":
        return MISSING if result.difference else "The bytes are identical."
    reason = ""
    if result.state == "incidental":
        reason = result.bookkeeping or "it moves with the clock, the memory or the process"
    elif result.state == "varies":
        usual = max((control.distance.error for control in result.controls), default=0)
        reason = f"the baseline differs from itself by {usual:.0e}"
        if result.common and result.common.error <= result.tolerance:
            reason = "it agrees when both builds get the same random numbers"
    return "; ".join(filter(None, [result.text, reason or result.problem]))


def _is_rounded(result: Result) -> bool:
    return result.state == "same" and bool(result.difference and result.difference.error)


def _error(result: Result) -> str:
    difference = result.difference
    if difference and (difference.is_broken or result.problem):
        return MISSING
    return f"{difference.error:.0e}" if difference and difference.error else "0"
