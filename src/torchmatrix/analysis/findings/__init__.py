"""What went wrong or surprised."""

from torchmatrix.analysis.findings import faults, machine, ranks, steps
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.finding import Finding
from torchmatrix.model.run import Run


def findings_of(run: Run, analysis: Analysis) -> list[Finding]:
    """Return all the findings of a run, the worst first."""
    searches = (
        *(faults.shards, faults.failures, faults.outputs, faults.lost_cases, machine.gpu),
        *(ranks.communication, steps.tails),
        *(steps.memory, steps.courses, steps.first_calls, steps.page_faults, steps.scripts),
        *(machine.cpu, machine.limits_of_run, steps.oddities, steps.changed_files),
    )
    return [finding for search in searches for finding in search(run, analysis)]
