"""The checked steps of one process, and how they compare with those of another."""

import math
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from torchmatrix.analysis.outputs.values import TOLERANCES, Deviation, Read, deviation, is_float
from torchmatrix.model.protocol import CheckedStep, Leaf, Role

Key = tuple[int, Role, str]  # a leaf's step, role and name
# Gradients and weights are judged by their norm, at these multiples of the tolerance.
_NORM_FACTORS = {"gradient": 10, "weight": 50}
_MOST_NORM_ERROR = 0.3
_FEW = 0.05  # One flipped ReLU may change this share of a gradient's values.
_WHOLLY = 0.1  # A value with a larger error than this has no digit right.
_SMALL = 100  # With fewer values than this, their distance is a matter of luck.
# Threads help because numpy releases the GIL. They are few because each holds some pieces in
# memory.
_LEAVES_AT_ONCE = 4


@dataclass(frozen=True)
class CheckedRun:
    steps: tuple[CheckedStep, ...]
    # These are the precisions other than float32 that the process computes in.
    precisions: frozenset[str] = frozenset()
    # These are the settings that choose a precision.
    settings: frozenset[tuple[str, str]] = frozenset()

    @cached_property
    def leaves(self) -> dict[Key, Leaf]:
        numbered = enumerate(self.steps, 1)
        return {
            (number, leaf.role, leaf.name): leaf
            for number, step in numbered
            for leaf in step.leaves
        }

    @property
    def unread(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.unread))

    @property
    def inner(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.inner))

    @property
    def loss_scales(self) -> tuple[float, ...]:
        return tuple(scale for step in self.steps for scale in step.loss_scales)

    @property
    def precision(self) -> str:
        """Return the lowest precision that the workload asks for.

        TF32 does not count, because it is the device's own.
        """
        return max(self.precisions - {"tf32"}, key=TOLERANCES.__getitem__, default="float32")

    @property
    def is_training(self) -> bool:
        return any(role == "weight" for _, role, _ in self.leaves)


def key_of(leaf_deviation: Deviation) -> Key:
    return leaf_deviation.step, leaf_deviation.leaf.role, leaf_deviation.leaf.name


def is_lossy_pair(ours: CheckedRun, theirs: CheckedRun) -> bool:
    """Return whether the two builds compute in different precisions on purpose."""
    return bool((ours.precisions ^ theirs.precisions) - {"tf32"}) and (
        ours.settings != theirs.settings
    )


def deviations(
    ours: CheckedRun, theirs: CheckedRun, read: Read, keys: Iterable[Key] | None = None
) -> list[Deviation]:
    is_lossy, precisions = is_lossy_pair(ours, theirs), ours.precisions | theirs.precisions
    if keys is None:
        keys = [
            key for key in {**theirs.leaves, **ours.leaves} if _both_could_have(key, ours, theirs)
        ]

    def compared(key: Key) -> Deviation:
        our_leaf, their_leaf = ours.leaves.get(key), theirs.leaves.get(key)
        leaf_deviation = deviation(our_leaf, their_leaf, read, precisions, any_float=is_lossy)
        leaf_deviation.step = key[0]
        return leaf_deviation

    with ThreadPoolExecutor(_LEAVES_AT_ONCE) as pool:
        return list(
            pool.map(compared, (key for key in keys if key in ours.leaves or key in theirs.leaves))
        )


def _both_could_have(key: Key, ours: CheckedRun, theirs: CheckedRun) -> bool:
    step, role, name = key
    if step > min(len(ours.steps), len(theirs.steps)):
        return False
    our_leaf, their_leaf = ours.leaves.get(key), theirs.leaves.get(key)
    if name.startswith(
        tuple(f"{inner_name}{mark}" for inner_name in ours.inner + theirs.inner for mark in ".[")
    ):
        return bool(our_leaf and their_leaf and our_leaf.shape == their_leaf.shape)
    if our_leaf and their_leaf:
        return True
    unread = [*ours.unread, *theirs.unread]
    if role == "output":
        return not any(name.startswith(description.rpartition(" (")[0]) for description in unread)
    return not (unread or is_lossy_pair(ours, theirs))


def is_disputed(leaf_deviation: Deviation, *, is_lossy: bool = False) -> bool:
    """Return whether a deviation is beyond the tolerance. Something may yet explain it."""
    if math.isinf(leaf_deviation.error):
        return True
    role = leaf_deviation.leaf.role
    if is_lossy:
        return role == "output" and leaf_deviation.relative_distance > leaf_deviation.tolerance
    if role == "output":
        return leaf_deviation.off > 0
    if role == "gradient" and leaf_deviation.off <= _FEW * leaf_deviation.size:
        return leaf_deviation.relative_distance > _MOST_NORM_ERROR
    return leaf_deviation.relative_distance > min(
        _NORM_FACTORS[role] * leaf_deviation.tolerance, _MOST_NORM_ERROR
    )


def stray_gradients(leaf_deviations: Sequence[Deviation]) -> list[Deviation]:
    """Return the gradients with a few wholly different values that no flipped ReLU explains."""
    parted_steps = [
        output.step
        for output in leaf_deviations
        if output.leaf.role == "output" and not output.is_identical
    ]
    return [
        gradient
        for gradient in leaf_deviations
        if gradient.leaf.role == "gradient" and gradient.step == 1 and 1 not in parted_steps
        if gradient.error > _WHOLLY and gradient.off <= max(_FEW * gradient.size, 1)
    ]


def has_long_forward(leaf_deviations: Sequence[Deviation]) -> bool:
    """Return whether the first outputs are too many to be bit-identical by luck.

    A single loss can be identical by luck.
    """
    outputs = (
        compared
        for compared in leaf_deviations
        if compared.leaf.role == "output" and compared.step == 1
    )
    return sum(output.size for output in outputs if is_float(output.leaf)) >= _SMALL


def samples_differ(
    ours: Sequence[float], theirs: Sequence[float], precisions: Collection[str]
) -> bool:
    """Return whether two samples differ by more than rounding.

    Rounding is allowed because builds compute even torch.randn a little differently.
    """
    tolerance = max(TOLERANCES[name] for name in ("float32", *precisions))
    if len(ours) != len(theirs):
        return True
    return any(
        abs(our_value - their_value) > tolerance * max(abs(our_value), abs(their_value)) + 1e-6
        for our_value, their_value in zip(ours, theirs, strict=True)
    )


def differing_inputs(ours: CheckedRun, theirs: CheckedRun) -> list[str]:
    our_inputs, their_inputs = ours.steps[0].inputs, theirs.steps[0].inputs
    precisions = ours.precisions | theirs.precisions
    return [
        name
        for name in our_inputs
        if name in their_inputs and samples_differ(our_inputs[name], their_inputs[name], precisions)
    ]


def draw_alike(ours: CheckedRun, theirs: CheckedRun) -> bool:
    """Return whether random numbers are ruled out as the cause of a difference between them."""
    our_streams, their_streams = ([step.stream for step in run.steps] for run in (ours, theirs))
    is_alike = all(
        our_stream == their_stream or not (our_stream and their_stream)
        for our_stream, their_stream in zip(our_streams, their_streams, strict=False)
    )
    have_drawn = len(set(our_streams)) > 1 or len(set(their_streams)) > 1
    return is_alike or not (have_drawn or differing_inputs(ours, theirs))
