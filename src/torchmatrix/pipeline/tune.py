"""The fastest settings of one build: a search by races, and a confirmation on fresh rounds."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchmatrix.analysis.candidates import LEAST_GAIN, leaders, trials, waves
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.measure.pace import LEAST_TURNS
from torchmatrix.model.case import Case
from torchmatrix.model.errors import BuildError
from torchmatrix.model.preloads import preloads_of
from torchmatrix.model.tuning import Candidate, Trial, combined
from torchmatrix.model.variation import Variation
from torchmatrix.pipeline.build import Failed, Ready, all_ready, prepare_builds
from torchmatrix.pipeline.job import Job
from torchmatrix.pipeline.report import show
from torchmatrix.pipeline.timing import Bench, bench_for, cases_for, quick_plan
from torchmatrix.report import tuning
from torchmatrix.report.page import Block
from torchmatrix.store.runs import new_folder
from torchmatrix.store.settings import save_variation

DEFAULT_BUDGET = 600.0
_SEARCH_SHARE = 0.7
_RACE_ROUNDS = 4
_BEST = "the best so far"


def tune(
    job: Job, out: Path | None, budget: float | None, skipped: Collection[str], *, lossy: bool
) -> int:
    folder, budget = new_folder(out, "tune"), budget or DEFAULT_BUDGET
    [build] = job.builds
    job = replace(job, builds=(replace(build, allocator=build.allocator or "as-shipped"),))
    with bench_for(job) as stand:
        [shipped] = all_ready(job)
        cases = cases_for(job, [shipped])
        started = time.monotonic()
        search = _Search(stand, cases, folder, started + budget * _SEARCH_SHARE, shipped)
        for wave in waves(shipped.probed.fingerprint, shipped.probed.host, cases, lossy=lossy):
            search.improve([candidate for candidate in wave if candidate.group not in skipped])
        page = tuning.search(list(search.trials.values()), search.chosen)
        if search.chosen:
            page += _confirm(search, shipped, started + budget - time.monotonic())
        else:
            page += tuning.nothing_found(build.name)
    show(page, folder / "tuning.md")
    return 0


@dataclass
class _Search:
    stand: Bench
    cases: Sequence[Case]
    folder: Path
    deadline: float
    best: Ready
    chosen: list[Candidate] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    races: int = 0

    def improve(self, candidates: Sequence[Candidate]) -> None:
        """Takes the winner of a race, and races the other gainers again on top of it."""
        while candidates:
            if time.monotonic() > self.deadline:
                late = [Trial(c, problem="not tried: the budget ran out") for c in candidates]
                self.trials |= {
                    t.candidate.name: t for t in late if t.candidate.name not in self.trials
                }
                return
            entered = self._entered(candidates)
            found = (
                self._race([c for c in candidates if c.name in entered], entered) if entered else []
            )
            self.trials |= {trial.candidate.name: trial for trial in found}
            most = max((trial.rounds for trial in found), default=0)
            gainers = [
                t.candidate for t in found if t.rounds == most and (t.speedup or 0) >= LEAST_GAIN
            ]
            if not gainers:
                return
            self.chosen.append(gainers[0])
            self.best = entered[gainers[0].name]
            candidates = [each for each in gainers if each.group != gainers[0].group]

    def _entered(self, candidates: Sequence[Candidate]) -> dict[str, Ready]:
        """A preload is checked to have loaded, and torch.compile gets its compiler."""
        entered = {c.name: self.best.varied(c.name, c.variation) for c in candidates}
        special = tuple(
            entered[c.name].build
            for c in candidates
            if c.group == "mode"
            or preloads_of(entered[c.name].build) != preloads_of(self.best.build)
        )
        for prepared in prepare_builds(replace(self.stand.job, builds=special)):
            name = prepared.build.name
            if isinstance(prepared, Failed):
                [candidate] = [c for c in candidates if c.name == name]
                self.trials[name] = Trial(candidate, problem=str(prepared.error).splitlines()[0])
                del entered[name]
            else:
                entered[name] = prepared
        return entered

    def _race(self, candidates: Sequence[Candidate], entered: dict[str, Ready]) -> list[Trial]:
        stand, builds = self.stand, [self.best.varied(_BEST, Variation()), *entered.values()]
        self.races += 1
        run = stand.new_run(builds, self.cases, quick_plan(stand.job, 0))
        folder, running = self.folder / f"race-{self.races}", list(entered)
        with stand.alone(), stand.measuring(run, builds, self.cases, folder) as race:
            for number in range(1, _RACE_ROUNDS + 1):
                stand.job.console.say(f"Race {self.races}, round {number}: {'; '.join(running)}")
                race.add_round([case.name for case in self.cases], 2 * LEAST_TURNS)
                found = trials(race.run, candidates)
                running = [trial.candidate.name for trial in leaders(found, number)]
                race.drop(entered.keys() - running)
                if not running or (number > 1 and time.monotonic() > self.deadline):
                    break
        own = [o for r in race.run.rounds for o in r.outcomes if o.build == _BEST]
        if failed := [o for o in own if o.kind != "skipped" or len(own) == len(self.cases)]:
            raise BuildError(
                f"{failed[0].case} failed: {failed[0].reason}\n{failed[0].detail}".strip()
            )
        return found


def _confirm(search: _Search, shipped: Ready, seconds: float) -> list[Block]:
    stand, name = search.stand, shipped.build.name
    builds = [shipped, search.best.varied(f"{name}, tuned", Variation())]
    stand.job.console.say("Confirming the best settings against the build as shipped.")
    run = stand.new_run(builds, search.cases, quick_plan(stand.job, seconds))
    folder = search.folder / "confirmation"
    with stand.alone(), stand.measuring(run, builds, search.cases, folder) as taken:
        taken.add_rounds(seconds, least=run.plan.looks[0])
    analysis = analyse(taken.run)
    page = tuning.confirmation(taken.run, analysis)
    standing = analysis.standings[-1]  # the GPU's, where there is one
    is_sound = standing.overall and not any(each.disqualified for each in analysis.standings)
    found = standing.overall[0] if is_sound else None
    if not found or found.verdict != "faster":
        return page + tuning.no_gain(name, search.chosen, found)
    variation = Variation(allocator=shipped.build.allocator) | combined(search.chosen)
    save_variation(search.folder, variation)
    export = ["torchmatrix", "export", name, "--tuned", str(search.folder)]
    return page + tuning.gain(name, search.chosen, found, analysis, export)
