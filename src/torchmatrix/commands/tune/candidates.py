"""The settings that `tune` tries, and which of them a race has ruled out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchmatrix.analysis.cells import cells_of
from torchmatrix.method.estimate import estimate
from torchmatrix.method.times import Times
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.options import OPTIONS
from torchmatrix.model.preloads import ALLOCATORS, RUNTIMES
from torchmatrix.model.protocol import Fingerprint, Machine
from torchmatrix.model.run import Run
from torchmatrix.model.variation import Variation

LEAST_GAIN = 1.03  # A few rounds cannot show a smaller gain.
_BINDING = {"OMP_PROC_BIND": "close", "OMP_PLACES": "cores"}
_COMPACT = {"KMP_AFFINITY": "granularity=fine,compact,1,0"}
# These are the values that --skip takes.
GROUPS = (
    *("allocator", "huge_pages", "binding", "waiting", "openmp", "threads"),
    *(name for name, option in OPTIONS.items() if option.tunable),
)


@dataclass(frozen=True)
class Candidate:
    name: str
    group: str  # At most one candidate of a group can be chosen.
    variation: Variation


@dataclass(frozen=True)
class Trial:
    """A trial says how a candidate fared against the best settings so far.

    Its speedup is not confirmed.
    """

    candidate: Candidate
    speedup: float | None = None
    rounds: int = 0
    problem: str = ""


def waves(
    fingerprint: Fingerprint,
    machine: Machine,
    cases: Sequence[Case],
    *,
    lossy: bool,
    replicas: bool = False,
) -> list[list[Candidate]]:
    """Return the candidates, in the groups in which they are raced.

    The likeliest large gains come first, since the budget may not reach the rest.
    """
    fixed = {key for case in cases for key in case.options}
    on_gpu = any(is_on_gpu(case) for case in cases)
    options = [
        *_options(fingerprint, machine, on_gpu, lossy),
        *(_copies(machine) if replicas else ()),
    ]
    if any(case.workload.kind.is_server for case in cases):
        # Only environment variables reach a server's processes, and the thread count is the one
        # option that they can set.
        options = [option for option in options if option.variation.options.keys() == {"threads"}]
    options = [option for option in options if fixed.isdisjoint(option.variation.options)]
    steady = Candidate("the steady allocator", "allocator", Variation(allocator="steady"))
    preloaded = [Candidate(name, "allocator", Variation(allocator=name)) for name in ALLOCATORS]
    return [
        [steady, *(option for option in options if option.group not in ("mode", "onednn"))],
        [option for option in options if option.group == "mode"],
        [*(option for option in options if option.group == "onednn"), *_environment(fingerprint)],
        preloaded,
    ]


def _cores(machine: Machine) -> int:
    return min(machine.cores, math.ceil(machine.quota or machine.cores))


def _copies(machine: Machine) -> Iterator[Candidate]:
    """Yield candidates that share the cores out among several replicas.

    Each replica needs memory of its own, so there are at most eight.
    """
    cores = _cores(machine)
    for copies in (count for count in (2, 4, 8) if count <= cores):
        options = {"replicas": copies, "threads": cores // copies}
        name = f"replicas={copies}, threads={cores // copies}"
        yield Candidate(name, "threads", Variation(options=options))


def _options(
    fingerprint: Fingerprint, machine: Machine, on_gpu: bool, lossy: bool
) -> Iterator[Candidate]:
    cores = _cores(machine)
    for threads in sorted({1, cores // 4, cores // 2, cores} - {0, fingerprint.threads or 0}):
        yield Candidate(f"threads={threads}", "threads", Variation(options={"threads": threads}))
    for name, option in OPTIONS.items():
        tunable = option.tunable
        if tunable is None or (option.cuda_only and not on_gpu):
            continue
        if tunable.value in option.lossy and not lossy:
            continue
        if tunable.needs is None or getattr(fingerprint, tunable.needs):
            yield Candidate(tunable.label, name, Variation(options={name: tunable.value}))


def _environment(fingerprint: Fingerprint) -> Iterator[Candidate]:
    has_kmp = bool({"intel", "llvm"} & set(fingerprint.openmp))
    huge = {"THP_MEM_ALLOC_ENABLE": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    yield Candidate("huge pages", "huge_pages", Variation(huge))
    yield Candidate(
        "threads bound to cores", "binding", Variation(_COMPACT if has_kmp else _BINDING)
    )
    for policy, blocktime in (("active", "infinite"), ("passive", "0")):
        env = {"OMP_WAIT_POLICY": policy, **({"KMP_BLOCKTIME": blocktime} if has_kmp else {})}
        yield Candidate(f"{policy} waiting", "waiting", Variation(env))
    for name in RUNTIMES:
        if name not in fingerprint.openmp:
            label = {"intel": "Intel", "gnu": "GNU"}[name]
            yield Candidate(f"{label} OpenMP", "openmp", Variation(openmp=name))


def trials(run: Run, candidates: Sequence[Candidate]) -> list[Trial]:
    """Return how each candidate fared against the run's first build, the fastest first."""
    times, base = Times(run), run.builds[0].name
    cases = [case.name for case in run.cases if times.seconds((base, case.name))]
    results = []
    for candidate in candidates:
        cells = cells_of(times, [(candidate.name, case) for case in cases])
        problems = [cell.outcome.reason for cell in cells if cell.outcome]
        problems += [
            "it changes the outputs"
            for cell in cells
            if cell.agreement and cell.agreement.disqualifies
        ]
        ratios = [times.ratios((candidate.name, case), (base, case)) for case in cases]
        if problems or not (cases and all(ratios)):
            results.append(Trial(candidate, problem=(problems or ["it was not timed"])[0]))
        else:
            gain = estimate(*ratios)
            results.append(Trial(candidate, math.exp(gain.mean), gain.rounds))
    return sorted(results, key=lambda trial: -(trial.speedup or 0))


def leaders(results: Sequence[Trial], rounds: int) -> list[Trial]:
    """Return the trials that are worth another round.

    The bar rises with the rounds, and the number that may stay is halved each time.
    """
    bar = (0.95, 1.0, 1.02, LEAST_GAIN)[min(rounds, 4) - 1]
    running = [trial for trial in results if trial.rounds == rounds and (trial.speedup or 0) >= bar]
    return running[: max(3, math.ceil(len(results) / 2 ** (rounds - 1)))]
