"""One case in one round: every build takes short turns, so that drift hits them all alike."""

import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchmatrix.measure.bundle import opening
from torchmatrix.measure.worker import Failure, Worker
from torchmatrix.model.case import Case
from torchmatrix.model.run import Outcome, Plan, Sample, Work

SETUP_LIMIT = 600.0
_MOST_STEPS = 200_000
_PREEMPTED = 0.1  # of a turn spent waiting for a core
_PATIENCE = 2.0  # seconds of crowded turns to sit out: about what a round's start costs

Lap = dict[str, dict[str, Any]]  # one turn of each build


def send_open(worker: Worker, case: Case, *, checking: bool, **options: str) -> None:
    contender = worker.contender
    # Importing in the supervisor may start CUDA, which no child could then use.
    can_share = "cuda" not in contender.devices or contender.gpu_problem
    worker.send(
        "open",
        max(SETUP_LIMIT, case.time_limit),
        **opening(case),
        options={**contender.options, **case.options, **options},
        preload=worker.shareable.get(case.workload.name, []) if can_share else [],
        checking=checking,
        frontend=contender.frontend,
        extension=contender.extension,
    )


@dataclass
class _Tally:
    work: Work
    first_call: float = 0.0
    turns: list[dict[str, Any]] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)  # of memory, in dropped turns too
    latencies: Counter[int] = field(default_factory=Counter)


