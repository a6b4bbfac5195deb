"""How far one array is from another, value by value and a piece at a time."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchmatrix.model.protocol import Leaf, piece_size

# A value may be off by this share of its own size plus that of a typical value beside it.
TOLERANCES = {
    "float64": 1e-8,
    "float32": 1e-3,
    "tf32": 1e-2,
    "float16": 2e-2,
    "bfloat16": 1e-1,
    "int8": 2.5e-1,
}
TEXTS = ("str", "bytes", "None")
_MASK = 1e3  # Values of this size or more may belong to a mask, and say nothing about rounding.
_WHOLLY = 0.5  # A value that is off by this share of itself has no digit right.
# This many bytes are kept on each side of a text's first difference. Only a few are quoted.
_EXCERPT = 2000

# This returns a piece by its digest, or None if the piece was not fetched.
Read = Callable[[str], bytes | None]
Values = NDArray[Any]


@dataclass(frozen=True)
class Spot:
    """A spot is one place in an array, with the value that each side has there."""

    index: tuple[int, ...]
    ours: float | str
    theirs: float | str


@dataclass
class Deviation:
    """A deviation says how far one array is from another. It is filled in piece by piece."""

    ours: Leaf | None
    theirs: Leaf | None
    tolerance: float = 0.0
    step: int = 1
    is_identical: bool = False  # bit for bit
    differing: int = 0
    off: int = 0  # values beyond the tolerance
    error: float = 0.0  # This is the worst value's error, on the same scale as the tolerance.
    worst: Spot | None = None
    distance: float = 0.0  # the norm of the difference
    magnitude: float = 0.0  # the norm of the values that differ
    our_norm: float = 0.0  # This norm and the next cover only the pieces that differ.
    their_norm: float = 0.0
    our_nans: int = 0  # This count and the next cover only places where the other side has no NaN.
    their_nans: int = 0
    tiny: int = 0  # These values are wholly wrong, but so small that they are within the tolerance.
    largest_tiny: Spot | None = None
    rows_changed: int = 0  # This counts the rows whose argmax has changed.

    @property
    def leaf(self) -> Leaf:
        leaf = self.ours or self.theirs
        assert leaf
        return leaf

    @property
    def size(self) -> int:
        return math.prod(self.leaf.shape)

    @property
    def rows(self) -> int:
        """Return the number of rows that have an argmax."""
        leaf = self.leaf
        width = leaf.shape[-1] if leaf.shape else 1
        has_argmax = leaf.role == "output" and is_float(leaf) and "complex" not in leaf.dtype
        return self.size // width if has_argmax and 1 < width <= piece_size(leaf.shape) else 0

    @property
    def relative_distance(self) -> float:
        """Return the distance as a share of a reference size.

        That is the size of a gradient, how far a weight has moved, or the size of the outputs that
        differ.
        """
        norms = [leaf.norm for leaf in (self.ours, self.theirs) if leaf]
        whole = max(norms) or self.magnitude
        if not self.distance or math.isinf(self.distance):
            return self.distance
        return self.distance / whole if whole else math.inf

    @property
    def has_many_tiny(self) -> bool:
        """Return whether many tiny values are wholly wrong.

        Many means more than the few values that any sum leaves close to zero by chance.
        """
        return self.tiny > self.tolerance * self.differing


def is_float(leaf: Leaf) -> bool:
    return leaf.stored.startswith("float")


def tolerance_of(leaf: Leaf, precisions: Collection[str]) -> float:
    """Return the tolerance for a leaf: the loosest of its own dtype and the precisions in use.

    A float32 loss that was computed in bfloat16 has only bfloat16's precision.
    """
    if not is_float(leaf):
        return 0.0
    # A Python float is most often `loss.item()`.
    names = {"float": "float32", "complex64": "float32", "complex128": "float64"}
    own = names.get(leaf.dtype, "int8" if "int" in leaf.dtype else leaf.dtype)
    used = [name for name in precisions if name != "tf32" or own != "float64"]
    return max(TOLERANCES.get(name, TOLERANCES["int8"]) for name in (own, *used))


def deviation(
    ours: Leaf | None,
    theirs: Leaf | None,
    read: Read,
    precisions: Collection[str] = (),
    *,
    any_float: bool = False,
) -> Deviation:
    """Compare two leaves, and return how far apart they are.

    With `any_float`, their floating-point dtypes may differ.
    """
    result = Deviation(ours, theirs)
    if ours and theirs and ours.dtype == theirs.dtype and ours.dtype in TEXTS:
        _compare_texts(result, ours, theirs, read)
        return result
    if not (ours and theirs and _are_alike(ours, theirs, any_float=any_float)):
        result.error = result.distance = math.inf
        result.differing = result.off = result.size
        return result
    result.tolerance = max(tolerance_of(leaf, precisions) for leaf in (ours, theirs))
    result.is_identical = ours.dtype == theirs.dtype
    for number, digests in enumerate(zip(ours.pieces, theirs.pieces, strict=True)):
        if digests[0] == digests[1]:
            continue
        our_piece, their_piece = map(read, digests)
        if our_piece is None or their_piece is None or our_piece == their_piece:
            continue
        result.is_identical = False
        pair = np.frombuffer(our_piece, ours.stored), np.frombuffer(their_piece, theirs.stored)
        with np.errstate(all="ignore"):
            _add_piece(result, *pair, start=number * piece_size(ours.shape))
    return result


def _are_alike(ours: Leaf, theirs: Leaf, *, any_float: bool) -> bool:
    may_differ = any_float and is_float(ours) and is_float(theirs)
    return ours.shape == theirs.shape and (ours.dtype == theirs.dtype or may_differ)


def _compare_texts(result: Deviation, ours: Leaf, theirs: Leaf, read: Read) -> None:
    result.is_identical = ours.pieces == theirs.pieces
    if result.is_identical:
        return
    result.error, result.distance, result.differing, result.off = math.inf, 1.0, 1, 1
    number = next(
        (
            index
            for index, pair in enumerate(zip(ours.pieces, theirs.pieces, strict=False))
            if len({*pair}) > 1
        ),
        min(len(ours.pieces), len(theirs.pieces)),
    )
    our_piece, their_piece = (
        b"".join(read(digest) or b"" for digest in leaf.pieces[number : number + 1])
        for leaf in (ours, theirs)
    )
    shared = min(len(our_piece), len(their_piece))
    unequal = np.frombuffer(our_piece, np.uint8, shared) != np.frombuffer(
        their_piece, np.uint8, shared
    )
    offset = int(unequal.argmax()) if unequal.any() else shared
    around = slice(max(offset - _EXCERPT, 0), offset + _EXCERPT)
    excerpts = [text[around].decode(errors="replace") for text in (our_piece, their_piece)]
    result.worst = Spot((number * piece_size(()) + offset,), *excerpts)


def _add_piece(result: Deviation, ours: Values, theirs: Values, start: int) -> None:
    def spot(offset: np.intp) -> Spot:
        index = np.unravel_index(start + int(offset), result.leaf.shape)
        return Spot(tuple(map(int, index)), ours[offset].item(), theirs[offset].item())

    if not is_float(result.leaf):
        unequal = ours != theirs
        result.off = result.differing = result.differing + int(unequal.sum())
        result.error, result.distance = math.inf, math.sqrt(result.differing)
        result.worst = result.worst or spot(unequal.argmax())
        return

    exact = np.result_type(ours, theirs, np.float32)
    our_values, their_values = ours.astype(exact, copy=False), theirs.astype(exact, copy=False)
    # Work in place where possible, since a new array's page faults cost more than the arithmetic.
    gaps, sizes, errors = our_values - their_values, np.abs(our_values), np.abs(their_values)
    np.abs(gaps, out=gaps)
    np.maximum(sizes, errors, out=sizes)
    if not math.isfinite(gaps.max()):
        not_finite = ~np.isfinite(gaps)
        is_nan = np.isnan(our_values), np.isnan(their_values)
        misplaced = not_finite & (our_values != their_values) & ~(is_nan[0] & is_nan[1])
        result.our_nans += int((is_nan[0] & ~is_nan[1]).sum())
        result.their_nans += int((is_nan[1] & ~is_nan[0]).sum())
        if count := int(misplaced.sum()):
            result.differing, result.off = result.differing + count, result.off + count
            if math.isfinite(result.error):
                result.worst = spot(misplaced.argmax())
            result.error = result.distance = math.inf
        gaps[not_finite] = sizes[not_finite] = 0
        our_values, their_values = (
            np.where(not_finite, 0, our_values),
            np.where(not_finite, 0, their_values),
        )

    result.our_norm = math.hypot(result.our_norm, _norm(our_values))
    result.their_norm = math.hypot(result.their_norm, _norm(their_values))
    differs = gaps > 0
    if not differs.any():
        return
    # For a scattered mask, compress is twice as quick as indexing.
    sizes_differing = sizes.compress(differs)
    np.add(sizes, _typical(sizes, sizes_differing), out=errors)
    np.divide(gaps, errors, out=errors)
    is_off = errors > result.tolerance
    result.differing += len(sizes_differing)
    result.off += int(np.count_nonzero(is_off))
    result.distance = math.hypot(result.distance, _norm(gaps))
    result.magnitude = math.hypot(result.magnitude, _norm(sizes_differing))
    if errors[worst_offset := errors.argmax()] > result.error:
        result.error, result.worst = float(errors[worst_offset]), spot(worst_offset)
    is_tiny = (gaps > _WHOLLY * sizes) & ~is_off
    if count := int(np.count_nonzero(is_tiny)):
        result.tiny += count
        result.largest_tiny = result.largest_tiny or spot((gaps * is_tiny).argmax())
    if result.rows and math.isfinite(result.error):
        our_values, their_values = (
            values.reshape(-1, result.leaf.shape[-1]).argmax(1)
            for values in (our_values, their_values)
        )
        result.rows_changed += int(np.count_nonzero(our_values != their_values))


def _typical(sizes: Values, sizes_differing: Values) -> float:
    """Estimate the size of the terms that a value was probably summed from.

    One huge value does not show that size, so it is left out.
    """
    ordinary = sizes[sizes < min(_MASK, sizes.max())]
    root_mean_square = _norm(ordinary) / math.sqrt(max(len(ordinary), 1))
    spread_out = sizes_differing[:: len(sizes_differing) // 1000 + 1]
    return max(root_mean_square, float(np.quantile(spread_out, 0.25, method="lower")))


def _norm(values: Values) -> float:
    # This avoids numpy's BLAS, whose idle threads would go on spinning while builds are timed.
    return math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
