"""One build's full or shortened run, and what is stored of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from torchmatrix.analysis.outputs.programs import Program
from torchmatrix.measure.saved_files import SavedFiles
from torchmatrix.measure.worker import SETUP_LIMIT, Worker
from torchmatrix.method.thinning import step_seconds, thinned
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Content, Failure, ReadFiles, Results
from torchmatrix.model.run import Agreement, Coverage, Outcome, TurnRecord


@dataclass(frozen=True)
class FollowedRun:
    results: Results
    coverage: Coverage  # The caller sets its build, case and stage.
    contents: Mapping[str, Content]  # This has, by digest, each file in which the builds differ.
    saved: SavedFiles | None = None

    @property
    def program(self) -> Program:
        return Program(self.results, has_ended=self.coverage.ending == "end")


@dataclass
class StageRecords:
    """A stage adds these agreements, coverage records and outcomes to its round."""

    agreements: list[Agreement] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


def read_files(worker: Worker, results: Results, known: Collection[str]) -> dict[str, Content]:
    """Return the contents of the open launch's files by digest, except for `known` digests."""
    names = {file.digest: file.name for file in results.files if file.digest not in known}
    if not names:
        return {}
    read = worker.ask(ReadFiles(list(names.values())), SETUP_LIMIT).contents
    return {digest: read[name] for digest, name in names.items() if name in read}


def shared_digests(all_results: Iterable[Results]) -> set[str]:
    """Return the digests of the files that all these runs wrote alike, which need no reading."""
    files = [{(file.name, file.digest) for file in results.files} for results in all_results]
    shared = set.intersection(*files) if files else set()
    unshared = {digest for own_files in files for _, digest in own_files - shared}
    return {digest for _, digest in shared} - unshared


def followed(
    results: Results,
    case: Case,
    turns: Sequence[TurnRecord],
    ending: Failure | None,
    error: str | None,
    contents: Mapping[str, Content],
    saved: SavedFiles | None,
) -> FollowedRun:
    has_its_steps = results.steps == case.workload.steps
    coverage = Coverage(
        build="",
        case="",
        stage="full run",
        steps=results.steps,
        ending="error" if error else "end" if ending else "steps" if has_its_steps else "limit",
        reason=error or "",
        seconds=round(
            sum(turn.seconds for turn in turns) + (ending.nanoseconds / 1e9 if ending else 0), 3
        ),
        progress=results.progress,
        answered=results.answered,
        is_loss=results.is_loss,
        curve=thinned(results.curve),
        step_seconds=step_seconds(turns),
    )
    return FollowedRun(results, coverage, contents, saved)