class Turns:
    def __init__(
        self, case: Case, workers: Sequence[Worker], plan: Plan, shuffler: random.Random, steps: int
    ) -> None:
        self._case, self._plan, self._shuffler = case, plan, shuffler
        self._workers = list(workers)
        self._tallies: dict[str, _Tally] = {}
        # The same in every build, so that a net in training is in the same state in each.
        self.steps = steps
        self.outcomes: list[Outcome] = []
        self.phases: dict[str, float] = {}
        self.crowded_seconds = 0.0
        self.found_calm = False

    def take(self, *, is_patient: bool = True) -> list[Sample]:
        started = time.monotonic()
        self._shuffler.shuffle(self._workers)
        for worker in self._workers:
            send_open(worker, self._case, checking=False)
        opened = self._each("setup", lambda worker: worker.reply())
        for worker in self._workers:
            work = opened[worker.name]
            worker.shareable.setdefault(self._case.workload.name, work.pop("shareable", []))
            self._tallies[worker.name] = _Tally(Work(**work))
        set_up = time.monotonic()
        for name, turn in self._turn("the first call", 1).items():
            self._tallies[name].first_call = turn["seconds"]
        step_seconds = self._warm_up()
        self.phases = {"setup": set_up - started, "warm-up": time.monotonic() - set_up}
        # After a thaw the caches are cold and the threads asleep. A long step does not notice.
        warm = max(1, self.steps // 10) if step_seconds < self._plan.turn_seconds else 0
        on_gpu = self._case.device == "cuda"
        for lap in self._laps(self._turn_count(step_seconds), warm, _PATIENCE * is_patient):
            for name, turn in lap.items():
                self._tallies[name].turns.append(turn)
                if not on_gpu:
                    self._count_latencies(name, turn)
        if on_gpu:
            for name, turn in self._turn("a step", self.steps, warm, each=1).items():
                self._count_latencies(name, turn)
        self._each("its end", lambda worker: worker.ask("close", SETUP_LIMIT))
        return [self._sample(worker.name) for worker in self._workers]

    def _laps(self, count: int, warm: int, patience: float) -> list[Lap]:
        """Those that another program crowded are taken again, and count only if all were."""
        calm: list[Lap] = []
        crowded: list[Lap] = []
        while self._workers and len(calm) < count:
            if len(calm) + len(crowded) >= count and self.crowded_seconds >= patience:
                break
            started, pair = time.monotonic(), []
            self._shuffler.shuffle(self._workers)
            for _ in range(min(count, 2)):
                pair.append(self._turn("a step", self.steps, warm))
                self._workers.reverse()  # an order and its reverse cancel a steady drift
                for name, turn in pair[-1].items():
                    self._tallies[name].peaks.append(turn["peak_memory"])
            if self._is_crowded(pair):
                crowded += pair
                self.crowded_seconds += time.monotonic() - started
            else:
                calm += pair
        self.found_calm = bool(calm)
        self.phases["dropped turns"] = self.crowded_seconds if calm else 0
        return calm or crowded

    def _is_crowded(self, laps: Sequence[Lap]) -> bool:
        """Blind to which build it helps: all waited for a core, and not for their own threads."""
        all_waited = any(
            all(turn["waited"] > _PREEMPTED * turn["seconds"] * self.steps for turn in lap.values())
            for lap in laps
        )
        # Every build is frozen now, so whatever runs is someone else's.
        asked = (
            self._each("a step", lambda worker: worker.ask("others", 10), 1) if all_waited else {}
        )
        return any(reply["running"] for reply in asked.values())

    def _warm_up(self) -> float:
        """Runs untimed turns until they are about the planned length. Gives a step's time."""
        typical, turn_seconds = 0.0, self._plan.turn_seconds
        for attempt in range(5):
            times = [turn["seconds"] for turn in self._turn("a step", self.steps).values()]
            if not times:
                break
            typical, tried = statistics.geometric_mean(times), self.steps
            longest = min(10 * turn_seconds / max(times), _MOST_STEPS)
            self.steps = max(1, round(min(turn_seconds / typical, longest)))
            if self.steps <= 2 * tried and (attempt or typical > turn_seconds):
                break
        return typical

    def _turn_count(self, step_seconds: float) -> int:
        """Long steps get fewer turns, in pairs, and very long ones a single turn."""
        plan = self._plan
        if step_seconds > 100 * plan.turn_seconds:
            return 1
        pairs = round(plan.turns * plan.turn_seconds / max(step_seconds, plan.turn_seconds) * 0.75)
        return min(plan.turns, 2 * max(1, pairs))

    def _turn(self, what: str, steps: int, warm: int = 0, each: int = 0) -> dict[str, Any]:
        def ask(worker: Worker) -> dict[str, Any]:
            limit = self._case.with_defaults(worker.contender.options).time_limit
            return worker.ask("turn", limit, steps=steps, warm=warm, each=each)

        return self._each(what, ask)

    def _each(
        self, what: str, ask: Callable[[Worker], dict[str, Any]], most: int | None = None
    ) -> dict[str, Any]:
        """Asks each worker in turn. One that fails is out, and the others go on."""
        replies = {}
        for worker in self._workers[:most]:
            try:
                replies[worker.name] = ask(worker)
            except Failure as failure:
                self._workers.remove(worker)
                self.outcomes.append(outcome_of(failure, worker, self._case, what))
        return replies

    def _count_latencies(self, name: str, turn: dict[str, Any]) -> None:
        self._tallies[name].latencies.update({int(k): n for k, n in turn["latencies"].items()})

    def _sample(self, name: str) -> Sample:
        tally = self._tallies[name]
        peaks, half = tally.peaks, len(tally.peaks) // 2
        growth_per_turn = (peaks[-1] - peaks[-1 - half]) / max(half, 1)
        return Sample(
            build=name,
            case=self._case.name,
            turns=tuple(float(f"{turn['seconds']:.6g}") for turn in tally.turns),
            steps=self.steps,
            first_call=tally.first_call,
            faults=round(statistics.fmean(turn["faults"] for turn in tally.turns), 2),
            peak_memory=peaks[-1],
            peak_gpu_memory=tally.turns[-1]["peak_gpu_memory"],
            latencies=dict(sorted(tally.latencies.items())),
            work=tally.work,
            growth=round(growth_per_turn * (len(tally.turns) // 2)),
        )


def outcome_of(failure: Failure, worker: Worker, case: Case, what: str) -> Outcome:
    """Also ends the failed child, so that it holds no memory while the others are timed."""
    if worker.is_running:
        try:
            worker.ask("close", SETUP_LIMIT)
        except Failure:
            worker.close()
    reason = failure.reason
    if failure.kind == "timeout" and reason.startswith("had not"):
        reason = f"{what} {reason}"
    elif failure.kind == "crashed":
        reason = f"{reason} during {what}"
    return Outcome(worker.name, case.name, failure.kind, reason, failure.detail)
