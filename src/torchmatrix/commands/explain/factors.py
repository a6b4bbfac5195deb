"""The settings that may cause a gap, and how to make each one equal."""

import re
from dataclasses import dataclass, field

from torchmatrix.analysis import differences
from torchmatrix.model.case import Case, spelled
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.explanation import BuildDifference
from torchmatrix.model.options import OPTIONS, Option, Value
from torchmatrix.model.preloads import ALLOCATORS
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.run import BuildRecord, Profile
from torchmatrix.model.variation import Variation

_THREADS = r"\w+_NUM_THREADS|OMP_THREAD_LIMIT|(OMP|MKL)_DYNAMIC"
_ALLOCATOR = r"MALLOC_\w+|GLIBC_TUNABLES|THP_MEM_ALLOC_ENABLE|(TC|MI)MALLOC_\w+"
_OPENMP = r"(KMP|GOMP)_\w+|OMP_(WAIT_POLICY|PROC_BIND|PLACES|SCHEDULE)"
_ISA = r"\w+_MAX_CPU_ISA|MKL_ENABLE_INSTRUCTIONS|MKL_CBWR|ATEN_CPU_CAPABILITY|OPENBLAS_CORETYPE"
_CUDA = r"\w+_TF32_\w*OVERRIDE|CUDA_\w+|CUBLAS_\w+|TORCH_CUDNN_\w+|PYTORCH_\w*ALLOC_CONF"
_HAVE_A_FACTOR = ("threads", "onednn", "flush_denormal")
_LEVELS = ("DEFAULT", "AVX2", "AVX512")
# OpenMP runtimes have different defaults, so both builds are given these values.
_SAME_POLICY = {"OMP_WAIT_POLICY": "active", "KMP_BLOCKTIME": "infinite", "OMP_PROC_BIND": "false"}


@dataclass(frozen=True)
class Factor:
    """A factor is a setting, with the changes that make it equal in both builds.

    It is equal already if neither build needs a change.
    """

    name: str
    differing: str = ""
    slow: Variation = field(default_factory=Variation)
    fast: Variation = field(default_factory=Variation)

    @property
    def is_equal(self) -> bool:
        return self.slow == self.fast == Variation()


@dataclass(frozen=True)
class Side:
    """A side is one of the two builds, as it was found to run."""

    record: BuildRecord
    profile: Profile | None  # None for a command or C++, which cannot be profiled

    @property
    def found(self) -> Fingerprint:
        assert self.record.fingerprint
        return self.record.fingerprint

    def value_of(self, option: Option) -> Value | None:
        """Return an option's value as the build sets it, or else as the workload has left it."""
        observed = self.profile.options if self.profile else {}
        return self.record.options.get(option.name, observed.get(option.name, option.neutral))

    def env(self, pattern: str) -> dict[str, str]:
        return {
            name: value
            for name, value in self.found.environment.items()
            if re.fullmatch(pattern, name)
        }

    def preloaded(self, pattern: str) -> list[str]:
        paths = re.split("[: ]", self.record.env.get("LD_PRELOAD", ""))
        return [path for path in paths if re.search(pattern, path)]


def factors(slow: Side, fast: Side, case: Case) -> list[Factor]:
    """Return the settings that may cause the gap, each with a way to make it equal.

    Where it can be done, the slow build takes the fast one's setting.
    """
    on_gpu = is_on_gpu(case)
    makers = [_threads, _onednn, _allocator, _openmp, _instruction_set, _denormals]
    if on_gpu:
        makers.append(_cuda_variables)
    options = [
        _option(slow, fast, option)
        for name, option in OPTIONS.items()
        # An option that the case fixes is equal, whatever the builds say.
        if name not in (*_HAVE_A_FACTOR, *case.options) and (on_gpu or not option.cuda_only)
    ]
    differing = [factor for factor in options if not factor.is_equal]
    return [*(make(slow, fast) for make in makers), *(differing or [Factor("the other options")])]


def has_a_factor(difference: BuildDifference) -> bool:
    """Return whether one of the factors makes this difference between two builds equal."""
    variables = "|".join((_THREADS, _ALLOCATOR, _OPENMP, _ISA, _CUDA, "LD_PRELOAD"))
    is_setting = difference.what in (differences.ALLOCATOR, differences.INSTRUCTION_SET, *OPTIONS)
    return is_setting or bool(re.fullmatch(variables, difference.what))


def _copied(slow: Side, fast: Side, pattern: str) -> tuple[Variation, str]:
    slow_env, fast_env = slow.env(pattern), fast.env(pattern)
    names = [name for name in {**slow_env, **fast_env} if slow_env.get(name) != fast_env.get(name)]
    words = ", ".join(
        f"{name} {slow_env.get(name, 'unset')} against {fast_env.get(name, 'unset')}"
        for name in names
    )
    return Variation({name: fast_env.get(name) for name in names}), words


