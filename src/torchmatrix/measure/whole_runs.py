"""Each build's run of a whole program against the baseline's. Controls are run where they differ.

Nothing here decides what a difference means. method/judge.py does, from the distances.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from torchmatrix.analysis.outputs import programs as of_programs
from torchmatrix.analysis.outputs.inquiry import Inquiry
from torchmatrix.analysis.outputs.programs import CURVE, END, Program, ProgramComparer
from torchmatrix.analysis.outputs.values import TOLERANCES
from torchmatrix.measure.controls import (
    NUDGES,
    OTHER_SEEDS,
    REPEAT,
    Rules,
    common_draws,
    have_other_seeds,
)
from torchmatrix.measure.launches import Launches
from torchmatrix.measure.messages import new_warnings
from torchmatrix.measure.worker import close_cases
from torchmatrix.method.agreements import with_verdict
from torchmatrix.method.judge import NUMBER_FACTOR
from torchmatrix.model.protocol import Alteration, Failure
from torchmatrix.model.results import ControlKind
from torchmatrix.model.run import Agreement, Parting, Stage
from torchmatrix.system import console
from torchmatrix.system.secrets import scrubbed

LEAST_SECONDS = 30.0  # A shortened run or a control has at least these, after its first step.
SLOWER = 4  # A control or another build may take this multiple of the baseline's time.
_FIRST_STEPS = 2
_TOGETHER = 0.01  # Losses within this share of the tolerance show that rounding has not grown.
_LOSSY_END = 0.5  # A build of another precision may end after this share fewer steps.


class WholeRuns:
    """This compares the builds in one stage of one case. They share the baseline's controls."""

    def __init__(
        self,
        launches: Launches,
        stage: Stage,
        alteration: Alteration,
        limits: tuple[float, float],
        rules: Rules,
    ) -> None:
        """Set up a stage whose launches all have this alteration and these limits.

        The limits are in steps and in seconds.
        """
        self.launches, self.stage, self.rules = launches, stage, rules
        self.comparison = ProgramComparer(launches.contents)
        self.failure: Failure | None = None  # This is that of the latest control which has failed.
        self.alteration, self.limits = alteration, limits
        self._launched: dict[str, Program | None] = {}

    def agreements(
        self, programs: Mapping[str, Program], baseline: str, first_steps: Mapping[str, Agreement]
    ) -> list[Agreement]:
        """Compare each build's run with the baseline's, and return the agreements.

        The baseline has an agreement of its own only if something is held against it.
        """
        case, theirs, found = self.launches.case, programs[baseline], {}
        if (
            len(programs) == 1
            and theirs.results.is_loss
            and (nan := of_programs.first_nan(theirs.results))
        ):
            found[baseline] = Agreement(baseline, case.name, "nan", reason=nan)
        for build, ours in programs.items() if baseline not in first_steps else ():
            check = first_steps.get(build) or Agreement(build, case.name, "agree")
            # A function has no results beyond those that its first steps have shown to be wrong.
            if build != baseline and (case.workload.kind.is_script or not check.disqualifies):
                pair = _Pair(self, (build, baseline), ours, theirs, check)
                found |= {each.build: each for each in pair.nans() or [pair.settled()]}
        return [
            replace(
                each,
                stage=self.stage,
                steps=each.steps if self.stage == "full run" else 0,
                reason=self.with_stage(each.reason) if not each.results else each.reason,
                new_warnings=new_warnings(
                    programs[build].results.warnings, theirs.results.warnings
                ),
            )
            for build, each in found.items()
        ]

    def with_alteration(self, alteration: Alteration) -> "WholeRuns":
        """Return a stage like this one, with controls of its own."""
        return WholeRuns(self.launches, self.stage, alteration, self.limits, self.rules)

    def again(self, build: str, how: Alteration) -> Program | None:
        """Return a control run of the build with this alteration, or None if that run fails."""
        how = replace(
            how,
            shortening=self.alteration.shortening,
            old_files=self.alteration.old_files,
            has_common_draws=how.has_common_draws or self.alteration.has_common_draws,
        )
        if (key := repr((build, how))) not in self._launched:
            console.say(f"Running {build} again, {_in_words(how, self.alteration)}.")
            self._launched[key] = self._attempt(build, how)
        return self._launched[key]

    def with_stage(self, text: str) -> str:
        """Add the stage's name to a text about a shortened run.

        The figures of such a run are not those that the user knows.
        """
        return f"{text}, in the {self.stage}" if text and self.stage == "shortened run" else text

    def _attempt(self, build: str, how: Alteration) -> Program | None:
        for alteration in (how, replace(how, is_disturbed=False)):  # A timeout may come too soon.
            try:
                return self.launches.run(build, alteration, *self.limits)
            except Failure as failure:
                self.failure = failure
                close_cases([self.launches.worker(build)])
                if failure.blames_isolation or failure.kind in ("skipped", "timeout"):
                    break
        return None


