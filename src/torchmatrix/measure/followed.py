"""One build's full or shortened run, and what is stored of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torchmatrix.analysis.outputs.differences import Program
from torchmatrix.method.thinning import step_seconds, thinned
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, Results
from torchmatrix.model.run import Agreement, Coverage, Outcome, TurnRecord


@dataclass(frozen=True)
class Followed:
    results: Results
    coverage: Coverage  # whose build, case and stage the caller sets

    @property
    def program(self) -> Program:
        return Program(self.results, has_ended=self.coverage.ending == "end")


@dataclass
class Seen:
    """What a stage adds to its round."""

    agreements: list[Agreement] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


def followed(
    results: Results,
    case: Case,
    turns: Sequence[TurnRecord],
    ending: Failure | None,
    error: str | None,
) -> Followed:
    has_its_steps = results.steps == case.workload.steps
    coverage = Coverage(
        build="",
        case="",
        stage="full run",
        steps=results.steps,
        ending="error" if error else "end" if ending else "steps" if has_its_steps else "limit",
        reason=error or "",
        seconds=round(
            sum(t.seconds for t in turns) + (ending.nanoseconds / 1e9 if ending else 0), 3
        ),
        progress=results.progress,
        is_loss=results.is_loss,
        curve=thinned(results.curve),
        step_seconds=step_seconds(turns),
    )
    return Followed(results, coverage)
