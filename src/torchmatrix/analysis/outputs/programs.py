"""Each build's full or shortened run against the baseline's.

Where they differ, the baseline is run again as a control, to see how far it parts from itself.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from torchmatrix.analysis.outputs.agreement import NUDGES
from torchmatrix.analysis.outputs.curves import FAR_BEYOND, Array, first_parting, gaps
from torchmatrix.analysis.outputs.differences import Difference, Key, Program, differences
from torchmatrix.analysis.outputs.quoting import Mask
from torchmatrix.analysis.outputs.values import TOLERANCES
from torchmatrix.analysis.outputs.wording import Names
from torchmatrix.model.protocol import Follow, Results
from torchmatrix.model.run import Agreement

Control = Callable[[Follow], Program | None]
_MOST_SLACK = 0.25  # for the results of two trainings that have rightly gone their own ways
_COUNT_FACTOR = 4  # times the lines or results that a control changes
_MOST_NOTES = 3
_REPEAT = Follow(has_fast_clock=True)
_RESEEDED = replace(_REPEAT, is_reseeded=True)


def judge_programs(
    case: str,
    programs: Mapping[str, Program],
    baseline: str,
    first_steps: Mapping[str, Agreement],
    control: Control,
    mask: Mask,
) -> list[Agreement]:
    """The baseline has an agreement only if something is held against it."""
    theirs, found = programs[baseline], {}
    if len(programs) == 1 and theirs.results.is_loss and (text := _nan(theirs.results)):
        found[baseline] = Agreement(baseline, case, "nan", reason=text)
    if baseline in first_steps:  # then it is nothing to compare with
        return list(found.values())
    for build, ours in programs.items():
        check = first_steps.get(build) or Agreement(build, case, "agree")
        if build != baseline and not check.disqualifies:
            pair = _Pair((build, baseline), ours, theirs, check)
            found |= {each.build: each for each in pair.nans() or [pair.settled(control, mask)]}
    return list(found.values())


def _nan(results: Results) -> str | None:
    is_bad = (lambda value: not math.isfinite(value)) if results.is_loss else math.isnan
    point = next((n for n, (_, value) in enumerate(results.curve) if is_bad(value)), None)
    if point is None:
        return None
    step, value = results.curve[point]
    what = "NaN" if math.isnan(value) else "infinite"
    when = "from" if is_bad(results.curve[-1][1]) else "at"
    subject = "the loss" if results.is_loss else "the output"
    return f"{subject}{_on_rank(results, point)} is {what} {when} step {step:,}"


def _on_rank(results: Results, point: int) -> str:
    return f" on rank {results.curve_ranks[point]}" if results.curve_ranks else ""


def _first_lone_skip(ours: Results, theirs: Results) -> int | None:
    """The point of the curve from which GradScaler has skipped an update in only one of them."""
    pairs = enumerate(zip(ours.curve, theirs.curve, strict=False)) if ours.has_scaler else ()
    return next((point for point, (mine, other) in pairs if mine[0] != other[0]), None)


class _Pair:
    def __init__(self, names: Names, ours: Program, theirs: Program, check: Agreement) -> None:
        self._names, self._ours, self._theirs, self._check = names, ours, theirs, check
        self._precision = check.figures.precision if check.figures else "float32"
        self._tolerance = TOLERANCES[self._precision]
        self._skip = _first_lone_skip(ours.results, theirs.results)
        self._gaps = gaps(ours.results.curve[: self._skip], theirs.results.curve)
        self._largest = float(np.abs(self._gaps).max(initial=0))
        self._found = differences(ours, theirs, names)
        self._controls: list[Array] = []
        self._usual: dict[Key, float] = {}  # the most that a control differs by
        self._has_other_draws = False
        self._agreement = Agreement(names[0], check.case, "agree")

    def nans(self) -> list[Agreement]:
        mine, other = self._ours.results, self._theirs.results
        ours, theirs = _nan(mine), _nan(other)
        if ours and theirs:  # then it is the one that does not recover
            ours, theirs = (
                text if not math.isfinite(results.curve[-1][1]) else None
                for text, results in ((ours, mine), (theirs, other))
            )
        unseen = replace(self._agreement, kind="not comparable", is_unseen=True)
        if ours and theirs:
            return [replace(unseen, reason=f"{ours} in both builds")] if mine.is_loss else []
        if theirs:
            blamed = Agreement(self._names[1], self._check.case, "nan", reason=theirs)
            return [blamed, replace(unseen, reason="the baseline has NaN")]
        return [replace(self._agreement, kind="nan", reason=ours)] if ours else []

    def settled(self, control: Control, mask: Mask) -> Agreement:
        figures = self._check.figures
        if figures and (figures.is_lossy or self._check.kind == "not comparable"):
            # Its values are known to be others. It must still get about as far.
            end = self._found.get(("end",))
            if end and end.size > 2 * _MOST_SLACK:
                return replace(self._agreement, kind="differs", reason=end.describe(mask))
            return self._agreement
        was_controlled = False
        for how in self._plan():
            if not self._disputes():
                break
            if again := control(how):
                was_controlled = True
                self._add_control(how, again)
        if disputes := self._disputes():
            if was_controlled:
                return replace(self._agreement, kind="differs", reason=disputes[0](mask))
            reason = f"{disputes[0](mask)}, and the baseline fails when it is run again"
            return replace(self._agreement, kind="not comparable", reason=reason, is_unseen=True)
        return self._undisputed(mask)

    def _plan(self) -> Iterator[Follow]:
        """The control that is most likely to settle it comes first."""
        mine, other = self._ours.results, self._theirs.results
        is_off = np.abs(self._gaps) > self._tolerance
        if is_off[:1].any() or (mine.steps == other.steps and mine.stream != other.stream):
            yield _RESEEDED
        nudge = NUDGES.get(self._precision, NUDGES["bfloat16"])
        # One of the two flips whatever rounding could, and the larger is for a run of bad luck.
        shares = nudge, -nudge * (FAR_BEYOND if self._precision == "float32" else 1)
        # Equal losses say little of the weights: a bias before a norm has only noise to go by.
        has_equal_weights = not self._check.figures or self._check.figures.identical
        if mine.is_loss and has_equal_weights and not self._slack:  # so must the control have
            nudged = [replace(_REPEAT, output_nudge=share) for share in shares]
        else:
            nudged = [replace(_REPEAT, weight_nudge=share) for share in shares]
        yield from [*nudged, _REPEAT] if self._largest else [_REPEAT, *nudged]

    def _add_control(self, how: Follow, again: Program) -> None:
        curve = gaps(again.results.curve, self._theirs.results.curve)
        found = differences(again, self._theirs, self._names)
        # Other draws excuse nothing where the builds' curves show that they made no difference.
        if how.is_reseeded and len(self._gaps) and self._largest <= self._tolerance:
            return
        self._controls.append(curve)
        moves = np.abs(curve).max(initial=0)
        self._has_other_draws |= how.is_reseeded and (moves > self._tolerance or not len(curve))
        is_free = self._has_other_draws or (how == _REPEAT and not moves)
        for key, each in found.items():
            size = math.inf if is_free and math.isfinite(each.size) else each.size
            self._usual[key] = max(
                self._usual.get(key, 0), each.size if each.kind == "count" else size
            )

    @property
    def _slack(self) -> float:
        """What follows from a training is as free as its loss has shown itself to be."""
        if not self._ours.results.is_loss:
            return 0.0
        if self._has_other_draws or self._skip is not None:
            return _MOST_SLACK
        return min(FAR_BEYOND * self._largest, _MOST_SLACK)

    def _disputes(self) -> list[Callable[[Mask], str]]:
        found = [each.describe for key, each in self._found.items() if self._is_beyond(key, each)]
        tolerance = _MOST_SLACK if self._has_other_draws else self._tolerance
        if (point := first_parting(self._gaps, self._controls, tolerance)) is not None:
            found.insert(0, lambda _: self._curve_at(point))
        return found

    def _is_beyond(self, key: Key, found: Difference) -> bool:
        usual, has_parted = self._usual.get(key, 0), self._slack > self._tolerance
        if found.kind == "note":
            return False
        if found.kind == "end":  # as by early stopping, or by the clock
            return not usual and found.size > 2 * _MOST_SLACK * has_parted
        if found.kind == "count":
            is_luck = has_parted or self._has_other_draws or key == ("generated",)
            return found.size > usual * (_COUNT_FACTOR if is_luck else 1)
        tolerance = self._tolerance if found.kind == "float" else TOLERANCES["float32"]
        return found.size - found.rounding > max(tolerance, self._slack, FAR_BEYOND * usual)

    def _curve_at(self, point: int) -> str:
        (step, ours), (_, theirs) = (x.results.curve[point] for x in (self._ours, self._theirs))
        what = "the loss" if self._ours.results.is_loss else "the norm of the output"
        what += _on_rank(self._ours.results, point)
        build, baseline = self._names
        return f"{what} at step {step:,} is {ours:.5g} in {build} and {theirs:.5g} in {baseline}"

    def _undisputed(self, mask: Mask) -> Agreement:
        mine, other = self._ours.results, self._theirs.results
        notes = [each.describe(mask) for each in self._found.values() if each.kind == "note"]
        notes = [*dict.fromkeys(notes)][:_MOST_NOTES] + [
            f"{text} is not compared" for text in mine.left_out
        ]
        if self._has_other_draws:
            reason = (
                "the builds draw other random numbers, as for dropout, so after the first steps "
                "only errors, NaN and gross differences were looked for"
            )
            return replace(
                self._agreement, kind="not comparable", reason=reason, notes=tuple(notes)
            )
        if self._largest > self._tolerance:
            step = mine.curve[int((np.abs(self._gaps) > self._tolerance).argmax())][0]
            notes.append(
                f"their {'losses' if mine.is_loss else 'outputs'} part from step {step:,} on, as "
                "those of the baseline do when it is nudged"
            )
        steps, error = min(mine.steps, other.steps), self._largest
        if self._skip is not None:
            steps, error = mine.curve[self._skip - 1][0], max(error, self._tolerance)
            notes.append(
                f"GradScaler skips an update in only one build at step {steps:,}, so after that "
                "only errors, NaN and gross differences were looked for"
            )
        return replace(self._agreement, error=error, steps=steps, notes=tuple(notes))
