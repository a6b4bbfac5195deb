"""A round while its stages add to it."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torchmatrix.measure.followed import FollowedRun
from torchmatrix.measure.history import History
from torchmatrix.measure.pressure import total_pressure
from torchmatrix.measure.worker import Worker
from torchmatrix.model.case import Case
from torchmatrix.model.run import Agreement, Coverage, Pressure, Round, Sample


@dataclass(frozen=True)
class TimedSweep:
    """These cases have taken turns together. A case that is in no sweep counts as its own sweep."""

    cases: list[Case]
    group: list[Worker]
    fits_in_memory: bool  # All of its cells could be open at once.


@dataclass(frozen=True)
class FullRun:
    case: Case
    group: list[Worker]
    by_build: dict[str, FollowedRun]
    allowed_seconds: float


@dataclass
class RoundDraft:
    number: int
    history: History
    cases: list[Case]
    groups: list[list[Worker]] = field(default_factory=list)
    sweeps: list[TimedSweep] = field(default_factory=list)
    full_runs: list[FullRun] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)
    sweep_agreements: list[Agreement] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    imports: dict[str, float] = field(default_factory=dict)
    pressures: list[Pressure] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def __post_init__(self) -> None:
        self._started = time.monotonic()
        self._earlier_outcomes = len(self.history.outcomes)
        self._earlier_retries = len(self.history.retried)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.phases[name] += time.monotonic() - started

    def finished(self) -> Round:
        return Round(
            number=self.number,
            seconds=round(time.monotonic() - self._started, 3),
            samples=tuple(self.samples),
            outcomes=tuple(self.history.outcomes.values())[self._earlier_outcomes :],
            agreements=tuple(self.agreements),
            sweep_agreements=tuple(self.sweep_agreements),
            imports=dict(sorted(self.imports.items())),
            pressure=total_pressure(self.pressures),
            phases={name: round(seconds, 3) for name, seconds in self.phases.items()},
            coverage=tuple(self.coverage),
            retried=tuple(self.history.retried[self._earlier_retries :]),
        )
