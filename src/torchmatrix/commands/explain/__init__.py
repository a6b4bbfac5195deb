"""`explain`: why one build is slower than another, by experiment."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.analysis.gaps import shows_gap
from torchmatrix.analysis.questions import open_cases
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.recalled import OpenBuilds, open_named
from torchmatrix.arguments.shared import VersionsFrom, VersionsRequest, budget_flag, out_flag
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.explain.experiments import Experiment, evaluate
from torchmatrix.commands.explain.factors import Factor, Side, factors
from torchmatrix.commands.explain.imports import import_gap
from torchmatrix.commands.explain.outputs import explain_outputs
from torchmatrix.commands.explain.page import TOGETHER, explanation
from torchmatrix.method.parameters import MOST_ROUNDS
from torchmatrix.method.rounds import Limits
from torchmatrix.method.stopping import is_look
from torchmatrix.model.case import Case
from torchmatrix.model.comparison import Analysis, decided
from torchmatrix.model.run import Run
from torchmatrix.model.variation import Variation, combined
from torchmatrix.report.write import show
from torchmatrix.runner.runner import Runner, open_runner
from torchmatrix.runner.stages import run_stages
from torchmatrix.store.runs import new_folder
from torchmatrix.system import console

_DEFAULT_BUDGET = 300.0
_PROFILE_TURNS = 16
_PROFILE_TRIES = 4
_SAMPLED_SECONDS = 4.0
_IMPORT_HINT = 1.15
_Pair = tuple[ReadyBuild, ReadyBuild]  # the slow build, and the fast one


@dataclass(frozen=True, kw_only=True)
class ExplainRequest(VersionsRequest):
    first: Annotated[str, Flag("a build", "A", positional=True)]
    second: Annotated[str, Flag("another", "B", positional=True)]
    outputs: Annotated[bool, Flag("find the operator at which their results part")] = False
    budget: Annotated[float, budget_flag("300")] = _DEFAULT_BUDGET
    out: Annotated[Path | None, out_flag("results/explain-DATE-TIME")] = None
    run_folder: VersionsFrom = None


def explain(request: ExplainRequest) -> int:
    """Find out by experiment why one of two builds is slower, or computes something else."""
    with open_named(request, (request.first, request.second), request.run_folder) as named:
        return _explain(request, named, new_folder(request.out, "explain"))


def _explain(request: ExplainRequest, named: OpenBuilds, folder: Path) -> int:
    matrix, launcher = named.matrix, named.builder.launcher
    experiments: list[Experiment] = []
    with open_runner(matrix, launcher, refresh=request.refresh, earlier=named.earlier) as runner:
        ready = named.builder.prepare_all(named.builds)
        cases = runner.cases_for(matrix, ready)
        if request.outputs:
            return explain_outputs(runner, ready, cases, folder)
        run, spent = _measure_gap(runner, ready, cases, request.budget, folder / "gap")
        analysis, imports = analyse(run), None
        if _may_differ_in_import(analysis, cases):
            console.say("Timing the import of each module.")
            started = time.monotonic()
            imports = import_gap([runner.worker_spec(build) for build in ready])
            spent += time.monotonic() - started
        largest = next(iter(decided(analysis.comparisons)), None)
        if largest:
            [case] = [case for case in cases if case.name == largest.case]
            slow, fast = ready if largest.speedup > 1 else reversed(ready)
            settings = factors(_side(run, slow, case), _side(run, fast, case), case)
            seconds_left = request.budget - spent
            experiments = _equalise(
                runner, (slow, fast), case, settings, seconds_left, folder / "equalised"
            )
    show(explanation(run, analysis, largest, experiments, imports), folder / "explanation.md")
    return int(run.has_failure)


def _measure_gap(
    runner: Runner, ready: Sequence[ReadyBuild], cases: Sequence[Case], seconds: float, folder: Path
) -> tuple[Run, float]:
    """Measure and profile the gap, and return the run with the seconds that it took.

    Once half of `seconds` has passed, any decided gap is enough.
    """
    run = runner.new_run(ready, cases, runner.quick_plan(seconds / 2))
    with runner.start(run, ready, cases, folder) as measurement:
        console.say("Measuring the gap.")

        def wanted(run: Run) -> list[str]:
            is_due = measurement.seconds > seconds / 2 and is_look(run)
            return [] if is_due and decided(analyse(run).comparisons) else open_cases(run)

        run_stages(measurement, Limits(seconds), wanted)
        # A profile is one process of each build, whose luck can hide a gap that many rounds show.
        for _ in range(_PROFILE_TRIES):
            measurement.profile(0, _PROFILE_TURNS)
            gaps = analyse(measurement.run).gaps
            is_hidden = not all(shows_gap(gap.slow, gap.fast, gap.factor) for gap in gaps)
            if not is_hidden or measurement.seconds > seconds:
                break
        measurement.sample(_SAMPLED_SECONDS, always=True)
        return measurement.run, measurement.seconds


def _may_differ_in_import(analysis: Analysis, cases: Sequence[Case]) -> bool:
    """Return whether the builds' import times are worth comparing.

    One timed import of each is only a hint. A command's step always has the import in it.
    """
    times = analysis.imports.values()
    is_hinted = len(times) == 2 and max(times) > _IMPORT_HINT * min(times)
    return is_hinted or any(case.workload.kind.is_whole_process for case in cases)


def _equalise(
    runner: Runner,
    pair: _Pair,
    case: Case,
    settings: Sequence[Factor],
    seconds: float,
    folder: Path,
) -> list[Experiment]:
    """Run an experiment for each factor, and return the results.

    The two builds are timed again, in the same rounds as each pair with one factor made equal.
    """
    already_equal = [Experiment(factor) for factor in settings if factor.is_equal]
    tried = [factor for factor in settings if not factor.is_equal]
    if not tried:
        return already_equal
    if len(tried) > 1:
        slow, fast = (
            combined(factor.slow for factor in tried),
            combined(factor.fast for factor in tried),
        )
        tried.append(Factor(TOGETHER, slow=slow, fast=fast))
    equalised = {factor.name: _made_equal(pair, factor) for factor in tried}
    by_name = {build.build.name: build for sides in (pair, *equalised.values()) for build in sides}
    builds = list(by_name.values())
    plan = runner.quick_plan(seconds)
    error = plan.error / len(tried)  # The experiments share the error budget (Bonferroni).

    def results(run: Run) -> list[Experiment]:
        return [
            evaluate(run, factor, _names(pair), _names(equalised[factor.name]), error)
            for factor in tried
        ]

    def wanted(run: Run) -> list[str]:
        stopped = replace(run, ended="settled")
        is_clear = is_look(run) and all(experiment.is_clear for experiment in results(stopped))
        return [] if is_clear or len(run.rounds) == MOST_ROUNDS else [case.name]

    console.say(f"Equalising {'; '.join(factor.name for factor in tried)}.")
    with runner.start(runner.new_run(builds, [case], plan), builds, [case], folder) as measurement:
        run_stages(measurement, Limits(seconds), wanted)
    return [*results(measurement.run), *already_equal]


def _made_equal(pair: _Pair, factor: Factor) -> _Pair:
    def changed(ready: ReadyBuild, variation: Variation) -> ReadyBuild:
        if variation == Variation():
            return ready
        return ready.varied(f"{ready.build.name}, equal in {factor.name}", variation)

    return changed(pair[0], factor.slow), changed(pair[1], factor.fast)


def _names(pair: _Pair) -> tuple[str, str]:
    return pair[0].build.name, pair[1].build.name


def _side(run: Run, ready: ReadyBuild, case: Case) -> Side:
    name = ready.build.name
    [record] = [record for record in run.builds if record.name == name]
    profiles = [
        profile for profile in run.profiles if (profile.build, profile.case) == (name, case.name)
    ]
    return Side(record, profiles[0] if profiles else None)
