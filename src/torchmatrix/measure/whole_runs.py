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

LEAST_SECONDS = 30.0  # A shortened run or a control gets at least this long after its first step.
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
        # This is the failure of the latest control that has failed.
        self.failure: Failure | None = None
        self.alteration, self.limits = alteration, limits
        self._launched: dict[str, Program | None] = {}

    def agreements(
        self, programs: Mapping[str, Program], baseline: str, first_steps: Mapping[str, Agreement]
    ) -> list[Agreement]:
        """Compare each build's run with the baseline's, and return the agreements.

        The baseline has an agreement of its own only if something is held against it.
        """
        case, theirs, by_build = self.launches.case, programs[baseline], {}
        if (
            len(programs) == 1
            and theirs.results.is_loss
            and (nan := of_programs.first_nan(theirs.results))
        ):
            by_build[baseline] = Agreement(baseline, case.name, "nan", reason=nan)
        for build, ours in programs.items() if baseline not in first_steps else ():
            check = first_steps.get(build) or Agreement(build, case.name, "agree")
            # Skip a function whose first steps are already wrong, since it has no further results.
            if build != baseline and (case.workload.kind.is_script or not check.disqualifies):
                pair = _Pair(self, (build, baseline), ours, theirs, check)
                by_build |= {
                    agreement.build: agreement for agreement in pair.nans() or [pair.settled()]
                }
        return [
            replace(
                agreement,
                stage=self.stage,
                steps=agreement.steps if self.stage == "full run" else 0,
                reason=self.with_stage(agreement.reason)
                if not agreement.results
                else agreement.reason,
                new_warnings=new_warnings(
                    programs[build].results.warnings, theirs.results.warnings
                ),
            )
            for build, agreement in by_build.items()
        ]

    def with_alteration(self, alteration: Alteration) -> "WholeRuns":
        """Return a stage like this one, with controls of its own."""
        return WholeRuns(self.launches, self.stage, alteration, self.limits, self.rules)

    def again(self, build: str, alteration: Alteration) -> Program | None:
        """Return a control run of the build with this alteration, or None if that run fails."""
        alteration = replace(
            alteration,
            shortening=self.alteration.shortening,
            old_files=self.alteration.old_files,
            has_common_draws=alteration.has_common_draws or self.alteration.has_common_draws,
        )
        if (key := repr((build, alteration))) not in self._launched:
            console.say(f"Running {build} again, {_in_words(alteration, self.alteration)}.")
            self._launched[key] = self._attempt(build, alteration)
        return self._launched[key]

    def with_stage(self, text: str) -> str:
        """Add the stage's name to a text about a shortened run.

        The figures of such a run are not those that the user knows.
        """
        return f"{text}, in the {self.stage}" if text and self.stage == "shortened run" else text

    def _attempt(self, build: str, alteration: Alteration) -> Program | None:
        # The fast clock may make one of the program's own timeouts fire, so try without it too.
        for attempted in (alteration, replace(alteration, is_disturbed=False)):
            try:
                return self.launches.run(build, attempted, *self.limits)
            except Failure as failure:
                self.failure = failure
                close_cases([self.launches.worker(build)])
                if failure.blames_isolation or failure.kind in ("skipped", "timeout"):
                    break
        return None


