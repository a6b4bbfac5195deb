"""Each build's first steps against the baseline's. Controls are run only where they differ."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torchmatrix.analysis.outputs import wording
from torchmatrix.analysis.outputs.checked_runs import (
    CheckedRun,
    Key,
    deviations,
    draw_alike,
    is_disputed,
    key_of,
)
from torchmatrix.analysis.outputs.first_steps import Pair, figures_of, group_of, notes_of
from torchmatrix.analysis.outputs.inquiry import Inquiry
from torchmatrix.analysis.outputs.values import TEXTS, Deviation, Read
from torchmatrix.measure.controls import NUDGES, OTHER_SEEDS, REPEAT, common_draws
from torchmatrix.method.agreements import with_verdict
from torchmatrix.method.judge import is_within
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Alteration
from torchmatrix.model.results import ControlKind, Distance, Result
from torchmatrix.model.run import Agreement
from torchmatrix.system.secrets import scrubbed

_FAR_WORSE = 10


@dataclass(frozen=True)
class Rerun:
    """A rerun says how to run a build once more. With no field set, it runs just as before."""

    alteration: Alteration = Alteration()  # noqa: RUF009
    nudge: float = 0.0
    watches_tf32: bool = False
    in_float64: bool = False


# It runs a build once more, and fetches the values of the given keys.
RunAgain = Callable[[str, Rerun, Collection[Key]], CheckedRun | None]


def agreements(
    case: Case,
    runs: Mapping[str, CheckedRun],
    baseline: str,
    rerun: RunAgain,
    read: Read,
    accepted: Sequence[str] = (),
) -> list[Agreement]:
    """Compare each build's first steps with the baseline's, and return the agreements.

    The baseline has an agreement of its own only if something is held against it.
    """
    if baseline not in runs or len(runs) == 1:
        return list(_without_a_pair(case.name, runs, baseline))
    runs, is_script = _with_tf32_where_it_ran(runs, rerun), case.workload.kind.is_script
    pairs = [
        Pair((build, baseline), run, runs[baseline], read, is_script=is_script)
        for build, run in runs.items()
        if build != baseline
    ]
    disputed = {key_of(dispute) for pair in pairs for dispute in pair.disputes}
    reruns: dict[str, CheckedRun | None] = {}

    def retake(build: str, variant: Rerun) -> CheckedRun | None:
        if (key := repr((build, variant))) not in reruns:
            again, unused = rerun(build, variant, disputed), {"tf32"} - runs[build].precisions
            reruns[key] = again and replace(again, precisions=again.precisions - unused)
        return reruns[key]

    settled = (
        agreement
        for pair in pairs
        for agreement in _Settling(case.name, pair, retake, read, accepted).run()
    )
    return list({agreement.build: agreement for agreement in settled}.values())


def _with_tf32_where_it_ran(
    runs: Mapping[str, CheckedRun], rerun: RunAgain
) -> Mapping[str, CheckedRun]:
    """Return the runs, with TF32 dropped from the precisions of those that did not use it.

    torch allows TF32 in cuDNN by default, which says nothing about a model with no convolution.
    """

    ran: dict[object, bool] = {}  # Builds with the same results share the answer.

    def checked(build: str, run: CheckedRun) -> CheckedRun:
        if "tf32" not in run.precisions:
            return run
        results = tuple(leaf.pieces for leaf in run.leaves.values())
        if results not in ran:
            again = rerun(build, Rerun(watches_tf32=True), ())
            ran[results] = again is None or any(step.ran_tf32 for step in again.steps)
        return run if ran[results] else replace(run, precisions=run.precisions - {"tf32"})

    return {build: checked(build, run) for build, run in runs.items()}


def _without_a_pair(
    case: str, runs: Mapping[str, CheckedRun], baseline: str
) -> Iterator[Agreement]:
    for build, run in runs.items():
        if leaf := next((leaf for leaf in run.leaves.values() if leaf.nans), None):
            reason = f"{wording.subject(Deviation(leaf, None))} is NaN in {leaf.nans:,} values"
            yield Agreement(build, case, "nan", reason=reason)
        elif build != baseline:
            reason = "no outputs to compare with"
            yield Agreement(build, case, "not comparable", reason=reason, is_unseen=True)


class _Settling:
    """This runs the controls that one pair needs, then says which side is at fault, if any is."""

    def __init__(
        self,
        case: str,
        pair: Pair,
        retake: Callable[[str, Rerun], CheckedRun | None],
        read: Read,
        accepted: Sequence[str],
    ) -> None:
        self._case, self._pair, self._retake, self._read = case, pair, retake, read
        self._accepted = accepted
        self._build, self._baseline = pair.names
        self._inquiry = Inquiry(pair.differences(), 0.0, accepted, scrubbed)

    def run(self) -> list[Agreement]:
        pair = self._pair
        if nans := self._nans():
            return nans
        if not pair.ours.unread and all(
            deviation.leaf.dtype == "None" and deviation.is_identical for deviation in pair.found
        ):
            reason = "the step returns no tensor"
            return [Agreement(self._build, self._case, "not comparable", reason=reason)]
        if pair.ours.precision != pair.theirs.precision and not pair.is_lossy:
            text = (
                f"the model runs in {pair.ours.precision} in {self._build}, and in "
                f"{pair.theirs.precision} in {self._baseline}"
            )
            broken = Distance(is_broken=True)
            return [self._agreement([Result("precision", "precision", text, broken)])]
        self._run_controls()
        changed = set(self._inquiry.changed())
        disputes = [dispute for dispute in pair.disputes if group_of(dispute) in changed]
        off = self._off_the_reference(disputes) if disputes and not pair.is_lossy else None
        if off is None:
            return [self._agreement(self._results())]
        if self._build in off:
            ours = self._agreement(self._results(), off[self._build])
            return [replace(ours, kind="wrong") if ours.disqualifies else ours]
        self._inquiry.withdraw(changed)
        ours = self._agreement(self._results())
        if self._baseline not in off:
            return [replace(ours, notes=(*ours.notes, "neither is further from float64"))]
        reason = wording.summary(off[self._baseline], (self._baseline, "float64"))
        return [ours, Agreement(self._baseline, self._case, "wrong", reason=reason)]

    def _run_controls(self) -> None:
        """Run the controls, starting with the one that is most likely to settle the difference."""
        pair, inquiry = self._pair, self._inquiry
        steps: list[Callable[[], None]] = [lambda: self._control("repeat", Rerun(REPEAT))]
        if not pair.is_lossy:  # One of the two nudges flips any ReLU that rounding could.
            nudge = max(NUDGES.get(name, 0) for name in pair.ours.precisions or ["float32"])
            steps.append(lambda: self._control("nudged", Rerun(REPEAT, nudge)))
            steps.append(lambda: self._control("nudged", Rerun(REPEAT, -nudge)))
        steps.insert(len(steps) if draw_alike(pair.ours, pair.theirs) else 0, self._compare_common)
        for step in (*steps, self._repeat_our_side):
            if inquiry.is_open:
                step()
        for alteration in OTHER_SEEDS:
            if inquiry.wants_seeds:
                self._control("other seeds", Rerun(alteration))

    def _control(self, kind: ControlKind, variant: Rerun) -> None:
        # Reuse the baseline's seeds, since the program may have taken them from the clock.
        pair, seeds = self._pair, self._pair.theirs.steps[-1].seeds
        variant = replace(variant, alteration=replace(variant.alteration, seeds=seeds))
        if not (again := self._retake(self._baseline, variant)):
            return
        differences = pair.between(again, pair.theirs, all_gaps=True)
        if kind == "nudged":  # Rounding cannot explain a different shape or an infinity.
            differences = {
                key: difference
                for key, difference in differences.items()
                if not (difference.distance.is_broken or key in pair.strays)
            }
        has_same_draws = again.steps[-1].stream == pair.theirs.steps[-1].stream
        is_steady = has_same_draws and not any(
            difference.is_tensor for difference in differences.values()
        )
        self._inquiry.add_control(kind, differences, is_steady=is_steady)

    def _compare_common(self) -> None:
        pair, seeds = self._pair, self._pair.theirs.steps[-1].seeds
        variant = Rerun(common_draws(seeds, seeds))
        theirs = self._retake(self._baseline, variant)
        ours = self._retake(self._build, Rerun(common_draws(pair.ours.steps[-1].seeds, seeds)))
        if ours and theirs:
            differences = pair.between(ours, theirs, all_gaps=False)
            self._inquiry.add_common(differences, drew_alike=draw_alike(ours, theirs))
            self._control("other seeds", variant)

    def _repeat_our_side(self) -> None:
        """Rerun the compared build, to see whether its own results change from run to run.

        Threads and GPUs add numbers up in a different order each time, and it may be that only one
        of the two builds uses them.
        """
        pair = self._pair
        variant = Rerun(Alteration(seeds=pair.ours.steps[-1].seeds))
        if not (again := self._retake(self._build, variant)):
            return
        differences = pair.between(again, pair.ours, all_gaps=True)
        # Training amplifies this noise as it would a nudge, but not in its first forward pass.
        if pair.ours.is_training:
            later = {
                key: difference
                for key, difference in differences.items()
                if key[:2] != (False, "output")
            }
            self._inquiry.add_control("nudged", later)
        results = {
            key: self._inquiry.result(key) for key in self._inquiry.changed() if key in differences
        }
        self._inquiry.give_up(
            (
                key
                for key, result in results.items()
                if result
                and result.difference
                and is_within(result.difference, [differences[key].distance], 0)
            ),
            f"it changes from run to run in {self._build}",
        )

    def _nans(self) -> list[Agreement]:
        """Return the agreements that blame one side for NaN, or [] if neither is to blame.

        A build is blamed only if it has NaN where the other has a number, and never the reverse.
        """
        pair = self._pair
        in_ours = [deviation for deviation in pair.found if deviation.our_nans]
        in_theirs = [deviation for deviation in pair.found if deviation.their_nans]
        if bool(in_ours) == bool(in_theirs):
            return []
        reason = wording.summary(in_ours or in_theirs, pair.names)
        agreement = replace(self._agreement([]), error=None)
        if in_ours:
            return [replace(agreement, kind="nan", reason=reason)]
        return [
            Agreement(self._baseline, self._case, "nan", reason=reason),
            replace(
                agreement, kind="not comparable", reason="the baseline has NaN", is_unseen=True
            ),
        ]

    def _off_the_reference(self, disputes: list[Deviation]) -> dict[str, list[Deviation]] | None:
        """Return the build that is off the float64 reference, if one is, with its deviations.

        Return None if there is no sound reference.
        """
        pair = self._pair
        if any(dispute.worst is None or dispute.leaf.dtype in TEXTS for dispute in disputes):
            return None
        float64_runs = (self._retake(name, Rerun(in_float64=True)) for name in pair.names)
        if not (references := [run for run in float64_runs if run]):
            return None

        def off_in(run: CheckedRun) -> list[Deviation]:
            from_reference = deviations(run, references[-1], self._read, map(key_of, disputes))
            return [deviation for deviation in from_reference if is_disputed(deviation)]

        if off_in(replace(references[0], precisions=frozenset({"float64", "float32"}))):
            return None
        sides = zip(pair.names, (pair.ours, pair.theirs), strict=True)
        off = {name: disputed for name, run in sides if (disputed := off_in(run))}
        if len(off) < 2:
            return off
        far = {
            name: math.hypot(*(deviation.distance for deviation in side_deviations))
            for name, side_deviations in off.items()
        }
        nearer, further = sorted(far, key=far.__getitem__)
        return {further: off[further]} if far[further] > _FAR_WORSE * far[nearer] else {}

    def _results(self) -> list[Result]:
        pair, results = self._pair, list(self._inquiry.results([]))
        if not results:
            error = max((deviation.error for deviation in pair.outputs), default=0.0)
            is_identical = all(deviation.is_identical for deviation in pair.found)
            difference = None if is_identical else Distance(values=min(error, 1))
            name = f"{pair.source}: all of the first steps"
            results = [Result(pair.source, name, "", difference, tolerance=min(error, 1))]
        return results

    def _agreement(self, results: list[Result], off: Sequence[Deviation] = ()) -> Agreement:
        """Return the compared build's agreement for these results, with its verdict.

        `off` says how that build differs from a float64 reference.
        """
        pair, figures = self._pair, figures_of(self._pair)
        changed = [number for number, result in enumerate(results) if result.state == "changed"]
        if off and changed:
            text = scrubbed(wording.summary(off, (self._build, "float64")))
            results[changed[0]] = replace(results[changed[0]], text=text)
        faults = off or pair.disputes
        errors = [
            deviation.relative_distance
            if pair.is_lossy or deviation.leaf.role != "output"
            else deviation.error
            for deviation in faults or pair.outputs
        ]
        error = max([*errors, 0.0 if faults else figures.gradient_error or 0.0])
        has_other_draws = any(result.state == "varies" and result.common for result in results)
        agreement = Agreement(
            build=self._build,
            case=self._case,
            kind="agree",
            error=error if math.isfinite(error) and not has_other_draws else None,
            notes=tuple(notes_of(pair)),
            figures=figures,
            results=tuple(results),
        )
        return with_verdict(agreement, self._accepted)
