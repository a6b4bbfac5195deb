"""A binary search over points, each measured in turns with the good end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torchmatrix.analysis.questions import open_cases
from torchmatrix.builder.builder import Builder
from torchmatrix.builder.prepared import Prepared, ReadyBuild
from torchmatrix.commands.bisect.changes import change_in, first_calls, step_of
from torchmatrix.commands.bisect.points import Point
from torchmatrix.commands.bisect.state import Bisection, Change, Found, Step, save_bisection
from torchmatrix.method.parameters import FULL_SHARE, MOST_ROUNDS
from torchmatrix.method.schedule import full_run_due
from torchmatrix.method.stopping import is_look
from torchmatrix.method.times import Times
from torchmatrix.model.case import Case
from torchmatrix.model.errors import BuildError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.names import slug
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import Run
from torchmatrix.runner.runner import Runner
from torchmatrix.system import console


@dataclass
class Search:
    builder: Builder
    runner: Runner
    matrix: Matrix
    metric: str | None  # None: whichever has changed
    budget: float  # for each step
    folder: Path
    state: Bisection
    stopped: str = ""  # why there was nothing to search for

    def locate(
        self, kind: str, points: Sequence[Point], known: Found | None = None
    ) -> Found | None:
        """`known` is what an earlier, coarser stage has found."""
        self._save(self.state)
        good, bad = self.builder.prepare_all([points[0].build, points[-1].build])
        cases = self.runner.cases_for(self.matrix, [good, bad])
        if known:
            cases = [case for case in cases if case.name == known.change.case]
        metric = known.change.metric if known else self.metric
        change = self.state.changes.get(kind) or self._compare_ends(kind, good, bad, cases, metric)
        if change is None:
            return None
        [case] = [case for case in cases if case.name == change.case]

        low, high = 0, len(points) - 1
        steps = {low: Step(points[low].name, "unchanged"), high: self._stored_step(points[high])}
        while untried := [index for index in range(low + 1, high) if index not in steps]:
            middle = min(untried, key=lambda index: abs(2 * index - low - high))
            point = points[middle]
            console.say(
                f"{len(untried)} left between {points[low].name} and {points[high].name}: "
                f"trying {point.name}."
            )
            step = steps[middle] = self._stored_step(point) or self._try(point, good, case, change)
            if step.side == "unchanged":
                low = middle
            elif step.side == "changed":
                high = middle
        before, after = steps[low], steps[high]
        assert before and after
        skipped = tuple(point.name for point in points[low + 1 : high])
        return Found(kind, change, before, after, skipped)

    def _compare_ends(
        self,
        kind: str,
        good: ReadyBuild,
        bad: ReadyBuild,
        cases: Sequence[Case],
        metric: str | None,
    ) -> Change | None:
        def wanted(run: Run) -> Sequence[str]:
            # A failure or a change of output shows in the first round, or in the full run.
            is_early = len(run.rounds) in (1, 2)
            if is_early and change_in(run, metric):
                return []
            if is_early and metric in ("output", "failure"):
                return _awaiting_full_run(run)
            if metric == "first-call" and is_look(run) and len(run.rounds) < MOST_ROUNDS:
                found = first_calls(replace(run, ended="settled"))
                return [each.case for each in found if each.verdict == "unsure"]
            return open_cases(run)

        run = self._measure(good, bad, cases, wanted, has_full_run=metric != "first-call")
        change = change_in(run, metric)
        if change is None:
            self.stopped = _nothing_to_bisect(run, metric)
            return None
        is_late = change.metric in ("output", "failure") and len(run.rounds) > 1
        change = replace(change, needs_full_run=is_late or bool(Times(run).span(change.case)))
        step = replace(step_of(run, change), side="changed", note="the bad end")
        changes = {**self.state.changes, kind: change}
        self._save(replace(self.state, changes=changes, steps=(*self.state.steps, step)))
        return change

    def _try(self, point: Point, good: ReadyBuild, case: Case, change: Change) -> Step:
        prepared = self._prepare(point, good)
        if isinstance(prepared, ReadyBuild):
            wanted = partial(_until_placed, change)
            run = self._measure(good, prepared, [case], wanted, has_full_run=change.needs_full_run)
            step = step_of(run, change)
        elif isinstance(prepared.error, BuildError):
            step = Step(point.name, "skipped", f"cannot be installed: {prepared.error}")
        else:  # the machine's fault, which a resume can get past
            raise prepared.error
        self._save(replace(self.state, steps=(*self.state.steps, step)))
        console.say(f"{point.name}: {step.side}")
        return step

    def _prepare(self, point: Point, good: ReadyBuild) -> Prepared:
        """With the good end's Python if there is a package for it, so that only torch differs."""
        python = ".".join(map(str, numbers(good.fingerprint.python)[:2]))
        if python in point.pythons and python != point.build.python:
            [prepared] = self.builder.prepare([replace(point.build, python=python)])
            if isinstance(prepared, ReadyBuild):
                return prepared
        return self.builder.prepare([point.build])[0]

    def _measure(
        self,
        good: ReadyBuild,
        other: ReadyBuild,
        cases: Sequence[Case],
        wanted: Callable[[Run], Sequence[str]],
        *,
        has_full_run: bool,
    ) -> Run:
        plan = self.runner.quick_plan(self.budget)
        plan = replace(plan, full_seconds=FULL_SHARE * self.budget * has_full_run)
        run = self.runner.new_run([good, other], cases, plan)
        folder = self.folder / slug(other.build.name.split()[0])
        for unfinished in (*folder.glob("run.json"), *folder.glob("rounds/*.json")):
            unfinished.unlink()
        with self.runner.start(run, [good, other], cases, folder) as measurement:
            measurement.add_rounds(self.budget, wanted)
        return measurement.run

    def _stored_step(self, point: Point) -> Step | None:
        return next((step for step in self.state.steps if step.point == point.name), None)

    def _save(self, state: Bisection) -> None:
        self.state = state
        save_bisection(self.folder, state)


def _awaiting_full_run(run: Run) -> list[str]:
    times = Times(run)
    return [case.name for case in run.cases if full_run_due(times, case)]


def _until_placed(change: Change, run: Run) -> Sequence[str]:
    """The case, until it is known which side of the change the build is on."""
    if not run.rounds:
        return [change.case]
    step, count = step_of(replace(run, ended="settled"), change), len(run.rounds)
    if step.side == "unchanged" and _awaiting_full_run(run):
        return [change.case]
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
