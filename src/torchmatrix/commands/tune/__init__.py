"""`tune`: the fastest settings of one build. A search by races, then a confirmation."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.recalled import OpenBuilds, open_named
from torchmatrix.arguments.shared import VersionsFrom, VersionsRequest, budget_flag, out_flag
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.tune import page
from torchmatrix.commands.tune.candidates import GROUPS, waves
from torchmatrix.commands.tune.search import SettingsSearch
from torchmatrix.method.rounds import Limits
from torchmatrix.model.case import Case
from torchmatrix.model.comparison import Analysis, Comparison
from torchmatrix.model.devices import CPU, is_on_gpu
from torchmatrix.model.variation import Variation, combined
from torchmatrix.report.page import Block
from torchmatrix.report.write import show
from torchmatrix.runner.runner import open_runner
from torchmatrix.runner.stages import run_stages
from torchmatrix.store.runs import new_folder
from torchmatrix.store.settings import save_variation
from torchmatrix.system import console

_DEFAULT_BUDGET = 600.0
# A confirmation starts only if it is expected to end within this many times the time left.
_SLACK = 1.2


@dataclass(frozen=True, kw_only=True)
class TuneRequest(VersionsRequest):
    build: Annotated[str, Flag("the build to tune", "BUILD", positional=True)]
    budget: Annotated[float, budget_flag("600")] = _DEFAULT_BUDGET
    out: Annotated[Path | None, out_flag("results/tune-DATE-TIME")] = None
    lossy: Annotated[bool, Flag("also try bfloat16, int8 and TF32, which change results")] = False
    replicas: Annotated[bool, Flag("also try several copies of the model at once")] = False
    skip: Annotated[
        tuple[str, ...],
        Flag(f"leave out one of {', '.join(GROUPS)}", "SETTING", values.one_of("setting", GROUPS)),
    ] = ()
    run_folder: VersionsFrom = None


def tune(request: TuneRequest) -> int:
    """Search a build's runtime settings, and confirm the fastest on fresh rounds."""
    with open_named(request, [request.build], request.run_folder) as named:
        return _tune(request, named, new_folder(request.out, "tune"))


def _tune(request: TuneRequest, named: OpenBuilds, folder: Path) -> int:
    matrix, builder, [build] = named.matrix, named.builder, named.builds
    launcher, refresh = builder.launcher, request.refresh
    with open_runner(matrix, launcher, refresh=refresh, earlier=named.earlier) as runner:
        [shipped] = builder.prepare_all([replace(build, allocator=build.allocator or "as-shipped")])
        cases = _on_one_device(runner.cases_for(matrix, [shipped]), shipped)
        deadline = time.monotonic() + request.budget
        search = SettingsSearch(builder, runner, cases, folder, deadline, best=shipped)
        fingerprint, machine = shipped.fingerprint, shipped.probed.machine
        for wave in waves(
            fingerprint, machine, cases, lossy=request.lossy, replicas=request.replicas
        ):
            search.improve([candidate for candidate in wave if candidate.group not in request.skip])
        blocks = page.search(list(search.trials.values()), search.chosen)
        left, needed = deadline - time.monotonic(), search.confirmation_seconds()
        if not search.chosen:
            blocks += page.nothing_found(build.name)
        elif needed > _SLACK * left:
            blocks += page.unconfirmed(search.chosen, request.budget - left + 2 * needed)
        else:
            blocks += _confirm(search, shipped, left)
    show(blocks, folder / "tuning.md")
    return 0


def _on_one_device(cases: list[Case], build: ReadyBuild) -> list[Case]:
    """Return the cases of one device, which is the GPU if the build can use it.

    What helps on one device can harm on the other, so one search cannot serve both.
    """
    on_cpu = [case for case in cases if case.device == CPU]
    on_gpu = [case for case in cases if is_on_gpu(case)]
    if not (on_cpu and on_gpu):
        return cases
    if problem := build.fingerprint.gpu_problem:
        console.say(f"Tuning for the CPU, since {build.build.name} cannot use the GPU: {problem}.")
        return on_cpu
    console.say("Tuning for the GPU; --sweep device=cpu tunes for the CPU.")
    return on_gpu


def _confirm(search: SettingsSearch, shipped: ReadyBuild, seconds: float) -> list[Block]:
    """Time the best settings against the shipped build, save them if faster, and return the page.

    The search's own figures flatter its winner, so only fresh rounds count.
    """
    runner, name = search.runner, shipped.build.name
    builds = [shipped, search.best.varied(f"{name}, tuned", Variation())]
    console.say("Confirming the best settings against the build as shipped.")
    run = runner.new_run(builds, search.cases, runner.quick_plan(seconds))
    with runner.start(run, builds, search.cases, search.folder / "confirmation") as measurement:
        run_stages(measurement, Limits(seconds))
    analysis = analyse(measurement.run)
    blocks = page.confirmation(measurement.run, analysis)
    comparison = _overall(analysis)
    if not comparison or comparison.verdict != "faster":
        return blocks + page.no_gain(name, search.chosen, comparison)
    chosen = combined(candidate.variation for candidate in search.chosen)
    save_variation(search.folder, Variation(allocator=shipped.build.allocator) | chosen)
    export = ["torchmatrix", "export", name, "--tuned", str(search.folder)]
    return blocks + page.gain(name, search.chosen, comparison, analysis, export)


def _overall(analysis: Analysis) -> Comparison | None:
    """Return the comparison of the tuned build with the shipped one.

    Return None if either of them failed or gave other outputs.
    """
    [standing] = analysis.standings
    return standing.overall[0] if standing.overall and not standing.disqualified else None
