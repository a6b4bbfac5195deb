"""What `explain --outputs` says. The last paragraph is the conclusion."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torchmatrix.analysis.outputs import wording
from torchmatrix.analysis.outputs.wording import Names
from torchmatrix.commands.explain.parting import Culprit, FirstDifference
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Event
from torchmatrix.model.run import Agreement
from torchmatrix.report.figures import plural
from torchmatrix.report.outputs import in_brief
from torchmatrix.report.page import Block, Bullets, Code, Heading
from torchmatrix.report.results import where_they_part
from torchmatrix.system.secrets import scrubbed

Checked = Mapping[str, Sequence[Agreement]]  # by case


def checks(checked: Checked) -> list[Block]:
    lines = []
    for case, agreements in checked.items():
        for agreement in agreements:
            remarks = [agreement.reason] if agreement.disqualifies else []
            lines.append(
                "; ".join(
                    [
                        f"{case}, {agreement.build}: {in_brief(agreement)}",
                        *remarks,
                        *agreement.notes,
                    ]
                )
            )
    return [Heading("Where the results part", 1), Bullets(lines)]


def nothing_differs(names: Names, checked: Checked) -> str:
    all_agreements = [agreement for agreements in checked.values() for agreement in agreements]
    if not any(agreement.figures or agreement.results for agreement in all_agreements):
        return "There is nothing to compare: no case that both builds run returns a value."
    caveat = (
        ""
        if all(agreement.kind == "agree" for agreement in all_agreements)
        else ", as far as they can be read"
    )
    return (
        f"There is nothing to explain: the results of {names[0]} and {names[1]} are "
        f"bit-identical{caveat}."
    )


def only_rounding(names: Names, operators: int, checked: Checked) -> str:
    error = max(agreement.error or 0 for agreements in checked.values() for agreement in agreements)
    return (
        f"There is nothing to explain: {names[0]} and {names[1]} differ by rounding alone (at most "
        f"{error:.0e}), in the outputs and in each of {plural(operators, 'operator')}."
    )


def culprit(
    operator: Culprit, names: Names, case: Case, script: Path | None, *, is_at_fault: bool
) -> list[Block]:
    event, deviation = operator.events[1], operator.found
    code = [Code(f"{event.place}: {scrubbed(event.code)}")] if event.code else []
    if is_made_of_other_data(operator):
        start = f"On {case.name}, the data differ at step {operator.step}, before torch gets them."
        end = "So the cause is in the code that prepares them, such as a tokenizer."
        return [*code, " ".join([start, _calls(operator, names), end])]
    difference = wording.described(deviation, names)
    if not deviation.off:
        difference = wording.tiny_values(deviation, names)
    sentences = [
        f"On {case.name}, the results part at {_located(event, operator.step)}.",
        f"On identical inputs, {difference}.",
        *_other_call(operator, names),
        _who_is_right(operator, names),
    ]
    if not is_at_fault:
        sentences.append("The step's own outputs stay within the tolerance.")
    if script:
        sentences.append(f"{script} shows it, and needs only torch.")
    else:
        sentences.append("No script was written: one of its arguments cannot be spelled in one.")
    return [*code, " ".join(sentences)]


def is_made_of_other_data(culprit: Culprit) -> bool:
    """Return whether the call only makes a tensor of Python's values, and those differ."""
    first, second = culprit.calls
    return not (first.inputs or culprit.is_random) and first.expression != second.expression


def late_difference(agreement: Agreement, case: Case) -> str:
    """Say what differs in a program whose first steps agree."""
    where = "No step's inputs, outputs or loss differ, so it comes from the code around the model."
    if not case.workload.kind.has_steps:
        where = "To find the step at which they part, run the model in a script with loop:."
    if agreement.parting:
        where = where_they_part(agreement.parting)
    return f"On {case.name}, {agreement.reason}. {where}"


def no_culprit(parting: FirstDifference | None, names: Names, case: Case) -> str:
    start = f"On {case.name}, no operator differs on identical inputs."
    if parting and parting.extra:
        side, event = parting.extra
        return f"{start} Only {names[side]} calls {_located(event, parting.step)}."
    if parting and parting.event:
        return (
            f"{start} The inputs of {_located(parting.event, parting.step)} differ already, so "
            "the difference comes from before it: setup, a hook, TorchScript or code outside torch."
        )
    return (
        f"{start} The difference is made where nothing is recorded: in plain Python or numpy, "
        "TorchScript, torch.compile, or a fused path that torch leaves while it is watched."
    )


def _located(event: Event, step: int) -> str:
    parts = [f"the backward pass of {event.name}" if event.is_backward else event.name]
    if event.module:
        parts.append(f"in the module {event.module}")
    if event.place:
        parts.append(f"at {event.place}")
    if event.rank is not None:
        parts.append(f"on rank {event.rank}")
    if step > 1:
        parts.append(f"in step {step}")
    return scrubbed(", ".join(parts))


def _other_call(culprit: Culprit, names: Names) -> list[str]:
    first, second = (call.expression for call in culprit.calls)
    if first == second or not (first and second):
        return []
    return [f"The calls differ too. {_calls(culprit, names)}"]


def _calls(culprit: Culprit, names: Names) -> str:
    first, second = (scrubbed(call.expression) for call in culprit.calls)
    return f"In {names[0]} it is {first}, and in {names[1]} {second}."


def _who_is_right(culprit: Culprit, names: Names) -> str:
    if culprit.is_random:
        return "It draws other random numbers in the two builds, and neither is wrong."
    if culprit.right is not None:
        referee = "A finite difference in float64" if culprit.is_other_in_float64 else "float64"
        return f"{referee} bears out {names[culprit.right]}."
    if culprit.is_other_in_float64:
        return (
            "float64 bears out neither side: each build gives its own answer there too, so this "
            "is a change of behaviour and not of precision."
        )
    return "It does not run in float64, so nothing shows which build is right."