def _threads(slow: Side, fast: Side) -> Factor:
    change, words = _copied(slow, fast, _THREADS)
    slow_threads, fast_threads = (
        side.profile.threads if side.profile else side.found.threads for side in (slow, fast)
    )
    if slow_threads != fast_threads and fast_threads:
        change, words = (
            change | Variation(options={"threads": fast_threads}),
            f"{slow_threads} against {fast_threads}",
        )
    return Factor("the thread count", words, change)


def _onednn(slow: Side, fast: Side) -> Factor:
    in_slow, in_fast = (
        side.profile.onednn if side.profile else bool(side.found.onednn) for side in (slow, fast)
    )
    if in_slow == in_fast:
        return Factor("oneDNN")
    words = "on against off" if in_slow else "off against on"
    if slow.found.onednn:
        return Factor("oneDNN", words, Variation(options={"onednn": in_fast}))
    return Factor("oneDNN", words, fast=Variation(options={"onednn": False}))


def _allocator(slow: Side, fast: Side) -> Factor:
    change, words = _copied(slow, fast, _ALLOCATOR)
    if slow.found.allocator != fast.found.allocator:
        kept = [*slow.preloaded(r"^(?!.*malloc)."), *fast.preloaded("malloc")]
        fast_allocator = (
            fast.record.allocator if fast.record.allocator in ALLOCATORS else "as-shipped"
        )
        env = {**fast.env(_ALLOCATOR), "LD_PRELOAD": ":".join(kept) or None}
        change |= Variation(env, allocator=fast_allocator)
        words = f"{slow.found.allocator} against {fast.found.allocator}"
    elif words and slow.record.allocator != fast.record.allocator:
        words = f"{slow.record.allocator} against {fast.record.allocator}"
    return Factor("the allocator", words, change)


def _openmp(slow: Side, fast: Side) -> Factor:
    name = "OpenMP's wait policy and binding"
    change, words = _copied(slow, fast, _OPENMP)
    if slow.found.openmp == fast.found.openmp:
        return Factor(name, words, change)
    unset = dict.fromkeys({**slow.env(_OPENMP), **fast.env(_OPENMP)})
    both = Variation({**unset, **_SAME_POLICY})
    runtimes = " against ".join(" + ".join(side.found.openmp) or "none" for side in (slow, fast))
    return Factor(name, words or f"the defaults of {runtimes}", both, both)


def _instruction_set(slow: Side, fast: Side) -> Factor:
    name = "the instruction set"
    change, words = _copied(slow, fast, _ISA)
    levels = slow.found.isa or "", fast.found.isa or ""
    if words or levels[0] == levels[1] or not set(levels) <= set(_LEVELS):
        return Factor(name, words, change)
    # Both get the lower level, because ATen does not check that the CPU or the build has a level
    # that is forced.
    both = Variation({"ATEN_CPU_CAPABILITY": min(levels, key=_LEVELS.index).lower()})
    return Factor(name, " against ".join(levels), both, both)


def _denormals(slow: Side, fast: Side) -> Factor:
    name = "denormal flushing"
    if not (slow.profile and fast.profile):
        return Factor(name)
    slow_flushes, fast_flushes = slow.profile.flush_denormal, fast.profile.flush_denormal
    if slow_flushes != fast_flushes:
        words = "on against off" if slow_flushes else "off against on"
        return Factor(name, words, Variation(options={"flush_denormal": fast_flushes}))
    if slow_flushes or not slow.profile.denormals:
        return Factor(name)
    both = Variation(options={"flush_denormal": True})
    return Factor(name, "off, with denormal values in the model", both, both)


def _cuda_variables(slow: Side, fast: Side) -> Factor:
    change, words = _copied(slow, fast, _CUDA)
    return Factor("CUDA's variables", words, change)


def _option(slow: Side, fast: Side, option: Option) -> Factor:
    name, label = option.name, f"the option {option.name}"
    slow_value, fast_value = slow.value_of(option), fast.value_of(option)
    if slow_value == fast_value:
        return Factor(label)
    words = " against ".join(
        "unset" if value is None else spelled(value) for value in (slow_value, fast_value)
    )
    if fast_value is not None or name in slow.record.options:
        return Factor(label, words, slow=Variation(options={name: fast_value}))
    # The workload sets it in the slow build alone, and no value of ours undoes that.
    return Factor(label, words, fast=Variation(options={name: slow_value}))
