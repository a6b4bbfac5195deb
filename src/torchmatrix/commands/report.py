"""`report`: a stored run's reports, written again."""

from dataclasses import dataclass

from torchmatrix.arguments.shared import BaseRequest, RunFolder
from torchmatrix.report.write import write_report
from torchmatrix.store.runs import latest_folder


@dataclass(frozen=True, kw_only=True)
class ReportRequest(BaseRequest):
    folder: RunFolder = None


def report(request: ReportRequest) -> int:
    """Write a run's reports again, from its JSON alone."""
    write_report(request.folder or latest_folder())
    return 0
