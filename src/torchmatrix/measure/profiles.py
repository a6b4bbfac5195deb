"""One case under the profiler, in turns like its timing, so that drift hits all builds alike."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from torchmatrix.measure.worker import SETUP_LIMIT, Worker, ask_all, close_cases
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Conditions,
    Failure,
    Operator,
    Profiled,
    ProfileTurn,
    ReadConditions,
    Reply,
    Request,
)
from torchmatrix.model.run import Profile

_MOST_STEPS = 20  # the profiler takes far longer to read an event than to record it
_KEPT = 40


def profiles(case: Case, workers: Sequence[Worker], steps: int, turns: int) -> list[Profile]:
    """A build that cannot be profiled is left out."""
    in_python = [worker for worker in workers if worker.spec.frontend == "python"]
    limit, steps = SETUP_LIMIT + case.time_limit, min(steps, _MOST_STEPS)
    opened = ask_all(in_python, lambda worker: worker.open(case, checking=False))
    conditions = _one_by_one(list(opened), ReadConditions(steps), limit)
    taken: dict[Worker, list[Profiled]] = {worker: [] for worker in conditions}
    for _ in range(turns):
        # In the reverse of the last order, which cancels a steady drift.
        replies = _one_by_one(list(reversed(taken)), ProfileTurn(steps), limit)
        taken = {worker: [*taken[worker], reply] for worker, reply in replies.items()}
    close_cases(in_python)
    return [_profile(w.name, case.name, conditions[w], taken[w]) for w in in_python if w in taken]


def _one_by_one(
    workers: Sequence[Worker], request: Request[Reply], limit: float
) -> dict[Worker, Reply]:
    replies = {}
    for worker in workers:
        with suppress(Failure):
            replies[worker] = worker.ask(request, limit)
    return replies


def _profile(build: str, case: str, conditions: Conditions, turns: list[Profiled]) -> Profile:
    # The middle half of the turns, whole, so that the operators still add up to the step.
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
    operators += [Operator(name, "other shapes", name, _short(s)) for name, s in rest.items()]
    step = _short(statistics.fmean(turn.seconds for turn in kept))
    return Profile(build, case, step, tuple(operators), **vars(conditions))


def _short(seconds: float) -> float:
    return float(f"{seconds:.4g}")
