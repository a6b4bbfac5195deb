"""A gap between two builds, split by operator."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from torchmatrix.analysis.kernels import kernel_changes
from torchmatrix.model.comparison import Comparison
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.explanation import OUTSIDE, Gap, Part
from torchmatrix.model.protocol import Fingerprint, Operator
from torchmatrix.model.releases import BLAS_NAMES
from torchmatrix.model.run import Profile, Run

_BLAS = re.compile(r"aten::(add|badd)?b?m[mv]_?|aten::v?dot")
_ON_BLAS = re.compile(r"slow_conv|thnn_conv|flash_attention_for_cpu")
_KEPT = 8
_FAR_SLOWER = 1.25  # This ratio is more than one operator's time varies between processes.


def gaps(run: Run, comparisons: Sequence[Comparison]) -> Iterator[Gap]:
    profiles = {(profile.build, profile.case): profile for profile in run.profiles}
    builds = {build.name: build.fingerprint for build in run.builds}
    on_gpu = {case.name for case in run.cases if is_on_gpu(case)}
    for comparison in comparisons:
        pair = (
            profiles.get((comparison.build, comparison.case)),
            profiles.get((comparison.baseline, comparison.case)),
        )
        if comparison.verdict not in ("faster", "slower") or not (pair[0] and pair[1]):
            continue
        slow, fast = (pair[0], pair[1]) if comparison.speedup < 1 else (pair[1], pair[0])
        factor = max(comparison.speedup, 1 / comparison.speedup)

        def library(profile: Profile, inner: str) -> str:
            return _library(builds[profile.build], profile, inner, profile.case in on_gpu)

        is_seen = shows_gap(slow, fast, factor)
        gap_seconds = slow.seconds - fast.seconds if is_seen else slow.seconds * (1 - 1 / factor)
        split = [
            _parts(slow, fast, gap_seconds, library, by_shape=by_shape)
            for by_shape in (False, True)
        ]
        if not is_seen:
            split = [tuple(filter(_stands_out, parts)) for parts in split]
        yield Gap(
            comparison.case, slow, fast, factor, split[0], split[1], kernel_changes(slow, fast)
        )


def shows_gap(slow: Profile, fast: Profile, factor: float) -> bool:
    """Return whether the profiles show enough of the gap that was timed.

    The profiler slows a step down, and its one process has its own luck. Both can hide a gap.
    """
    return math.log(slow.seconds / fast.seconds) > math.log(factor) / 3


def _stands_out(part: Part) -> bool:
    """Return whether an operator explains a gap that the noise of all the others has hidden."""
    is_far_slower = part.slow_seconds > _FAR_SLOWER * part.fast_seconds
    return part.operator != OUTSIDE and is_far_slower and part.share > 0.5


def _parts(
    slow: Profile,
    fast: Profile,
    gap_seconds: float,
    library: Callable[[Profile, str], str],
    *,
    by_shape: bool,
) -> tuple[Part, ...]:
    """Split the gap by operator, and return the largest parts. `whole` is the gap in seconds."""
    sides = _grouped(slow, by_shape), _grouped(fast, by_shape)
    parts: dict[tuple[str, ...], Part] = {}
    for key in {**sides[0], **sides[1]}:
        seconds = [sum(operator.seconds for operator in side[key]) for side in sides]
        inner = [
            max(side[key], key=lambda operator: operator.seconds).inner if side[key] else ""
            for side in sides
        ]
        share = (seconds[0] - seconds[1]) / gap_seconds
        name = inner[0] if inner[0] == inner[1] != "" else key[0]
        libraries = library(slow, inner[0]), library(fast, inner[1])
        # A layer's forward and backward pass may both come down to one operator.
        label = name, key[1], *libraries
        if earlier := parts.get(label):
            share += earlier.share
            seconds = [seconds[0] + earlier.slow_seconds, seconds[1] + earlier.fast_seconds]
        parts[label] = Part(name, key[1], share, seconds[0], seconds[1], *libraries)
    return tuple(sorted(parts.values(), key=lambda part: -part.share)[:_KEPT])


def _grouped(profile: Profile, by_shape: bool) -> dict[tuple[str, str], list[Operator]]:
    rest = max(profile.seconds - sum(operator.seconds for operator in profile.operators), 0)
    groups = defaultdict(list)
    for operator in (*profile.operators, Operator(OUTSIDE, "", "", rest)):
        groups[operator.name, operator.shapes if by_shape else ""].append(operator)
    return groups


def _library(fingerprint: Fingerprint | None, profile: Profile, inner: str, on_gpu: bool) -> str:
    if not (fingerprint and inner):
        return ""
    if inner.startswith(("gloo:", "nccl:", "c10d::")):
        return "the collectives of " + ("NCCL" if on_gpu else f"torch {fingerprint.torch}'s gloo")
    own_kernel = f"torch {fingerprint.torch}'s own kernel"
    if on_gpu:
        cublas = f"cuBLAS of CUDA {fingerprint.cuda}" if _BLAS.fullmatch(inner) else own_kernel
        return f"cuDNN {fingerprint.cudnn}" if "cudnn" in inner else cublas
    onednn = f"oneDNN {fingerprint.onednn}"
    blas = BLAS_NAMES.get(fingerprint.blas or "", fingerprint.blas or "its BLAS")
    reported = " ".join(profile.kernels)
    if (
        "mkldnn" in inner
        or "ipex" in inner
        or ("convolution" in inner and "convolution" in reported)
    ):
        return onednn
    if _BLAS.fullmatch(inner):
        return onednn if "oneDNN matmul" in reported and "GEMM" not in reported else blas
    return f"{own_kernel} over {blas}" if _ON_BLAS.search(inner) else own_kernel
