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


RunAgain = Callable[
    [str, Rerun, Collection[Key]], CheckedRun | None
]  # It fetches the values of those keys.


def agreements(
    case: Case,
    takes: Mapping[str, CheckedRun],
    baseline: str,
    rerun: RunAgain,
    read: Read,
    accepted: Sequence[str] = (),
) -> list[Agreement]:
    """Compare each build's first steps with the baseline's, and return the agreements.

    The baseline has an agreement of its own only if something is held against it.
    """
    if baseline not in takes or len(takes) == 1:
        return list(_without_a_pair(case.name, takes, baseline))
    takes, is_script = _with_tf32_where_it_ran(takes, rerun), case.workload.kind.is_script
    pairs = [
        Pair((build, baseline), take, takes[baseline], read, is_script=is_script)
        for build, take in takes.items()
        if build != baseline
    ]
    disputed = {key_of(each) for pair in pairs for each in pair.disputes}
    retakes: dict[str, CheckedRun | None] = {}

    def retake(build: str, how: Rerun) -> CheckedRun | None:
        if (key := repr((build, how))) not in retakes:
            again, unused = rerun(build, how, disputed), {"tf32"} - takes[build].precisions
            retakes[key] = again and replace(again, precisions=again.precisions - unused)
        return retakes[key]

    found = (x for pair in pairs for x in _Settling(case.name, pair, retake, read, accepted).run())
    return list({each.build: each for each in found}.values())


def _with_tf32_where_it_ran(
    takes: Mapping[str, CheckedRun], rerun: RunAgain
) -> Mapping[str, CheckedRun]:
    """Return the takes, with TF32 dropped from the precisions of those that did not use it.

    torch allows TF32 in cuDNN by default, which says nothing about a model with no convolution.
    """

    ran: dict[object, bool] = {}  # builds with the same results share the answer

    def checked(build: str, take: CheckedRun) -> CheckedRun:
        if "tf32" not in take.precisions:
            return take
        results = tuple(leaf.pieces for leaf in take.leaves.values())
        if results not in ran:
            again = rerun(build, Rerun(watches_tf32=True), ())
            ran[results] = again is None or any(step.ran_tf32 for step in again.steps)
        return take if ran[results] else replace(take, precisions=take.precisions - {"tf32"})

    return {build: checked(build, take) for build, take in takes.items()}


