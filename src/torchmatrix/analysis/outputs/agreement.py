"""Each build's outputs against the baseline's. More runs are asked for only to settle a dispute."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from torchmatrix.analysis.outputs import wording
from torchmatrix.analysis.outputs.takes import (
    Key,
    Take,
    beyond,
    deviations,
    differing_inputs,
    draws_differ,
    has_long_forward,
    is_disputed,
    is_lossy_pair,
    key_of,
    stray_gradients,
)
from torchmatrix.analysis.outputs.values import TEXTS, TOLERANCES, Deviation, Read
from torchmatrix.model.protocol import Draws, Leaf
from torchmatrix.model.run import Agreement, AgreementKind, OutputFigures

# A control run changes weights and inputs by this share: several times what rounding does.
NUDGES = {"float32": 2e-6, "tf32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2, "float64": 1e-14}
_FAR_WORSE = 10
_MOST_NAMED = 10


@dataclass(frozen=True)
class Retake:
    """How a build is run once more. With no field set, just as before."""

    nudge: float = 0.0
    draws: Draws = "unwatched"
    in_float64: bool = False


Rerun = Callable[[str, Retake, Collection[Key]], Take | None]  # fetches the values of those keys


@dataclass
class _Pair:
    """A build and the baseline, while their disputes are settled one after the other."""

    names: wording.Names
    ours: Take
    theirs: Take
    found: list[Deviation]
    disputes: list[Deviation]
    open_points: list[str] = field(default_factory=list)  # why it cannot be said to agree
    rounding: list[Deviation] = field(default_factory=list)  # disputes that rounding explains
    other_input: str | None = None  # that already has other values

    @property
    def is_lossy(self) -> bool:
        return is_lossy_pair(self.ours, self.theirs)


def agreements(
    case: str, takes: Mapping[str, Take], baseline: str, rerun: Rerun, read: Read
) -> list[Agreement]:
    """The baseline has one only if something is held against it."""
    if baseline not in takes or len(takes) == 1:
        return list(_without_a_pair(case, takes, baseline))

    takes = _with_tf32_where_it_ran(takes, rerun)

    def paired(build: str) -> _Pair:
        ours, theirs = takes[build], takes[baseline]
        found, is_lossy = deviations(ours, theirs, read), is_lossy_pair(ours, theirs)
        strays = set() if is_lossy else set(map(key_of, stray_gradients(found)))
        disputes = [x for x in found if is_disputed(x, is_lossy=is_lossy) or key_of(x) in strays]
        return _Pair((build, baseline), ours, theirs, found, disputes)

    pairs = [paired(build) for build in takes if build != baseline]
    disputed = {key_of(each) for pair in pairs for each in pair.disputes}
    judge = _Judge(case, takes, cache(lambda build, how: rerun(build, how, disputed)), read)
    return list({each.build: each for pair in pairs for each in judge.settle(pair)}.values())


def _with_tf32_where_it_ran(takes: Mapping[str, Take], rerun: Rerun) -> Mapping[str, Take]:
    """torch allows it in cuDNN by default, which says nothing of a model with no convolution."""

    ran: dict[object, bool] = {}  # builds with the same results share the answer

    def checked(build: str, take: Take) -> Take:
        if "tf32" not in take.precisions:
            return take
        results = tuple(leaf.pieces for leaf in take.leaves.values())
        if results not in ran:
            again = rerun(build, Retake(draws="watched"), ())
            ran[results] = again is None or any(step.ran_tf32 for step in again.steps)
        return take if ran[results] else replace(take, precisions=take.precisions - {"tf32"})

    return {build: checked(build, take) for build, take in takes.items()}


def _without_a_pair(case: str, takes: Mapping[str, Take], baseline: str) -> Iterator[Agreement]:
    for build, take in takes.items():
        if leaf := next((leaf for leaf in take.leaves.values() if leaf.nans), None):
            reason = f"{wording.subject(Deviation(leaf, None))} is NaN in {leaf.nans:,} values"
            yield Agreement(build, case, "nan", reason=reason)
        elif build != baseline:
            reason = "no outputs to compare with"
            yield Agreement(build, case, "not comparable", reason=reason, is_unseen=True)


@dataclass(frozen=True)
class _Judge:
    case: str
    takes: Mapping[str, Take]
    rerun: Callable[[str, Retake], Take | None]
    read: Read

    def settle(self, pair: _Pair) -> list[Agreement]:
        build, baseline = pair.names
        if nans := self._nans(pair):
            return nans
        if all(each.leaf.dtype == "None" and each.is_identical for each in pair.found):
            unread = pair.ours.unread
            reason = f"{unread[0]} cannot be read" if unread else "the step returns no tensor"
            kind: AgreementKind = "not comparable"
            return [Agreement(build, self.case, kind, reason=reason, is_unseen=bool(unread))]
        if pair.ours.precision != pair.theirs.precision and not pair.is_lossy:
            reason = (
                f"the model runs in {pair.ours.precision} in {build}, and in "
                f"{pair.theirs.precision} in {baseline}"
            )
            return [self._agreement(pair, build, "differs", reason, pair.disputes)]
        for explain in (self._by_chance, self._by_inputs, self._by_rounding, self._by_draws):
            if pair.disputes:
                explain(pair)
        if not pair.disputes:
            return [self._undisputed(pair)]
        # A second optimizer's wrong gradient is the cause of the later outputs of its step.
        pair.disputes.sort(key=lambda x: (x.step, x.step > 1 and x.leaf.role != "gradient"))
        off = None if pair.is_lossy else self._off_the_reference(pair)
        if off is None:
            reason = wording.summary(pair.disputes, pair.names)
            if pair.other_input:
                reason += f"; {pair.other_input} already has other values"
            return [self._agreement(pair, build, "differs", reason, pair.disputes)]
        found = [
            self._agreement(pair, name, "wrong", wording.summary(each, (name, "float64")), each)
            for name, each in off.items()
        ]
        if baseline in off and build not in off:
            return [self._agreement(pair, build, "agree", "float64 bears it out"), *found]
        return found or [self._undisputed(pair)]

    def _nans(self, pair: _Pair) -> list[Agreement]:
        """A build is blamed for NaN only where the other has none that it lacks itself."""
        in_ours = [each for each in pair.found if each.our_nans]
        in_theirs = [each for each in pair.found if each.their_nans]
        if bool(in_ours) == bool(in_theirs):
            return []
        build, baseline = pair.names
        reason = wording.summary(in_ours or in_theirs, pair.names)
        if in_ours:
            return [self._agreement(pair, build, "nan", reason, in_ours)]
        found = self._agreement(pair, build, "not comparable", "the baseline has NaN", in_theirs)
        return [
            Agreement(baseline, self.case, "nan", reason=reason),
            replace(found, is_unseen=True),
        ]

    def _explained(self, pair: _Pair, build: str, how: Retake) -> list[Deviation]:
        """Takes out the disputes that one build shows against itself too, and gives them."""
        again = self.rerun(build, how) if pair.disputes else None
        if again is None:
            return []
        control = deviations(again, self.takes[build], self.read, map(key_of, pair.disputes))
        if how.nudge:  # rounding makes no other shape, text or infinity
            control = [
                c for c in control if math.isfinite(c.distance) and c.leaf.dtype not in TEXTS
            ]
        left = beyond(pair.disputes, control)
        keys = set(map(key_of, left))
        explained = [each for each in pair.disputes if key_of(each) not in keys]
        pair.disputes = left
        return explained

    def _by_chance(self, pair: _Pair, side: int = 1) -> None:
        for each in self._explained(pair, pair.names[side], Retake()):
            # Threads and GPUs add up in another order each time, and training makes that grow.
            if pair.ours.is_training and not _is_first_output(each):
                pair.rounding.append(each)
            else:
                pair.open_points.append(f"{each.leaf.name} is another each time that it is run")

    def _by_inputs(self, pair: _Pair) -> None:
        again = self.rerun(pair.names[1], Retake())
        unset = differing_inputs(again, pair.theirs) if again else []  # as from torch.empty
        names = [n for n in differing_inputs(pair.ours, pair.theirs) if n not in unset]
        if not names:
            return
        if pair.is_lossy:
            pair.open_points.insert(0, f"setup gives {names[0]} other values in the two builds")
            pair.disputes = []
        else:
            pair.other_input = names[0]

    def _by_rounding(self, pair: _Pair) -> None:
        if not pair.is_lossy:
            # A nudge would break a tie that both builds have, and flip those values too.
            strays = stray_gradients(pair.disputes + _outputs(pair)) * has_long_forward(pair.found)
            pair.disputes = [each for each in pair.disputes if each not in strays]
            nudge = max(NUDGES.get(name, 0) for name in pair.ours.precisions or ["float32"])
            for sign in (1, -1):  # one of the two flips any ReLU that rounding could
                for each in self._explained(pair, pair.names[1], Retake(nudge=sign * nudge)):
                    if _is_first_output(each):
                        reason = f"{each.leaf.name} is so sensitive that rounding alone changes it"
                        pair.open_points.append(reason)
                    else:
                        pair.rounding.append(each)
            pair.disputes[:0] = strays
        self._by_chance(pair, side=0)

    def _by_draws(self, pair: _Pair) -> None:
        """Other random numbers excuse only the results that depend on them."""
        if any(_has_other_dtype(each) for each in pair.disputes) and not pair.is_lossy:
            return
        if not draws_differ(pair.ours, pair.theirs):
            ours, theirs = (self.rerun(name, Retake(draws="watched")) for name in pair.names)
            if not (ours and theirs and draws_differ(ours, theirs)):
                return
        moved = pair.disputes
        if redrawn := self.rerun(pair.names[1], Retake(draws="redrawn")):
            control = deviations(redrawn, pair.theirs, self.read, map(key_of, pair.disputes))
            moved = [each for each in control if not each.is_identical]
        names = {each.leaf.name for each in moved}
        pair.disputes = [each for each in pair.disputes if each.leaf.name not in names]
        if names:
            reason = "the builds draw other random numbers from the same seed, and neither is wrong"
            pair.open_points.insert(0, reason)

    def _off_the_reference(self, pair: _Pair) -> dict[str, list[Deviation]] | None:
        """By build, what is off. None if there is no reference that both builds bear out."""
        if any(each.worst is None or each.leaf.dtype in TEXTS for each in pair.disputes):
            return None
        takes = (self.rerun(name, Retake(in_float64=True)) for name in pair.names)
        references = [take for take in takes if take]
        if not references:
            return None
        keys = [key_of(each) for each in pair.disputes]

        def disputes(take: Take) -> list[Deviation]:
            found = deviations(take, references[-1], self.read, keys)
            return [each for each in found if is_disputed(each)]

        if disputes(replace(references[0], precisions=frozenset({"float64", "float32"}))):
            return None
        off = {name: found for name in pair.names if (found := disputes(self.takes[name]))}
        if len(off) < 2:
            return off
        far = {name: math.hypot(*(each.distance for each in found)) for name, found in off.items()}
        nearer, further = sorted(far, key=far.__getitem__)
        if far[further] > _FAR_WORSE * far[nearer]:
            return {further: off[further]}
        pair.open_points.append("both builds are about as far from a float64 reference")
        return {}

    def _undisputed(self, pair: _Pair) -> Agreement:
        unread = dict.fromkeys([*pair.ours.unread, *pair.theirs.unread])
        points = [
            *pair.open_points,
            *(f"{name} cannot be read; the rest agrees" for name in unread),
        ]
        kind: AgreementKind = "not comparable" if points else "agree"
        found = self._agreement(pair, pair.names[0], kind, points[-bool(unread)] if points else "")
        return replace(found, is_unseen=bool(unread))

    def _agreement(
        self,
        pair: _Pair,
        build: str,
        kind: AgreementKind,
        reason: str,
        faults: Sequence[Deviation] = (),
    ) -> Agreement:
        outputs = _outputs(pair)
        figures = _figures(pair, outputs)
        errors = [
            each.relative_distance if pair.is_lossy or each.leaf.role != "output" else each.error
            for each in faults or outputs
        ]
        error = max([*errors, 0.0 if faults else figures.gradient_error or 0.0])
        return Agreement(
            build=build,
            case=self.case,
            kind=kind,
            error=error if math.isfinite(error) and not pair.open_points else None,
            reason=reason,
            notes=tuple(_notes(pair, outputs)) if build == pair.names[0] else (),
            figures=figures if build == pair.names[0] else None,
        )


def _outputs(pair: _Pair) -> list[Deviation]:
    return [each for each in pair.found if each.leaf.role == "output"]


def _is_first_output(found: Deviation) -> bool:
    return found.step == 1 and found.leaf.role == "output"


def _has_other_dtype(found: Deviation) -> bool:
    return bool(found.ours and found.theirs and found.ours.dtype != found.theirs.dtype)


def _notes(pair: _Pair, outputs: Sequence[Deviation]) -> Iterator[str]:
    yield from wording.notes(pair.found, pair.names)
    unread = pair.ours.unread
    if len(unread) > 1 or (unread and (pair.disputes or pair.open_points)):  # else it is the reason
        more = f" and {len(unread) - _MOST_NAMED:,} more" if len(unread) > _MOST_NAMED else ""
        yield f"not compared, since it cannot be read: {', '.join(unread[:_MOST_NAMED])}{more}"
    if grown := [each for each in pair.rounding if each.leaf.role == "output"]:
        yield (
            f"rounding grows from step to step, as it does within one build: "
            f"{wording.described(grown[-1], pair.names)}"
        )
    error = max((each.relative_distance for each in outputs), default=0.0)
    if pair.is_lossy and math.isfinite(error):
        ours, theirs = pair.ours.precision, pair.theirs.precision
        yield (
            f"{pair.names[0]} computes in {ours} and {pair.names[1]} in {theirs}, which changes "
            f"the outputs by {error:.1e} of their norm"
        )


def _figures(pair: _Pair, outputs: Sequence[Deviation]) -> OutputFigures:
    def overall(role: str) -> float | None:
        found = [each for each in pair.found if each.leaf.role == role]
        whole = math.hypot(*(each.leaf.norm for each in found))
        error = math.hypot(*(each.distance for each in found)) / whole if whole else math.nan
        return error if math.isfinite(error) else None

    worst = max(outputs, key=lambda each: each.error, default=None)
    losses = [each for each in outputs if each.leaf.value is not None and pair.ours.is_training]
    losses = [each for each in losses if each.leaf.name == losses[0].leaf.name]
    return OutputFigures(
        identical=all(each.is_identical for each in pair.found),
        steps=min(len(pair.ours.steps), len(pair.theirs.steps)),
        values=sum(1 if each.leaf.dtype in TEXTS else each.size for each in outputs),
        differing=sum(each.differing for each in outputs),
        worst=wording.worst_value(worst, pair.names) if worst else "",
        rows=sum(each.rows for each in outputs),
        rows_changed=sum(each.rows_changed for each in outputs),
        gradient_error=overall("gradient"),
        gradients_off=sum(each.off for each in pair.found if each.leaf.role == "gradient"),
        weight_error=overall("weight"),
        losses=tuple(_number(each.ours) for each in losses),
        baseline_losses=tuple(_number(each.theirs) for each in losses),
        precision=max(
            pair.ours.precisions | pair.theirs.precisions | {"float32"}, key=TOLERANCES.__getitem__
        ),
        is_lossy=pair.is_lossy,
    )


def _number(leaf: Leaf | None) -> float | None:
    """JSON has no NaN."""
    value = leaf.value if leaf else None
    return value if value is not None and math.isfinite(value) else None
