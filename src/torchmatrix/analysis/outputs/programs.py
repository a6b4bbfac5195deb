"""Every way in which two runs of a program differ, in what it gives its user."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import get_args

import numpy as np

from torchmatrix.analysis.outputs import distances
from torchmatrix.analysis.outputs.difference import (
    BuildFacts,
    Difference,
    Differences,
    Key,
    fixed_description,
    quoted,
)
from torchmatrix.analysis.outputs.lines import TextPair
from torchmatrix.analysis.outputs.quoting import Mask, differing_parts, mask_within, whole_line
from torchmatrix.analysis.outputs.texts import Document
from torchmatrix.analysis.outputs.wording import contrast
from torchmatrix.analysis.outputs.written_files import FilePairs, as_file, source_of
from torchmatrix.model.protocol import Content, ModelCall, Results
from torchmatrix.model.results import Distance
from torchmatrix.model.run import Parting, PartingCause

CURVE: Key = ("curve",)
END: Key = ("end",)
_PRINTED, _LOGGED = "printed", "logged by libraries"
_UPDATE_TOLERANCE = 0.05  # An update is a small difference of weights, and has few right digits.


@dataclass(frozen=True)
class Program:
    results: Results
    has_ended: bool


class ProgramComparer:
    """A comparer compares runs with each other, and reads each of their texts only once."""

    def __init__(self, contents: Mapping[str, Content]) -> None:
        self._contents, self._document = contents, cache(Document)

    def differences(
        self, ours: Program, theirs: Program, sides: BuildFacts
    ) -> dict[Key, Difference]:
        """Return the differences between two runs, the most telling first.

        Runs that have not ended are cut at the same step.
        """
        our_results, their_results = ours.results, theirs.results
        have_ended = ours.has_ended and theirs.has_ended
        last = None if have_ended else min(our_results.steps, their_results.steps)
        differences = [
            *self._ending(ours, theirs, sides),
            *_curve(our_results, their_results, sides),
            *_generated(our_results, their_results, last, sides),
        ]
        for source, part in ((_PRINTED, "own"), (_LOGGED, "of_libraries")):
            texts = (getattr(results.printed, part) for results in (our_results, their_results))
            our_document, their_document = (
                self._document(text, is_printed=True, last_step=last) for text in texts
            )
            pair = TextPair(
                source,
                "it prints",
                our_document,
                their_document,
                sides,
                is_a_librarys=source == _LOGGED,
            )
            differences += pair.differences((source,))
        if have_ended or our_results.steps == their_results.steps:
            files = FilePairs(self._contents, sides, self._document)
            differences += files.differences(our_results.files, their_results.files)
            differences += files.of_answers(our_results.answers, their_results.answers)
        return dict(differences)

    def _ending(self, ours: Program, theirs: Program, sides: BuildFacts) -> Differences:
        (early, first), (late, second) = sorted(
            zip((ours, theirs), sides.names, strict=True), key=lambda side: side[0].results.steps
        )
        steps, more = early.results.steps, late.results.steps
        # GradScaler can skip a step of one build, and then both have still trained on every batch.
        has_all_losses = early.results.is_loss and len(early.results.curve) == len(
            late.results.curve
        )
        if not early.has_ended or steps == more or (late.has_ended and has_all_losses):
            return
        text = f"it ends after {steps:,} steps in {first}, and "
        text += f"after {more:,} in {second}" if late.has_ended else f"goes on in {second}"

        def describe(mask: Mask) -> tuple[str, str]:
            printed = self._document(early.results.printed.own, is_printed=True, last_step=None)
            last = whole_line(printed.last_line(), mask_within(printed.context(), mask))
            return "", f'{text}; its last line is "{last}"' if last else text

        distance = Distance(count=distances.of_counts(steps, more) if late.has_ended else 1)
        yield END, Difference("number of steps", distance, describe, is_tensor=True)


def sources_of(program: Program, *, with_files: bool) -> list[str]:
    """Return the name of each thing that the program has produced."""
    results = program.results
    produced = {
        _curve_source(results): results.curve,
        "generated": results.generated,
        _PRINTED: Document(results.printed.own, is_printed=True).is_filled,
    }
    answers = [source_of(as_file(route)) for route in results.answers if with_files]
    files = [source_of(file) for file in results.files if with_files and file.author != "scratch"]
    return [*(source for source, is_there in produced.items() if is_there), *files, *answers]


def first_lone_skip(ours: Results, theirs: Results) -> int | None:
    """Return the point of the curve from which GradScaler has skipped an update in only one run.

    Return None if there is no such point.
    """
    pairs = enumerate(zip(ours.curve, theirs.curve, strict=False)) if ours.has_scaler else ()
    return next(
        (point for point, (our_point, their_point) in pairs if our_point[0] != their_point[0]), None
    )


def curve_errors(ours: Results, theirs: Results) -> distances.Array:
    return np.abs(distances.errors_of(*_curves(ours, theirs)))


def curve_at(ours: Results, theirs: Results, point: int, sides: BuildFacts) -> str:
    (step, our_value), (_, their_value) = ours.curve[point], theirs.curve[point]
    what = "the loss" if ours.is_loss else "the norm of the output"
    values = contrast(f"{our_value:.5g}", f"{their_value:.5g}", sides.names)
    return f"{what}{_on_rank(ours, point)} at step {step:,} is {values}"


def first_nan(results: Results) -> str | None:
    """Return a sentence about the first NaN in the run's curve, or None if it has none."""
    is_bad = (lambda value: not math.isfinite(value)) if results.is_loss else math.isnan
    point = next((index for index, (_, value) in enumerate(results.curve) if is_bad(value)), None)
    if point is None:
        return None
    step, value = results.curve[point]
    what = "NaN" if math.isnan(value) else "infinite"
    when = "from" if is_bad(results.curve[-1][1]) else "at"
    subject = "the loss" if results.is_loss else "the output"
    return f"{subject}{_on_rank(results, point)} is {what} {when} step {step:,}"


