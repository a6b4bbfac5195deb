"""A binary search over points, each measured in turns with the good end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torchmatrix.analysis.questions import open_cases
from torchmatrix.builder.builder import Builder
from torchmatrix.builder.prepared import Prepared, ReadyBuild
from torchmatrix.commands.bisect.changes import change_in, error_type, first_calls, step_of
from torchmatrix.commands.bisect.points import Point
from torchmatrix.commands.bisect.state import (
    Bisection,
    BisectStep,
    Change,
    StageResult,
    save_bisection,
)
from torchmatrix.method.parameters import FULL_SHARE, MOST_ROUNDS
from torchmatrix.method.rounds import Limits
from torchmatrix.method.stopping import is_look
from torchmatrix.method.times import Times
from torchmatrix.model.build import Build
from torchmatrix.model.case import Case
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import BuildError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.names import slug
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import Run
from torchmatrix.report.figures import plural
from torchmatrix.runner.measurement import PROFILE_SHARE, PROFILE_TURNS, SAMPLED_SECONDS
from torchmatrix.runner.runner import Runner
from torchmatrix.runner.stages import run_stages
from torchmatrix.system import console

# These changes show in the full run, and need no more rounds.
_OF_RESULTS = ("output", "failure", "memory")


@dataclass
class BisectSearch:
    builder: Builder
    runner: Runner
    matrix: Matrix
    metric: str | None  # None: whichever has changed
    folder: Path
    state: Bisection
    stopped: str = ""  # why there was nothing to search for
    bracket: tuple[str, str] | None = None  # The change lies between these points.
    # This holds the dependencies of the builds that have their own, by the build's name.
    dependencies: dict[str, Dependencies] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.builder = replace(self.builder, dependencies=self.dependencies)

    @property
    def budget(self) -> float:
        return self.state.budget

    def locate(
        self, kind: str, points: Sequence[Point], known: StageResult | None = None
    ) -> StageResult | None:
        """Find the point at which the change happens, or return None if the two ends do not differ.

        `known` is what an earlier, coarser stage has found.
        """
        self._save(self.state)
        good, bad = self.builder.prepare_all([points[0].build, points[-1].build])
        cases = self.runner.cases_for(self.matrix, [good, bad])
        if known:
            cases = [case for case in cases if case.name == known.change.case]
        metric = known.change.metric if known else self.metric
        if not (change := self.change_between(kind, good, bad, cases, metric)):
            return None
        [case] = [case for case in cases if case.name == change.case]
        low, high = self.narrow(points, good, case, change)
        before = self._stored_step(points[low]) if low else BisectStep(points[0].name, "unchanged")
        after = self._stored_step(points[high])
        assert before and after
        skipped = tuple(point.name for point in points[low + 1 : high])
        return StageResult(kind, change, before, after, skipped)

    def narrow(
        self, points: Sequence[Point], good: ReadyBuild, case: Case, change: Change
    ) -> tuple[int, int]:
        """Return the indexes of the last unchanged point and the first changed one.

        The first point is already known to be unchanged, and the last to be changed.
        """
        low, high, tried = 0, len(points) - 1, set()
        while untried := [index for index in range(low + 1, high) if index not in tried]:
            middle = min(untried, key=lambda index: abs(2 * index - low - high))
            tried.add(middle)
            self.bracket = points[low].name, points[high].name
            ends = f"{points[low].name} and {points[high].name}"
            console.say(f"The search has {plural(len(untried), 'candidate')} left between {ends}.")
            side = self.step_at(points[middle], good, case, change).side
            if side == "unchanged":
                low = middle
            elif side == "changed":
                high = middle
        return low, high

    def step_at(self, point: Point, good: ReadyBuild, case: Case, change: Change) -> BisectStep:
        return self._stored_step(point) or self._try(point, good, case, change)

    def change_between(
        self,
        kind: str,
        good: ReadyBuild,
        bad: ReadyBuild,
        cases: Sequence[Case],
        metric: str | None,
    ) -> Change | None:
        self._save(self.state)
        return self.state.changes.get(kind) or self._compare_ends(kind, good, bad, cases, metric)

    def folder_of(self, build: Build) -> Path:
        return self.folder / slug(build.name.split()[0])

    def emptied_folder(self, build: Build) -> Path:
        folder = self.folder_of(build)
        for unfinished in (*folder.glob("run.json"), *folder.glob("rounds/*.json")):
            unfinished.unlink()
        return folder

    def _compare_ends(
        self,
        kind: str,
        good: ReadyBuild,
        bad: ReadyBuild,
        cases: Sequence[Case],
        metric: str | None,
    ) -> Change | None:
        def wanted(run: Run) -> Sequence[str]:
            if len(run.rounds) == 1 and (metric in _OF_RESULTS or change_in(run, metric)):
                return []
            if metric == "first-call" and is_look(run) and len(run.rounds) < MOST_ROUNDS:
                comparisons = first_calls(replace(run, ended="settled"))
                return [
                    comparison.case for comparison in comparisons if comparison.verdict == "unsure"
                ]
            return open_cases(run)

        is_full, is_mixed = metric != "first-call", bool(self.dependencies)
        run = self._measure(good, bad, cases, wanted, has_full_run=is_full, is_profiled=is_mixed)
        change = change_in(run, metric)
        if change is None:
            self.stopped = _nothing_to_bisect(run, metric)
            return None
        needs_full_run = change.metric in _OF_RESULTS or bool(Times(run).span(change.case))
        change = replace(change, needs_full_run=needs_full_run)
        step = step_of(run, change)
        if is_mixed and change.failure:
            # A mix may fail for reasons of its own, so remember which exception the bad end raises.
            change = replace(change, error=error_type(run, change.case))
        note = f"the bad end: {step.note}" if change.metric == "memory" else "the bad end"
        step = replace(step, side="changed", note=note)
        changes = {**self.state.changes, kind: change}
        self._save(replace(self.state, changes=changes, steps=(*self.state.steps, step)))
        return change

    def _try(self, point: Point, good: ReadyBuild, case: Case, change: Change) -> BisectStep:
        console.say(f"Trying {point.name}.")
        prepared = self._prepare(point, good)
        if isinstance(prepared, ReadyBuild):
            wanted = partial(_until_placed, change)
            run = self._measure(good, prepared, [case], wanted, has_full_run=change.needs_full_run)
            step = step_of(run, change)
        elif isinstance(prepared.error, BuildError):
            step = BisectStep(point.name, "skipped", f"cannot be installed: {prepared.error}")
        else:
            # This is the machine's fault, so no step is stored and a resume tries the point again.
            raise prepared.error
        self._save(replace(self.state, steps=(*self.state.steps, step)))
        console.say(f"{point.name}: {step.side}")
        return step

    def _prepare(self, point: Point, good: ReadyBuild) -> Prepared:
        """Prepare a point's build, with the good end's Python if there is a package for it.

        That way only torch differs between the two.
        """
        python = ".".join(map(str, numbers(good.fingerprint.python)[:2]))
        if python in point.pythons and python != point.build.python:
            [prepared] = self.builder.prepare([replace(point.build, python=python)])
            if isinstance(prepared, ReadyBuild):
                return prepared
        return self.builder.prepare([point.build])[0]

    def _measure(
        self,
        good: ReadyBuild,
        candidate: ReadyBuild,
        cases: Sequence[Case],
        wanted: Callable[[Run], Sequence[str]],
        *,
        has_full_run: bool,
        is_profiled: bool = False,
    ) -> Run:
        plan = self.runner.quick_plan(self.budget)
        plan = replace(plan, full_seconds=FULL_SHARE * self.budget if has_full_run else 0)
        plan = replace(plan, checks_old_files=self.metric in (None, "output"))
        run = self.runner.new_run([good, candidate], cases, plan)
        folder = self.emptied_folder(candidate.build)
        with self.runner.start(run, [good, candidate], cases, folder) as measurement:
            run_stages(measurement, Limits(self.budget), wanted)
            if is_profiled:
                measurement.profile(self.budget * PROFILE_SHARE, PROFILE_TURNS)
                measurement.sample(SAMPLED_SECONDS)
        return measurement.run

    def _stored_step(self, point: Point) -> BisectStep | None:
        return next((step for step in self.state.steps if step.point == point.name), None)

    def _save(self, state: Bisection) -> None:
        self.state = state
        save_bisection(self.folder, state)


def _until_placed(change: Change, run: Run) -> Sequence[str]:
    """Return the case as wanted, until it is known which side of the change the build is on."""
    step, count = step_of(replace(run, ended="settled"), change), len(run.rounds)
    if not step.comparison or count == MOST_ROUNDS:
        return []
    is_placed = is_look(run) and step.side != "skipped"
    return [] if is_placed else [change.case]


def _nothing_to_bisect(run: Run, metric: str | None) -> str:
    good, bad = (build.name for build in run.builds)
    outcomes = [outcome for finished in run.rounds for outcome in finished.outcomes]
    what = f"No change in {metric}" if metric else "No change"
    why = f" ({outcomes[0].case}: {outcomes[0].reason})" if outcomes else ""
    return (
        f"{what} is established between {good} and {bad}{why}, so there is nothing to bisect there."
    )
