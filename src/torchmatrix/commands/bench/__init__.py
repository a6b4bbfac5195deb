"""`bench`: from selected builds to a report."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.arguments.recalled import OpenBuilds
from torchmatrix.arguments.stored import to_stored
from torchmatrix.builder.prepared import Prepared, ReadyBuild, exit_code, ready_among
from torchmatrix.commands.bench.cluster import bench_on_ray
from torchmatrix.commands.bench.gpu import gpu_missing, require_gpu
from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.commands.bench.resuming import reopened
from torchmatrix.commands.bench.selection import select_builds
from torchmatrix.matrix.cases import planned_cases, shard_of
from torchmatrix.method.rounds import Limits
from torchmatrix.model.case import Case
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.run import Plan, Run, Shards
from torchmatrix.report.write import write_report
from torchmatrix.runner.runner import Runner, budget_for, open_runner
from torchmatrix.runner.stages import run_stages
from torchmatrix.store.runs import new_folder


def bench(request: BenchRequest) -> int:
    """Build what is missing, time the workloads, and say which build is fastest."""
    if request.ray:
        return bench_on_ray(request)
    if request.resume:
        with reopened(request) as (as_it_began, selection):
            return _compare(as_it_began, selection)
    new_folder(request.out)  # Check --out now, so that a mistake in it does not waste a build.
    matrix, builds = select_builds(request)
    return _compare(request, OpenBuilds(matrix, request.open_builder(matrix, builds), builds))


def _compare(request: BenchRequest, selection: OpenBuilds) -> int:
    matrix, builder, earlier = selection.matrix, selection.builder, selection.earlier
    with open_runner(matrix, builder.launcher, refresh=request.refresh, earlier=earlier) as runner:
        started = time.monotonic()
        prepared = builder.prepare(selection.builds, fresh_probe=True)
        start_up = time.monotonic() - started
        if not (ready := ready_among(prepared)):
            return exit_code(prepared)
        if request.require_gpu:
            require_gpu(ready)
        run, cases = _new_run(runner, request, matrix, prepared)
        run = _measure_and_report(runner, request, run, ready, cases, start_up)
    return 1 if run.has_failure else exit_code(prepared)


def _new_run(
    runner: Runner, request: BenchRequest, matrix: Matrix, prepared: Sequence[Prepared]
) -> tuple[Run, list[Case]]:
    shards = None
    if request.shard:
        index, count = map(int, request.shard.split("/"))
        all_cases = planned_cases(
            runner.with_tests(matrix, prepared), [entry.build for entry in prepared]
        )
        cases = shard_of(all_cases, index, count)
        shards = Shards(count, held=(index,), cases=tuple(case.name for case in all_cases))
    else:
        cases = runner.cases_for(matrix, prepared)
    budget = request.budget or budget_for(ready_among(prepared), cases)
    plan = runner.new_plan(budget, matrix.gate)
    if shards:  # With its part of the error budget, a shard stops where the whole run would.
        plan = replace(plan, error=plan.error * len(cases) / len(shards.cases), question="cells")
    else:  # A sweep's cases may fall in different shards, which share no turns.
        plan = replace(plan, ranks_settings=True)
    run = runner.new_run(prepared, cases, plan, matrix.baselines)
    missing = gpu_missing(matrix, ready_among(prepared))
    return replace(run, arguments=to_stored(request), shards=shards, gpu_missing=missing), cases


def _measure_and_report(
    runner: Runner,
    request: BenchRequest,
    run: Run,
    ready: Sequence[ReadyBuild],
    cases: Sequence[Case],
    start_up: float,
) -> Run:
    """Start or resume the run and measure it. Whatever happens, report the finished rounds."""
    budget = run.plan.budget
    if isinstance(request.resume, Path):
        measuring = runner.resume(run, ready, cases, request.resume)
    else:
        measuring = runner.start(run, ready, cases, request.out)
    measurement = None
    try:
        with measuring as measurement:
            measurement.change_plan(_with_limits(measurement.run.plan, request))
            # Start-up counts against the budget, but only up to a tenth of it. A longer start-up
            # was spent on building, which does not count.
            seconds = budget - min(start_up, budget / 10)
            limits = Limits(seconds, may_stretch=not request.budget, rounds=request.rounds)
            measurement.announce(replace(limits, seconds=budget))
            run_stages(measurement, limits, explains=True)
            return measurement.run
    finally:
        if measurement:
            write_report(measurement.folder)


def _with_limits(plan: Plan, request: BenchRequest) -> Plan:
    margin, precision = request.margin or plan.margin, request.precision or plan.precision
    return replace(plan, margin=margin, precision=precision)
