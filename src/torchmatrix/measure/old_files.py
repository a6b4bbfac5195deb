"""Checks that the new side of an upgrade can load what the old side has saved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torchmatrix.analysis.outputs.distances import BROKEN
from torchmatrix.analysis.outputs.programs import Program
from torchmatrix.measure.controls import NUDGES, OTHER_SEEDS
from torchmatrix.measure.saved_files import SavedFiles, checkpoints_of
from torchmatrix.measure.whole_runs import WholeRuns
from torchmatrix.measure.worker import close_cases
from torchmatrix.method.agreements import with_verdict
from torchmatrix.model.names import first_few
from torchmatrix.model.protocol import Alteration, Failure, OldFiles
from torchmatrix.model.results import OLD_FILE, Result
from torchmatrix.model.run import Agreement
from torchmatrix.system import console
from torchmatrix.system.secrets import scrubbed

_MOST_NAMED = 3
_DOING = {"read back": "reads back", "resumed": "resumes from"}


@dataclass(frozen=True)
class _Trial:
    """A trial records what came of giving the old files to the new side in one way."""

    read: tuple[str, ...] = ()
    fault: str = ""
    detail: str = ""  # This is a traceback.
    problem: str = ""  # This says why the run with the old files could not be compared.
    note: str = ""


@dataclass(frozen=True)
class OldFilesCheck:
    runs: WholeRuns  # This is the stage in which the old side has saved them.
    baseline: str
    program: Program  # This is the old side's run.
    saved: SavedFiles | None
    first_steps: Mapping[str, Agreement]

    def added_to(self, agreement: Agreement) -> Agreement:
        """Return a build's agreement, with one more result if it has read any old file."""
        if agreement.disqualifies or agreement.build == self.baseline:
            return agreement
        trials = self._trials(agreement)
        read = tuple(dict.fromkeys(scrubbed(name) for trial in trials for name in trial.read))
        # A launch that has failed on one file did not get to the others.
        own = (
            list(map(scrubbed, self.program.results.read_back))
            if any(trial.fault for trial in trials)
            else []
        )
        unread = map(scrubbed, checkpoints_of(self.program.results))
        agreement = replace(
            agreement,
            old_files_read=read,
            old_files_unread=tuple(name for name in unread if name not in (*read, *own)),
            notes=(*agreement.notes, *(trial.note for trial in trials if trial.note)),
        )
        if not read:
            return agreement
        result = Result(OLD_FILE, f"{OLD_FILE}: {first_few(read, _MOST_NAMED)}")
        if failed := next((trial for trial in trials if trial.fault), None):
            name = f"{OLD_FILE}: {scrubbed(failed.read[-1])}"
            result = Result(OLD_FILE, name, scrubbed(failed.fault), BROKEN, is_tensor=True)
            agreement = replace(agreement, detail=failed.detail)
        elif problem := next((trial.problem for trial in trials if trial.problem), None):
            result = replace(result, difference=BROKEN, problem=scrubbed(problem))
        results = (*agreement.results, replace(result, text=self.runs.with_stage(result.text)))
        return with_verdict(replace(agreement, results=results), self.runs.rules.accepted)

    def _trials(self, usual: Agreement) -> list[_Trial]:
        """Give the old files to the build whose run without them has led to this agreement."""
        if not self.saved:
            return []
        for name in (self.baseline, usual.build):  # The baseline needs them for its controls.
            self.saved.send_to(self.runs.launches.running_worker(name))
        trials = []
        if self.saved.is_read_back:
            trials.append(self._trial(usual, "read back", self.program))
        if self.saved.is_resumable and not any(trial.fault for trial in trials):
            console.say(f"Running {self.baseline} again, to see whether it resumes from its files.")
            resumed = self._launch(self.baseline, self._with("resumed"))
            if isinstance(resumed, Program) and resumed.results.read_back:
                trials.append(self._trial(usual, "resumed", resumed))
        return trials

    def _trial(self, usual: Agreement, way: OldFiles, expected: Program) -> _Trial:
        build = usual.build
        console.say(f"Running {build} again, with the files that {self.baseline} has saved.")
        ours = self._launch(build, self._with(way))
        if isinstance(ours, Failure):
            return self._failed(ours, build, way, expected)
        if not (read := ours.results.read_back):
            return _Trial()
        runs = self.runs.with_alteration(self._with(way))
        programs = {self.baseline: expected, build: ours}
        when = f"when {build} {_DOING[way]} what {self.baseline} has saved ({_listed(read)})"
        for agreement in runs.agreements(programs, self.baseline, self.first_steps):
            if agreement.build != build:
                continue
            if agreement.disqualifies:
                return _Trial(read, fault=f"{when}, {agreement.reason}")
            if _leaves_more_uncompared(agreement, usual, way):
                return _Trial(read, problem=f"{when}, {agreement.reason}")
        return _Trial(read)

    def _failed(self, failure: Failure, build: str, way: OldFiles, expected: Program) -> _Trial:
        """Return the trial for a launch that failed on the old files, with a fault or only a note.

        A program may insist that a file holds its own weights, which no file from another run does.
        If the baseline also refuses another run's file, the build is not at fault.
        """
        read = tuple(failure.read_back) or expected.results.read_back[:1]
        another_run = replace(
            self._with(way),
            weight_nudge=NUDGES["bfloat16"],
            other_seeds=OTHER_SEEDS[0].other_seeds,
        )
        if way == "read back":
            console.say(
                f"Running {self.baseline} again, to see whether it takes another run's file."
            )
            if isinstance(self._launch(self.baseline, another_run), Failure):
                note = "the program takes only files of the same run, so old ones were not checked"
                return _Trial(note=note)
        fault = f"{build} cannot load what {self.baseline} has saved ({_listed(read)})"
        return _Trial(read, f"{fault}: {failure.reason}", failure.detail)

    def _with(self, way: OldFiles) -> Alteration:
        return replace(self.runs.alteration, old_files=way)

    def _launch(self, build: str, alteration: Alteration) -> Program | Failure:
        launches = self.runs.launches
        try:
            return launches.run(build, alteration, *self.runs.limits)
        except Failure as failure:
            close_cases([launches.worker(build)])
            return failure


def _leaves_more_uncompared(with_old_files: Agreement, usual: Agreement, way: OldFiles) -> bool:
    """Return whether something could not be compared only because the old files were given.

    A program may print whether a file holds its own weights, which no file from another run does.
    That result differs in the baseline's own controls too, and says nothing about the build.
    """
    if not with_old_files.results:
        return with_old_files.is_unseen and not usual.is_unseen
    known = {result.name for result in usual.in_state("not compared")}
    return any(
        result.name not in known and (result.problem or way == "resumed")
        for result in with_old_files.in_state("not compared")
    )


def _listed(names: tuple[str, ...]) -> str:
    return first_few(list(dict.fromkeys(names)), _MOST_NAMED)