def _in_words(alteration: Alteration, usual: Alteration) -> str:
    if alteration.other_seeds:
        return "with other seeds, to see how far its results spread"
    if alteration.weight_nudge or alteration.output_nudge:
        return "with slightly changed weights, to measure how far rounding moves its results"
    if alteration.has_common_draws and not usual.has_common_draws:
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
        our_results, their_results = self._ours.results, self._theirs.results
        ours, theirs = of_programs.first_nan(our_results), of_programs.first_nan(their_results)
        if ours and theirs:  # If both have NaN, the fault lies with the one that does not recover.
            ours, theirs = (
                text if not math.isfinite(results.curve[-1][1]) else None
                for text, results in ((ours, our_results), (theirs, their_results))
            )
        unseen = replace(self._agreement, kind="not comparable", is_unseen=True)
        if ours and theirs:
            return [replace(unseen, reason=f"{ours} in both builds")] if our_results.is_loss else []
        if theirs:
            blamed = Agreement(self._baseline, self._check.case, "nan", reason=theirs)
            return [blamed, replace(unseen, reason="the baseline has NaN")]
        return [replace(self._agreement, kind="nan", reason=ours)] if ours else []

    def settled(self) -> Agreement:
        runs, our_results, their_results = self._runs, self._ours.results, self._theirs.results
        differences = runs.comparison.differences(self._ours, self._theirs, self._sides)
        is_whole = (
            self._ours.has_ended and self._theirs.has_ended
        ) or our_results.steps == their_results.steps
        sources = of_programs.sources_of(self._theirs, with_files=is_whole)
        if self._check.figures and self._check.figures.is_lossy:
            # The user has asked for other values. The program must still get about as far.
            differences = {
                key: difference
                for key, difference in differences.items()
                if key == END and difference.distance.count > _LOSSY_END
            }
            sources = []
        self._inquiry = inquiry = Inquiry(
            differences, self._tolerance, runs.rules.accepted, scrubbed
        )
        self._run_controls()
        if not inquiry.has_controls and runs.failure:
            cause = f": {runs.failure.reason}" if runs.failure.blames_isolation else ""
            inquiry.give_up(inquiry.changed(), f"the baseline fails when it is run again{cause}")
        results = [
            replace(result, text=runs.with_stage(result.text))
            for result in inquiry.results(sources)
        ]
        curve = inquiry.result(CURVE)
        agreement = replace(
            self._agreement,
            results=tuple(results),
            error=self._error(curve.common if curve else None)
            if sources or not differences
            else None,
            steps=min(our_results.steps, their_results.steps),
            notes=tuple(self._notes()),
            parting=self._parting if inquiry.changed() else None,
        )
        return with_verdict(agreement, runs.rules.accepted)

    def _error(self, common: object) -> float | None:
        """Return the worst error of the curve, unless other random numbers have made it."""
        return None if common and self._may_draw_differently else float(self._errors.max(initial=0))

    @property
    def _may_draw_differently(self) -> bool:
        ours, theirs = self._ours.results, self._theirs.results
        if len(self._errors) and self._errors.max() <= self._tolerance:
            return False
        return ours.stream != theirs.stream or have_other_seeds(ours.seeds, theirs.seeds)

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
        # One of the two directions flips whatever rounding could. The larger nudge allows for bad
        # luck.
        shares = nudge, -nudge * (NUMBER_FACTOR if self._precision == "float32" else 1)
        of_weights = [replace(REPEAT, weight_nudge=share) for share in shares]
        of_outputs = [replace(REPEAT, output_nudge=share) for share in shares]
        # Equal losses do not imply equal weights: a bias before a norm gets only noise as its
        # gradient.
        has_equal_weights = not self._check.figures or self._check.figures.identical
        nudged = of_outputs if is_loss and has_equal_weights and not self._gap else of_weights
        steps = [partial(self._control, "nudged", alteration) for alteration in nudged]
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
            yield from (partial(self._control, "nudged", alteration) for alteration in of_outputs)

    def _run_controls(self) -> None:
        inquiry = self._inquiry
        for step in self._likeliest_first():
            if not inquiry.is_open:
                break
            step()
        for alteration in OTHER_SEEDS:
            if inquiry.wants_seeds:
                self._control("other seeds", alteration)

    def _control(self, kind: ControlKind, alteration: Alteration) -> None:
        # Reuse the baseline's seeds, since the program may have taken them from the clock.
        alteration = replace(alteration, seeds=self._theirs.results.seeds)
        if not (again := self._runs.again(self._baseline, alteration)):
            return
        differences = self._runs.comparison.differences(again, self._theirs, self._sides)
        moved = (
            difference
            for difference in differences.values()
            if difference.is_tensor and not difference.bookkeeping
        )
        is_steady = not alteration.other_seeds and not any(
            difference.distance.error > self._tolerance for difference in moved
        )
        # A control that has diverged says nothing about the noise between two builds that have not.
        if (
            self._have_kept_together
            and CURVE in differences
            and differences[CURVE].distance.error > self._tolerance
        ):
            kind = "other seeds"
        self._inquiry.add_control(kind, differences, is_steady=is_steady)

    def _compare_common(self) -> None:
        seeds = self._theirs.results.seeds
        alteration = common_draws(seeds, seeds)
        theirs = self._runs.again(self._baseline, alteration)
        ours = theirs and self._runs.again(
            self._build, common_draws(self._ours.results.seeds, seeds)
        )
        if not (ours and theirs):
            return
        our_results, their_results = ours.results, theirs.results
        self._parting = of_programs.parting_of(our_results, their_results, self._tolerance)
        differences = self._runs.comparison.differences(ours, theirs, self._sides)
        drew_alike = not self._have_other_draws(ours, theirs)
        if drew_alike:
            self._gap = min(
                self._gap,
                float(of_programs.curve_errors(our_results, their_results).max(initial=0)),
            )
        self._control("other seeds", alteration)
        self._inquiry.add_common(differences, drew_alike=drew_alike)
        if drew_alike and self._may_draw_differently and self._errors[:1].any():
            self._inquiry.quote_from(differences)

    def _have_other_draws(self, ours: Program, theirs: Program) -> bool:
        """Return whether random numbers that we could not make common have parted the two."""
        our_results, their_results = ours.results, theirs.results
        if of_programs.first_lone_skip(our_results, their_results) is not None:
            return True  # One has left a batch out, which moves it as another seed would.
        if our_results.stream == their_results.stream or of_programs.have_other_modes(
            our_results, their_results
        ):
            return False
        if not (our_results.calls or our_results.curve):  # We see nothing of its steps.
            return True
        # Draws that move a model's outputs, as those of its weights or its dropout, do so at once.
        if self._parting and self._parting.cause == "outputs":
            return self._parting.step <= _FIRST_STEPS
        if not (self._parting and self._parting.cause == "inputs"):
            return False
        # Inputs that another seed leaves as they are do not come from random numbers.
        alteration = replace(OTHER_SEEDS[0], seeds=self._theirs.results.seeds)
        reseeded = self._runs.again(self._baseline, alteration)
        step = self._parting.step
        return not (
            reseeded and of_programs.have_same_inputs(reseeded.results, their_results, step)
        )

    def _notes(self) -> Iterator[str]:
        ours, curve = self._ours.results, self._inquiry.result(CURVE)
        if (skip := of_programs.first_lone_skip(ours, self._theirs.results)) is not None:
            yield (
                "GradScaler skips an update in only one build at step "
                f"{ours.curve[skip - 1][0]:,}, so the losses are compared up to there"
            )
        if not (curve and curve.state == "varies"):
            return
        what = "losses" if ours.is_loss else "outputs"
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
            step = ours.curve[int((self._errors > self._tolerance).argmax())][0]
            yield (
                f"their {what} part from step {step:,} on, as those of the baseline do when it "
                "is nudged"
            )