def _in_words(how: Alteration, usual: Alteration) -> str:
    if how.other_seeds:
        return "with other seeds, to see how far its results spread"
    if how.weight_nudge or how.output_nudge:
        return "with slightly changed weights, to measure how far rounding moves its results"
    if how.has_common_draws and not usual.has_common_draws:
        return "with random numbers that are the same in both builds"
    return "with a fast clock, to see which of its results are times"


class _Pair:
    def __init__(
        self,
        runs: WholeRuns,
        names: tuple[str, str],
        ours: Program,
        theirs: Program,
        check: Agreement,
    ) -> None:
        self._runs, self._ours, self._theirs, self._check = runs, ours, theirs, check
        self._build, self._baseline = names
        self._sides = runs.rules.sides(*names)
        self._precision = check.figures.precision if check.figures else "float32"
        self._tolerance = TOLERANCES[self._precision]
        self._errors = of_programs.curve_errors(ours.results, theirs.results)
        # This is the curves' worst error, or that with common random numbers if it is smaller.
        self._gap = float(self._errors.max(initial=0))
        self._agreement = Agreement(self._build, check.case, "agree")
        self._parting: Parting | None = None

    def nans(self) -> list[Agreement]:
        mine, other = self._ours.results, self._theirs.results
        ours, theirs = of_programs.first_nan(mine), of_programs.first_nan(other)
        if ours and theirs:  # Then the fault lies with the one that does not recover.
            ours, theirs = (
                text if not math.isfinite(results.curve[-1][1]) else None
                for text, results in ((ours, mine), (theirs, other))
            )
        unseen = replace(self._agreement, kind="not comparable", is_unseen=True)
        if ours and theirs:
            return [replace(unseen, reason=f"{ours} in both builds")] if mine.is_loss else []
        if theirs:
            blamed = Agreement(self._baseline, self._check.case, "nan", reason=theirs)
            return [blamed, replace(unseen, reason="the baseline has NaN")]
        return [replace(self._agreement, kind="nan", reason=ours)] if ours else []

    def settled(self) -> Agreement:
        runs, mine, other = self._runs, self._ours.results, self._theirs.results
        found = runs.comparison.differences(self._ours, self._theirs, self._sides)
        is_whole = (self._ours.has_ended and self._theirs.has_ended) or mine.steps == other.steps
        sources = of_programs.sources_of(self._theirs, with_files=is_whole)
        if self._check.figures and self._check.figures.is_lossy:
            # The user has asked for other values. The program must still get about as far.
            found = {k: x for k, x in found.items() if k == END and x.distance.count > _LOSSY_END}
            sources = []
        self._inquiry = inquiry = Inquiry(found, self._tolerance, runs.rules.accepted, scrubbed)
        self._run_controls()
        if not inquiry.has_controls and runs.failure:
            cause = f": {runs.failure.reason}" if runs.failure.blames_isolation else ""
            inquiry.give_up(inquiry.changed(), f"the baseline fails when it is run again{cause}")
        results = [replace(x, text=runs.with_stage(x.text)) for x in inquiry.results(sources)]
        curve = inquiry.result(CURVE)
        agreement = replace(
            self._agreement,
            results=tuple(results),
            error=self._error(curve.common if curve else None) if sources or not found else None,
            steps=min(mine.steps, other.steps),
            notes=tuple(self._notes()),
            parting=self._parting if inquiry.changed() else None,
        )
        return with_verdict(agreement, runs.rules.accepted)

    def _error(self, common: object) -> float | None:
        """Return the worst error of the curve, unless other random numbers have made it."""
        return None if common and self._may_draw_differently else float(self._errors.max(initial=0))

    @property
    def _may_draw_differently(self) -> bool:
        mine, other = self._ours.results, self._theirs.results
        if len(self._errors) and self._errors.max() <= self._tolerance:
            return False
        return mine.stream != other.stream or have_other_seeds(mine.seeds, other.seeds)

    @property
    def _have_kept_together(self) -> bool:
        return bool(len(self._errors) and self._gap < _TOGETHER * self._tolerance)

    def _likeliest_first(self) -> Iterator[Callable[[], None]]:
        """Yield the controls to run, the likeliest to explain the difference first.

        Each is yielded only once those before it have been run, because they decide which is next.
        """
        is_loss = self._ours.results.is_loss
        if self._may_draw_differently:
            yield self._compare_common
        nudge = NUDGES.get(self._precision, NUDGES["bfloat16"])
        # One of the two flips whatever rounding could, and the larger is for a run of bad luck.
        shares = nudge, -nudge * (NUMBER_FACTOR if self._precision == "float32" else 1)
        of_weights = [replace(REPEAT, weight_nudge=share) for share in shares]
        of_outputs = [replace(REPEAT, output_nudge=share) for share in shares]
        # Equal losses say little of the weights: a bias before a norm has only noise to go by.
        has_equal_weights = not self._check.figures or self._check.figures.identical
        nudged = of_outputs if is_loss and has_equal_weights and not self._gap else of_weights
        steps = [partial(self._control, "nudged", how) for how in nudged]
        steps.insert(
            1 if self._gap > self._tolerance else 0, partial(self._control, "repeat", REPEAT)
        )
        yield from steps
        if not self._may_draw_differently:
            yield self._compare_common
        if self._inquiry.has_noise:  # With two unlucky nudges, one value could lie beyond both.
            for factor in (-1 / 2, 1 / 3):
                yield partial(
                    self._control, "nudged", replace(REPEAT, weight_nudge=factor * shares[1])
                )
        if is_loss and self._have_kept_together and nudged is of_weights:
            # Rounding may still have flipped a predicted label.
            yield from (partial(self._control, "nudged", how) for how in of_outputs)

    def _run_controls(self) -> None:
        inquiry = self._inquiry
        for step in self._likeliest_first():
            if not inquiry.is_open:
                break
            step()
        for alteration in OTHER_SEEDS:
            if inquiry.wants_seeds:
                self._control("other seeds", alteration)

    def _control(self, kind: ControlKind, how: Alteration) -> None:
        how = replace(how, seeds=self._theirs.results.seeds)  # The clock may have chosen them.
        if not (again := self._runs.again(self._baseline, how)):
            return
        found = self._runs.comparison.differences(again, self._theirs, self._sides)
        moved = (each for each in found.values() if each.is_tensor and not each.bookkeeping)
        is_steady = not how.other_seeds and not any(
            each.distance.error > self._tolerance for each in moved
        )
        # A control that has gone its own way says nothing about two builds that have kept together.
        if (
            self._have_kept_together
            and CURVE in found
            and found[CURVE].distance.error > self._tolerance
        ):
            kind = "other seeds"
        self._inquiry.add_control(kind, found, is_steady=is_steady)

    def _compare_common(self) -> None:
        seeds = self._theirs.results.seeds
        how = common_draws(seeds, seeds)
        theirs = self._runs.again(self._baseline, how)
        ours = theirs and self._runs.again(
            self._build, common_draws(self._ours.results.seeds, seeds)
        )
        if not (ours and theirs):
            return
        mine, other = ours.results, theirs.results
        self._parting = of_programs.parting_of(mine, other, self._tolerance)
        found = self._runs.comparison.differences(ours, theirs, self._sides)
        drew_alike = not self._have_other_draws(ours, theirs)
        if drew_alike:
            self._gap = min(self._gap, float(of_programs.curve_errors(mine, other).max(initial=0)))
        self._control("other seeds", how)
        self._inquiry.add_common(found, drew_alike=drew_alike)
        if drew_alike and self._may_draw_differently and self._errors[:1].any():
            self._inquiry.quote_from(found)

    def _have_other_draws(self, ours: Program, theirs: Program) -> bool:
        """Return whether random numbers that we could not make common have parted the two."""
        mine, other = ours.results, theirs.results
        if of_programs.first_lone_skip(mine, other) is not None:
            return True  # One has left a batch out, which moves it as another seed would.
        if mine.stream == other.stream or of_programs.have_other_modes(mine, other):
            return False
        if not (mine.calls or mine.curve):  # We see nothing of its steps.
            return True
        # Draws that move a model's outputs, as those of its weights or its dropout, do so at once.
        if self._parting and self._parting.cause == "outputs":
            return self._parting.step <= _FIRST_STEPS
        if not (self._parting and self._parting.cause == "inputs"):
            return False
        # Inputs that another seed leaves as they are do not come from random numbers.
        how = replace(OTHER_SEEDS[0], seeds=self._theirs.results.seeds)
        reseeded = self._runs.again(self._baseline, how)
        step = self._parting.step
        return not (reseeded and of_programs.have_same_inputs(reseeded.results, other, step))

    def _notes(self) -> Iterator[str]:
        mine, curve = self._ours.results, self._inquiry.result(CURVE)
        if (skip := of_programs.first_lone_skip(mine, self._theirs.results)) is not None:
            yield (
                "GradScaler skips an update in only one build at step "
                f"{mine.curve[skip - 1][0]:,}, so the losses are compared up to there"
            )
        if not (curve and curve.state == "varies"):
            return
        what = "losses" if mine.is_loss else "outputs"
        if not curve.drew_alike:
            yield (
                "the builds draw other random numbers, which could not be made common, so their "
                "results were held against the spread of several seeds"
            )
        elif curve.common and curve.common.error <= self._tolerance:
            yield (
                "the builds draw other random numbers from one seed, and their "
                f"{what} agree when both are given the same ones"
            )
        else:
            step = mine.curve[int((self._errors > self._tolerance).argmax())][0]
            yield (
                f"their {what} part from step {step:,} on, as those of the baseline do when it "
                "is nudged"
            )
