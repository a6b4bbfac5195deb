"""How the tensors of two builds' first steps differ. measure/first_steps.py runs the controls."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torchmatrix.analysis.outputs import wording
from torchmatrix.analysis.outputs.checked_runs import (
    CheckedRun,
    deviations,
    differing_inputs,
    has_long_forward,
    is_disputed,
    is_lossy_pair,
    key_of,
    stray_gradients,
)
from torchmatrix.analysis.outputs.difference import Difference, Key, fixed_description
from torchmatrix.analysis.outputs.values import TEXTS, TOLERANCES, Deviation, Read, is_float
from torchmatrix.model.protocol import Leaf
from torchmatrix.model.results import INNER_TENSOR, Distance
from torchmatrix.model.run import OutputFigures

RETURNED = "returned"
UNREAD: Key = ("unread",)
_MOST_NAMED = 10
_GROSS = 0.5  # An output is grossly off if this share of its norm or of its labels differs.
_NO_TENSORS = ("float", "int", *TEXTS)
_PARTS = {"output": ": {}", "gradient": ": gradient of {}", "weight": ": {} after training"}


class Pair:
    """A pair holds a build's first steps beside the baseline's."""

    def __init__(
        self,
        names: wording.Names,
        ours: CheckedRun,
        theirs: CheckedRun,
        read: Read,
        *,
        is_script: bool,
    ) -> None:
        self.names, self.ours, self.theirs = names, ours, theirs
        self._read, self._is_script = read, is_script
        self.is_lossy = is_lossy_pair(ours, theirs)
        self.found = deviations(ours, theirs, read)
        strays = [] if self.is_lossy else stray_gradients(self.found)
        # Both builds have the same forward pass, and so the same ties. A nudge would break such a
        # tie, and then wrongly seem to explain these gradients.
        self.strays = set(map(group_of, strays)) if has_long_forward(self.found) else set()
        self._stray_leaves = set(map(key_of, strays))
        self.disputes = self._disputed(self.found)
        # After the first step, gradients sort first, because a second optimizer's wrong gradient is
        # the cause of the later outputs of its step.
        self.disputes.sort(
            key=lambda dispute: (dispute.step, dispute.step > 1 and dispute.leaf.role != "gradient")
        )
        self._scales = {key: _scale(group) for key, group in _groups(self.disputes).items()}

    @property
    def outputs(self) -> list[Deviation]:
        return [deviation for deviation in self.found if deviation.leaf.role == "output"]

    def differences(self) -> dict[Key, Difference]:
        """Return a difference for each tensor beyond the tolerance, and one for anything unread."""
        inputs = differing_inputs(self.ours, self.theirs)
        by_key: dict[Key, Difference] = {}
        for key, group in _groups(self.disputes).items():
            text = wording.described(group[0], self.names)
            text += f"; {inputs[0]} already has other values" if inputs and not by_key else ""
            by_key[key] = self._difference(group, text)
        if unread := [*self.ours.unread, *self.theirs.unread]:
            problem = f"{unread[0]} cannot be read"
            by_key[UNREAD] = Difference(
                self.source, Distance(), fixed_description("", ": unread"), problem=problem
            )
        return by_key

    def between(
        self, ours: CheckedRun, theirs: CheckedRun, *, all_gaps: bool
    ) -> dict[Key, Difference]:
        """Compare the disputed tensors in two other runs.

        With `all_gaps`, which a control uses, gaps within the tolerance count too.
        """
        compared = deviations(ours, theirs, self._read, map(key_of, self.disputes))
        compared = (
            [deviation for deviation in compared if not deviation.is_identical]
            if all_gaps
            else self._disputed(compared)
        )
        return {key: self._difference(group, "") for key, group in _groups(compared).items()}

    @property
    def source(self) -> str:
        """Return the kind of source that the outputs count as.

        A function's outputs are its product. A script's are inner tensors like all the rest.
        """
        return INNER_TENSOR if self._is_script else RETURNED

    def _disputed(self, compared: Sequence[Deviation]) -> list[Deviation]:
        return [
            deviation
            for deviation in compared
            if is_disputed(deviation, is_lossy=self.is_lossy)
            or (key_of(deviation) in self._stray_leaves and stray_gradients([deviation]))
        ]

    def _difference(self, group: Sequence[Deviation], text: str) -> Difference:
        leaf = group[0].leaf
        return Difference(
            self.source if leaf.role == "output" else INNER_TENSOR,
            _distance(group, self._scales[group_of(group[0])]),
            fixed_description(text, _PARTS[leaf.role].format(leaf.name)),
            is_tensor=leaf.dtype not in _NO_TENSORS,
            tolerance=0.0,  # It is beyond its own tolerance already.
        )


def group_of(deviation: Deviation) -> Key:
    """Return the key of the result that a deviation belongs to.

    The steps after the first make one result, since rounding grows through them by luck.
    """
    return deviation.step > 1, deviation.leaf.role, deviation.leaf.name


def _groups(compared: Sequence[Deviation]) -> dict[Key, list[Deviation]]:
    groups = defaultdict(list)
    for deviation in compared:
        groups[group_of(deviation)].append(deviation)
    return groups


def _scale(group: Sequence[Deviation]) -> float:
    return (
        math.hypot(
            *(
                deviation.leaf.norm or max(deviation.our_norm, deviation.their_norm)
                for deviation in group
            )
        )
        or 1.0
    )


def _distance(group: Sequence[Deviation], scale: float) -> Distance:
    leaf = group[0].leaf
    if any(math.isinf(deviation.distance) for deviation in group):
        return Distance(is_broken=True)
    if not is_float(leaf):
        sizes = (1 if leaf.dtype in TEXTS else deviation.size for deviation in group)
        share = sum(deviation.differing for deviation in group) / sum(sizes)
        return Distance(labels=share, is_gross=share > _GROSS)
    our_norm, their_norm = (
        math.hypot(*norms)
        for norms in zip(
            *((deviation.our_norm, deviation.their_norm) for deviation in group), strict=True
        )
    )
    distance = Distance(values=math.hypot(*(deviation.distance for deviation in group)) / scale)
    if leaf.role != "output":
        return distance
    gap = abs(our_norm - their_norm) / (max(our_norm, their_norm) or 1)
    return replace(
        distance, ratio=our_norm / their_norm if their_norm else 1.0, is_gross=gap > _GROSS
    )


def notes_of(pair: Pair) -> Iterator[str]:
    yield from wording.notes(pair.found, pair.names)
    unread = pair.ours.unread
    if len(unread) > 1:
        more = f" and {len(unread) - _MOST_NAMED:,} more" if len(unread) > _MOST_NAMED else ""
        yield f"not compared, since it cannot be read: {', '.join(unread[:_MOST_NAMED])}{more}"
    error = max((output.relative_distance for output in pair.outputs), default=0.0)
    if pair.is_lossy and math.isfinite(error):
        ours, theirs = pair.ours.precision, pair.theirs.precision
        yield (
            f"{pair.names[0]} computes in {ours} and {pair.names[1]} in {theirs}, which changes "
            f"the outputs by {error:.1e} of their norm"
        )


def figures_of(pair: Pair) -> OutputFigures:
    outputs = pair.outputs

    def overall(role: str) -> float | None:
        of_role = [deviation for deviation in pair.found if deviation.leaf.role == role]
        whole = math.hypot(*(deviation.leaf.norm for deviation in of_role))
        error = (
            math.hypot(*(deviation.distance for deviation in of_role)) / whole
            if whole
            else math.nan
        )
        return error if math.isfinite(error) else None

    worst = max(outputs, key=lambda output: output.error, default=None)
    losses = [
        output for output in outputs if output.leaf.value is not None and pair.ours.is_training
    ]
    losses = [loss for loss in losses if loss.leaf.name == losses[0].leaf.name]
    return OutputFigures(
        identical=all(deviation.is_identical for deviation in pair.found),
        steps=min(len(pair.ours.steps), len(pair.theirs.steps)),
        values=sum(1 if output.leaf.dtype in TEXTS else output.size for output in outputs),
        differing=sum(output.differing for output in outputs),
        worst=wording.worst_value(worst, pair.names) if worst else "",
        rows=sum(output.rows for output in outputs),
        rows_changed=sum(output.rows_changed for output in outputs),
        gradient_error=overall("gradient"),
        gradients_off=sum(
            deviation.off for deviation in pair.found if deviation.leaf.role == "gradient"
        ),
        weight_error=overall("weight"),
        losses=tuple(_number(loss.ours) for loss in losses),
        baseline_losses=tuple(_number(loss.theirs) for loss in losses),
        precision=max(
            pair.ours.precisions | pair.theirs.precisions | {"float32"}, key=TOLERANCES.__getitem__
        ),
        is_lossy=pair.is_lossy,
    )


def _number(leaf: Leaf | None) -> float | None:
    """Return the leaf's value if it has a finite one, or else None, because JSON has no NaN."""
    value = leaf.value if leaf else None
    return value if value is not None and math.isfinite(value) else None