def parting_of(ours: Results, theirs: Results, tolerance: float) -> Parting | None:
    """Return where two runs with common random numbers part, and what differs first there."""
    partings = [*_first_other_call(ours.calls, theirs.calls, tolerance)][:1]
    if (off := np.flatnonzero(curve_errors(ours, theirs) > tolerance)).size:
        partings.append(Parting(ours.curve[off[0]][0], "loss" if ours.is_loss else "outputs"))
    in_a_step = get_args(PartingCause)  # These are in the order in which a step comes to them.
    return min(
        partings, key=lambda parting: (parting.step, in_a_step.index(parting.cause)), default=None
    )


def have_same_inputs(ours: Results, theirs: Results, step: int) -> bool:
    our_inputs, their_inputs = (
        [call.inputs for call in results.calls if call.step == step] for results in (ours, theirs)
    )
    return bool(our_inputs) and our_inputs == their_inputs


def have_other_modes(ours: Results, theirs: Results) -> bool:
    """Return whether the two runs call the model in different modes at some step.

    The first step is left out, since a library may try the model out before it.
    """
    modes: list[dict[int, set[str]]] = [defaultdict(set), defaultdict(set)]
    for by_step, results in zip(modes, (ours, theirs), strict=True):
        for call in results.calls:
            by_step[call.step].add(call.mode)
    # What follows the last step can be compared only if both have got equally far.
    last = ours.steps + 1 if ours.steps == theirs.steps else min(ours.steps, theirs.steps)
    return any(modes[0][step] != modes[1][step] for step in range(2, last + 1))


def _first_other_call(
    ours: Sequence[ModelCall], theirs: Sequence[ModelCall], tolerance: float
) -> Iterable[Parting]:
    for our_call, their_call in zip(ours, theirs, strict=False):
        causes: dict[PartingCause, bool] = {
            "update": not math.isclose(
                our_call.update, their_call.update, rel_tol=_UPDATE_TOLERANCE
            ),
            "mode": our_call.mode != their_call.mode,
            "inputs": not math.isclose(our_call.inputs, their_call.inputs, rel_tol=tolerance / 100),
            "outputs": not math.isclose(our_call.outputs, their_call.outputs, rel_tol=tolerance),
        }
        for cause in (cause for cause, differs in causes.items() if differs):
            yield Parting(
                max(their_call.step - 1, 1) if cause == "update" else their_call.step, cause
            )


def _curves(ours: Results, theirs: Results) -> tuple[distances.Array, distances.Array]:
    """Return the points that both curves have.

    NaN is judged earlier, so here it counts as no gap.
    """
    count = min(len(ours.curve), len(theirs.curve), first_lone_skip(ours, theirs) or math.inf)
    our_curve, their_curve = (
        np.array([value for _, value in results.curve[: int(count)]]) for results in (ours, theirs)
    )
    is_finite = np.isfinite(our_curve) & np.isfinite(their_curve)
    return np.where(is_finite, our_curve, 0), np.where(is_finite, their_curve, 0)


def _curve(ours: Results, theirs: Results, sides: BuildFacts) -> Differences:
    our_curve, their_curve = _curves(ours, theirs)
    if (our_curve != their_curve).any():
        distance, point = distances.of_series(our_curve, their_curve)
        describe = fixed_description(curve_at(ours, theirs, point, sides))
        yield CURVE, Difference(_curve_source(theirs), distance, describe, is_tensor=True)


def _curve_source(results: Results) -> str:
    return "loss" if results.is_loss else "output of each step"


def _on_rank(results: Results, point: int) -> str:
    return f" on rank {results.curve_ranks[point]}" if results.curve_ranks else ""


def _generated(ours: Results, theirs: Results, last: int | None, sides: BuildFacts) -> Differences:
    our_texts, their_texts = (
        [text for step, text in results.generated if last is None or step <= last]
        for results in (ours, theirs)
    )
    unequal = np.array(
        [
            our_text != their_text
            for our_text, their_text in zip(our_texts, their_texts, strict=False)
        ]
    )
    if not unequal.any():
        return
    distance, index = distances.of_labels(unequal)

    def describe(mask: Mask) -> tuple[str, str]:
        our_part, their_part = differing_parts(
            our_texts[index], their_texts[index], mask, is_exact=True
        )
        count = f"{unequal.sum():,} of {len(their_texts):,} generated results differ"
        return (
            "",
            f"{count}; number {index + 1:,} is "
            f"{contrast(quoted(our_part), quoted(their_part), sides.names)}",
        )

    yield ("generated",), Difference("generated", distance, describe, is_tensor=True)