def _without_a_pair(
    case: str, takes: Mapping[str, CheckedRun], baseline: str
) -> Iterator[Agreement]:
    for build, take in takes.items():
        if leaf := next((leaf for leaf in take.leaves.values() if leaf.nans), None):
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
            x.leaf.dtype == "None" and x.is_identical for x in pair.found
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
        disputes = [each for each in pair.disputes if group_of(each) in changed]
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

    def _control(self, kind: ControlKind, how: Rerun) -> None:
        pair, seeds = (
            self._pair,
            self._pair.theirs.steps[-1].seeds,
        )  # The clock may have chosen them.
        how = replace(how, alteration=replace(how.alteration, seeds=seeds))
        if not (again := self._retake(self._baseline, how)):
            return
        found = pair.between(again, pair.theirs, all_gaps=True)
        if kind == "nudged":  # Rounding makes no other shape or infinity.
            found = {
                k: x for k, x in found.items() if not (x.distance.is_broken or k in pair.strays)
            }
        has_same_draws = again.steps[-1].stream == pair.theirs.steps[-1].stream
        is_steady = has_same_draws and not any(each.is_tensor for each in found.values())
        self._inquiry.add_control(kind, found, is_steady=is_steady)

    def _compare_common(self) -> None:
        pair, seeds = self._pair, self._pair.theirs.steps[-1].seeds
        how = Rerun(common_draws(seeds, seeds))
        theirs = self._retake(self._baseline, how)
        ours = self._retake(self._build, Rerun(common_draws(pair.ours.steps[-1].seeds, seeds)))
        if ours and theirs:
            found = pair.between(ours, theirs, all_gaps=False)
            self._inquiry.add_common(found, drew_alike=draw_alike(ours, theirs))
            self._control("other seeds", how)

    def _repeat_our_side(self) -> None:
        """Rerun the compared build, to see whether its own results change from run to run.

        Threads and GPUs add numbers up in a different order each time, and it may be that only one
        of the two builds uses them.
        """
        pair = self._pair
        how = Rerun(Alteration(seeds=pair.ours.steps[-1].seeds))
        if not (again := self._retake(self._build, how)):
            return
        found = pair.between(again, pair.ours, all_gaps=True)
        if (
            pair.ours.is_training
        ):  # Training makes that grow, but not within its first forward pass.
            later = {key: each for key, each in found.items() if key[:2] != (False, "output")}
            self._inquiry.add_control("nudged", later)
        results = {
            key: self._inquiry.result(key) for key in self._inquiry.changed() if key in found
        }
        self._inquiry.give_up(
            (
                k
                for k, x in results.items()
                if x and x.difference and is_within(x.difference, [found[k].distance], 0)
            ),
            f"it is another each time that {self._build} is run",
        )

    def _nans(self) -> list[Agreement]:
        """Return the agreements that blame one side for NaN, or [] if neither is to blame.

        A build is blamed only if it has NaN where the other has a number, and never the reverse.
        """
        pair = self._pair
        in_ours = [each for each in pair.found if each.our_nans]
        in_theirs = [each for each in pair.found if each.their_nans]
        if bool(in_ours) == bool(in_theirs):
            return []
        reason = wording.summary(in_ours or in_theirs, pair.names)
        found = replace(self._agreement([]), error=None)
        if in_ours:
            return [replace(found, kind="nan", reason=reason)]
        return [
            Agreement(self._baseline, self._case, "nan", reason=reason),
            replace(found, kind="not comparable", reason="the baseline has NaN", is_unseen=True),
        ]

    def _off_the_reference(self, disputes: list[Deviation]) -> dict[str, list[Deviation]] | None:
        """Return the build that is off the float64 reference, if one is, with its deviations.

        Return None if there is no sound reference.
        """
        pair = self._pair
        if any(each.worst is None or each.leaf.dtype in TEXTS for each in disputes):
            return None
        takes = (self._retake(name, Rerun(in_float64=True)) for name in pair.names)
        if not (references := [take for take in takes if take]):
            return None

        def off_in(take: CheckedRun) -> list[Deviation]:
            found = deviations(take, references[-1], self._read, map(key_of, disputes))
            return [each for each in found if is_disputed(each)]

        if off_in(replace(references[0], precisions=frozenset({"float64", "float32"}))):
            return None
        sides = zip(pair.names, (pair.ours, pair.theirs), strict=True)
        off = {name: found for name, take in sides if (found := off_in(take))}
        if len(off) < 2:
            return off
        far = {name: math.hypot(*(each.distance for each in found)) for name, found in off.items()}
        nearer, further = sorted(far, key=far.__getitem__)
        return {further: off[further]} if far[further] > _FAR_WORSE * far[nearer] else {}

    def _results(self) -> list[Result]:
        pair, results = self._pair, list(self._inquiry.results([]))
        if not results:
            error = max((each.error for each in pair.outputs), default=0.0)
            is_identical = all(each.is_identical for each in pair.found)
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
            each.relative_distance if pair.is_lossy or each.leaf.role != "output" else each.error
            for each in faults or pair.outputs
        ]
        error = max([*errors, 0.0 if faults else figures.gradient_error or 0.0])
        has_other_draws = any(result.state == "varies" and result.common for result in results)
        found = Agreement(
            build=self._build,
            case=self._case,
            kind="agree",
            error=error if math.isfinite(error) and not has_other_draws else None,
            notes=tuple(notes_of(pair)),
            figures=figures,
            results=tuple(results),
        )
        return with_verdict(found, self._accepted)
