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
_FEW = 0.05  # of a gradient's values, which one flipped ReLU may change
_WHOLLY = 0.1  # the error of a value that has no digit right
_SMALL = 100  # values, of which the distance is a matter of luck
_LEAVES_AT_ONCE = 4  # each holds a few pieces in memory, and numpy lets go of the GIL


@dataclass(frozen=True)
class CheckedRun:
    steps: tuple[CheckedStep, ...]
    precisions: frozenset[str] = frozenset()  # other than float32, that it computes in
    settings: frozenset[tuple[str, str]] = frozenset()  # that choose a precision

    @cached_property
    def leaves(self) -> dict[Key, Leaf]:
        numbered = enumerate(self.steps, 1)
        return {(n, leaf.role, leaf.name): leaf for n, step in numbered for leaf in step.leaves}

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


def key_of(found: Deviation) -> Key:
    return found.step, found.leaf.role, found.leaf.name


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
        mine, other = ours.leaves.get(key), theirs.leaves.get(key)
        found = deviation(mine, other, read, precisions, any_float=is_lossy)
        found.step = key[0]
        return found

    with ThreadPoolExecutor(_LEAVES_AT_ONCE) as pool:
        return list(pool.map(compared, (k for k in keys if k in ours.leaves or k in theirs.leaves)))


def _both_could_have(key: Key, ours: CheckedRun, theirs: CheckedRun) -> bool:
    step, role, name = key
    if step > min(len(ours.steps), len(theirs.steps)):
        return False
    mine, other = ours.leaves.get(key), theirs.leaves.get(key)
    if name.startswith(
        tuple(f"{each}{mark}" for each in ours.inner + theirs.inner for mark in ".[")
    ):
        return bool(mine and other and mine.shape == other.shape)
    if mine and other:
        return True
    unread = [*ours.unread, *theirs.unread]
    if role == "output":
        return not any(name.startswith(each.rpartition(" (")[0]) for each in unread)
    return not (unread or is_lossy_pair(ours, theirs))


def is_disputed(found: Deviation, *, is_lossy: bool = False) -> bool:
    """Return whether a deviation is beyond the tolerance. Something may yet explain it."""
    if math.isinf(found.error):
        return True
    role = found.leaf.role
    if is_lossy:
        return role == "output" and found.relative_distance > found.tolerance
    if role == "output":
        return found.off > 0
    if role == "gradient" and found.off <= _FEW * found.size:
        return found.relative_distance > _MOST_NORM_ERROR
    return found.relative_distance > min(_NORM_FACTORS[role] * found.tolerance, _MOST_NORM_ERROR)


def stray_gradients(found: Sequence[Deviation]) -> list[Deviation]:
    """Return the gradients with a few wholly different values that no flipped ReLU explains."""
    parted = [each.step for each in found if each.leaf.role == "output" and not each.is_identical]
    return [
        each
        for each in found
        if each.leaf.role == "gradient" and each.step == 1 and 1 not in parted
        if each.error > _WHOLLY and each.off <= max(_FEW * each.size, 1)
    ]


def has_long_forward(found: Sequence[Deviation]) -> bool:
    """Return whether the first outputs are too many to be bit-identical by luck.

    A single loss can be identical by luck.
    """
    outputs = (each for each in found if each.leaf.role == "output" and each.step == 1)
    return sum(each.size for each in outputs if is_float(each.leaf)) >= _SMALL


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
        abs(mine - other) > tolerance * max(abs(mine), abs(other)) + 1e-6
        for mine, other in zip(ours, theirs, strict=True)
    )


def differing_inputs(ours: CheckedRun, theirs: CheckedRun) -> list[str]:
    mine, other = ours.steps[0].inputs, theirs.steps[0].inputs
    precisions = ours.precisions | theirs.precisions
    return [n for n in mine if n in other and samples_differ(mine[n], other[n], precisions)]


def draw_alike(ours: CheckedRun, theirs: CheckedRun) -> bool:
    """Return whether random numbers are ruled out as the cause of a difference between them."""
    mine, other = ([step.stream for step in take.steps] for take in (ours, theirs))
    is_alike = all(a == b or not (a and b) for a, b in zip(mine, other, strict=False))
    have_drawn = len(set(mine)) > 1 or len(set(other)) > 1
    return is_alike or not (have_drawn or differing_inputs(ours, theirs))
