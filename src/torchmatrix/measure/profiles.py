"""One case under the profiler, in turns like its timing, so that drift hits all builds alike."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from torchmatrix.measure.worker import SETUP_LIMIT, Worker, ask_all, close_cases
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Conditions,
    Failure,
    Kernel,
    Operator,
    Profiled,
    ProfileTurn,
    ReadConditions,
    Reply,
    Request,
    SampleTurn,
    Turn,
)
from torchmatrix.model.run import Profile, Sampling

_MOST_STEPS = 20  # The profiler takes far longer to read an event than to record it.
_KEPT = 40
_WARM_UP_PARTS = 10  # A tenth as many steps come before those that are sampled.
_NAME_LENGTH = 240  # A kernel's name is cut to this, since template arguments can fill pages.


def profiles(case: Case, workers: Sequence[Worker], steps: int, turns: int) -> list[Profile]:
    """Profile a case in each build, and leave out any build that cannot be profiled."""
    in_python = [worker for worker in workers if worker.spec.frontend == "python"]
    limit = SETUP_LIMIT + case.time_limit
    # Profile the end of a turn of the usual length, since any build's first steps after a thaw are
    # slow.
    turn = ProfileTurn(min(steps, _MOST_STEPS), warm=max(steps - _MOST_STEPS, steps // 10))
    opened = ask_all(in_python, lambda worker: worker.open(case, checking=False))
    conditions = _one_by_one(list(opened), ReadConditions(turn.steps), limit)
    taken: dict[Worker, list[Profiled]] = {worker: [] for worker in conditions}
    for _ in range(turns):
        # Reverse the order each time, which cancels a steady drift.
        replies = _one_by_one(list(reversed(taken)), turn, limit)
        taken = {worker: [*taken[worker], reply] for worker, reply in replies.items()}
    close_cases(in_python)
    return [
        _profile(worker.name, case.name, conditions[worker], taken[worker])
        for worker in in_python
        if worker in taken
    ]


def samplings(case: Case, workers: Sequence[Worker], steps: Mapping[str, int]) -> list[Sampling]:
    """Sample the Python stacks of each build for its number of `steps`, if that can be done."""
    sampled, limit = [], SETUP_LIMIT + case.time_limit
    for worker in (worker for worker in workers if worker.spec.frontend == "python"):
        count = steps.get(worker.name, 1)
        with suppress(Failure):
            worker.open(case, checking=False, is_sampled=True)()
            for warm_up in (1, max(count // _WARM_UP_PARTS, 1)):
                worker.ask(Turn(warm_up), limit)
            sampled.append(Sampling(worker.name, case.name, worker.ask(SampleTurn(count), limit)))
        close_cases([worker])
    return sampled


def _one_by_one(
    workers: Sequence[Worker], request: Request[Reply], limit: float
) -> dict[Worker, Reply]:
    replies = {}
    for worker in workers:
        with suppress(Failure):
            replies[worker] = worker.ask(request, limit)
    return replies


def _profile(build: str, case: str, conditions: Conditions, turns: list[Profiled]) -> Profile:
    # Keep the middle half of the turns, each whole, so that the operators still add up to the step.
    ordered, cut = sorted(turns, key=lambda turn: turn.seconds), len(turns) // 4
    kept = ordered[cut : len(ordered) - cut]
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    inner = {}
    for turn in kept:
        for operator in turn.operators:
            seconds[operator.name, operator.shapes] += operator.seconds / len(kept)
            inner[operator.name, operator.shapes] = operator.inner
    largest = sorted(seconds, key=lambda key: -seconds[key])
    # Beyond the largest, shapes are merged, which keeps each operator's total.
    rest: dict[str, float] = defaultdict(float)
    for key in largest[_KEPT:]:
        rest[key[0]] += seconds[key]
    operators = [Operator(*key, inner[key], _short(seconds[key])) for key in largest[:_KEPT]]
    operators += [
        Operator(name, "other shapes", name, _short(total)) for name, total in rest.items()
    ]
    step = _short(statistics.fmean(turn.seconds for turn in kept))
    busy = [turn.gpu_seconds for turn in kept if turn.gpu_seconds is not None]
    return Profile(
        build=build,
        case=case,
        seconds=step,
        operators=tuple(operators),
        gpu_kernels=_mean_kernels(kept),
        gpu_seconds=_short(statistics.fmean(busy)) if busy else None,
        communication=tuple(
            _short(statistics.fmean(rank))
            for rank in zip(*(turn.communication for turn in kept), strict=False)
        ),
        **vars(conditions),
    )


def _mean_kernels(turns: Sequence[Profiled]) -> tuple[Kernel, ...]:
    by_name: dict[str, list[Kernel]] = defaultdict(list)
    for turn in turns:
        for kernel in turn.gpu_kernels:
            by_name[kernel.name[:_NAME_LENGTH]].append(kernel)
    means = [
        Kernel(
            name=name,
            launches=round(sum(kernel.launches for kernel in kernels) / len(turns), 2),
            seconds=_short(sum(kernel.seconds for kernel in kernels) / len(turns)),
        )
        for name, kernels in by_name.items()
    ]
    return tuple(sorted(means, key=lambda kernel: -kernel.seconds))


def _short(seconds: float) -> float:
    return float(f"{seconds:.4g}")
