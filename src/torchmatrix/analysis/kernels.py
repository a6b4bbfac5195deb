"""What the GPU did in a step: how much of the time it worked, and in which kernels."""

from dataclasses import replace

from torchmatrix.model.comparison import Timing
from torchmatrix.model.explanation import KernelChange
from torchmatrix.model.protocol import Kernel
from torchmatrix.model.run import Profile

# Launches overlap with kernels, so a GPU that works for less than this share of a step is waiting
# for the CPU.
_KERNEL_BOUND = 0.8
_NOTABLE = 0.02  # A kernel's change is listed above this share of the slow build's kernel time.
_KEPT = 12


def with_kernel_share(timing: Timing, profile: Profile | None) -> Timing:
    """Return the timing with the share of a step that the GPU spends in kernels.

    The share is of the timed step, since the profiler slows the launches and not the kernels.
    """
    if profile is None or profile.gpu_seconds is None:
        return timing
    share = min(profile.gpu_seconds / timing.seconds, 1.0)
    if share >= _KERNEL_BOUND:
        return replace(timing, kernel_share=share, bound="kernel-bound")
    return replace(timing, kernel_share=share, bound="launch-bound")


def kernel_changes(slow: Profile, fast: Profile) -> tuple[KernelChange, ...]:
    if not (slow.gpu_kernels and fast.gpu_kernels):
        return ()
    in_slow, in_fast = (
        {kernel.name: kernel for kernel in profile.gpu_kernels} for profile in (slow, fast)
    )
    notable = _NOTABLE * sum(kernel.seconds for kernel in slow.gpu_kernels)
    changes = []
    for name in {**in_slow, **in_fast}:
        absent = Kernel(name, launches=0, seconds=0)
        ours, theirs = in_slow.get(name, absent), in_fast.get(name, absent)
        change = KernelChange(
            name, "changed", ours.launches, theirs.launches, ours.seconds, theirs.seconds
        )
        if name not in in_fast:
            changes.append(replace(change, change="added"))
        elif name not in in_slow:
            changes.append(replace(change, change="removed"))
        elif ours.launches != theirs.launches or abs(ours.seconds - theirs.seconds) > notable:
            changes.append(change)
    changes.sort(key=lambda change: -abs(change.slow_seconds - change.fast_seconds))
    return tuple(changes[:_KEPT])
