"""Whether two builds compute the same thing. Pure: the outputs are fetched through `fetch`."""

import base64
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torchmatrix.model.case import Case
from torchmatrix.model.options import Value
from torchmatrix.model.protocol import PackedOutputs
from torchmatrix.model.run import Agreement, AgreementKind

# The largest error as a share of the largest value. Integers must be equal.
TOLERANCES = {"float64": 1e-8, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
TF32_TOLERANCE = 1e-2  # it has a 10-bit mantissa, and cuDNN's convolutions use it by default
# Gradients are compared by their norm, and more loosely: one rounding can flip a ReLU.
GRADIENT_FACTOR = 10

Take = Literal["first", "again", "float64"]


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    has_nan: bool
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Outputs:
    tensors: dict[str, Tensor]
    inputs: int | None = None  # a checksum
    random: bool = False
    precisions: tuple[str, ...] = ()  # that the build's own settings compute in

    @classmethod
    def unpack(cls, reply: PackedOutputs, options: Mapping[str, Value]) -> "Outputs":
        tensors = {
            packed.name: Tensor(
                dtype=packed.dtype,
                shape=packed.shape,
                has_nan=packed.has_nan,
                values=np.frombuffer(base64.b64decode(packed.float64)),
            )
            for packed in reply.tensors
        }
        precisions = tuple(str(options[key]) for key in ("dtype", "autocast") if key in options)
        if reply.tf32:
            precisions += ("tf32",)
        return cls(tensors, reply.inputs, reply.random, precisions)


@dataclass(frozen=True)
class _Gap:
    error: float = 0.0
    excess: float = 0.0  # error ÷ tolerance
    where: str = ""


def agreements(
    case: Case, builds: Sequence[str], baseline: str, fetch: Callable[[str, Take], Outputs | None]
) -> list[Agreement]:
    """A second run and a float64 reference are fetched only to settle a disagreement."""
    fetch = cache(fetch)
    found: dict[str, Agreement] = {}

    def record(
        build: str, kind: AgreementKind, reason: str = "", error: float | None = None
    ) -> None:
        finite = error if error is None or math.isfinite(error) else None
        found[build] = Agreement(build, case.name, kind, finite, reason)

    for build in builds:
        outputs = fetch(build, "first")
        if nans := [name for name, t in (outputs.tensors if outputs else {}).items() if t.has_nan]:
            record(build, "nan", f"NaN in {nans[0]}")
    base = fetch(baseline, "first") if baseline in builds else None
    baseline_is_nan = baseline in found
    for build in [build for build in builds if build != baseline and build not in found]:
        ours = fetch(build, "first")
        if not (base and ours) or baseline_is_nan:
            cause = "the baseline has NaN" if baseline_is_nan else "no outputs to compare with"
            record(build, "not comparable", cause)
        elif not (base.tensors or ours.tensors):
            record(build, "not comparable", "the step returns no tensor")
        elif base.random or ours.random:
            record(build, "not comparable", "the step draws random numbers")
        elif (gap := _gap(ours, base, case)).excess <= 1:
            record(build, "agree", error=gap.error)
        elif base.inputs != ours.inputs:
            record(build, "not comparable", "its weights or inputs differ from the baseline's")
        elif not all(_repeats(name, case, fetch) for name in (build, baseline)):
            record(build, "not comparable", "the step gives other outputs each time")
        else:
            off = _off_the_reference(build, baseline, case, fetch)
            if off is None:
                record(
                    build,
                    "differs",
                    f"{gap.where}; no float64 reference says which is off",
                    gap.error,
                )
                continue
            record(build, "agree", "float64 bears it out", gap.error)
            for name, error in off.items():
                record(name, "wrong", f"{gap.where}, against a float64 reference", error)
    return list(found.values())


def _repeats(build: str, case: Case, fetch: Callable[[str, Take], Outputs | None]) -> bool:
    first, again = fetch(build, "first"), fetch(build, "again")
    return bool(first and again and _gap(again, first, case).excess <= 1)


def _off_the_reference(
    build: str, baseline: str, case: Case, fetch: Callable[[str, Take], Outputs | None]
) -> dict[str, float] | None:
    """The builds that are off, with their errors. None if there is no reference to trust."""
    references = [found for name in (baseline, build) if (found := fetch(name, "float64"))]
    if not references or _gap(references[-1], references[0], case, "float32").excess > 1:
        return None
    gaps = {}
    for name in (build, baseline):
        outputs = fetch(name, "first")
        assert outputs
        gaps[name] = _gap(outputs, references[0], case)
    if min(gap.excess for gap in gaps.values()) > 1:
        # Both miss: the sum is too ill-conditioned for this dtype, unless one is far worse.
        worst = max(gaps, key=lambda name: gaps[name].excess)
        is_far_worse = gaps[worst].excess > 10 * min(gap.excess for gap in gaps.values())
        return {worst: gaps[worst].error} if is_far_worse else {}
    return {name: gap.error for name, gap in gaps.items() if gap.excess > 1}


def _gap(ours: Outputs, theirs: Outputs, case: Case, dtype: str | None = None) -> _Gap:
    # Gradients count only where both have them: Intel's extension reports none.
    if (ours.tensors.keys() ^ theirs.tensors.keys()) - {"gradients"}:
        return _Gap(math.inf, math.inf, "the step returns other tensors")
    gaps = [_Gap()]
    for name in ours.tensors.keys() & theirs.tensors.keys():
        mine, other = ours.tensors[name], theirs.tensors[name]
        if mine.shape != other.shape:
            return _Gap(math.inf, math.inf, f"{name} has the shape {mine.shape}, not {other.shape}")
        is_gradient = name == "gradients"
        error = _error(mine.values, other.values, 2 if is_gradient else math.inf)
        tolerance = _tolerance(dtype or mine.dtype, case, ours.precisions + theirs.precisions)
        tolerance *= GRADIENT_FACTOR if is_gradient else 1
        excess = math.inf if error else 0.0  # where no error is allowed
        if tolerance:
            excess = error / tolerance
        gaps.append(_Gap(error, excess, name))
    worst = max(gaps, key=lambda gap: (gap.excess, gap.where))
    return _Gap(max(gap.error for gap in gaps), worst.excess, worst.where)


def _error(ours: NDArray[np.float64], theirs: NDArray[np.float64], norm: float) -> float:
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite]):
        return math.inf
    if not finite.any():
        return 0.0
    scale = max(np.linalg.norm(values[finite], norm) for values in (ours, theirs))
    return float(np.linalg.norm(ours[finite] - theirs[finite], norm) / scale) if scale else 0.0


def _tolerance(dtype: str, case: Case, precisions: tuple[str, ...]) -> float:
    """A float32 loss that was computed in bfloat16 has only bfloat16's precision."""
    if dtype not in TOLERANCES:
        return TOLERANCES["bfloat16"] if dtype.startswith("float") else 0.0
    used = [dtype, case.options.get("dtype"), case.options.get("autocast"), *precisions]
    tf32 = TF32_TOLERANCE if "tf32" in precisions and dtype != "float64" else 0.0
    return max(tf32, *(TOLERANCES.get(str(name), 0.0) for name in used))
