"""A run's report to where GitHub Actions shows it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, RunFolder
from torchmatrix.commands.fleet.excerpt import excerpt
from torchmatrix.commands.fleet.github import COMMENT_LIMIT, PullRequest, ReadOnlyError
from torchmatrix.model.errors import InputError
from torchmatrix.model.names import slug
from torchmatrix.report.write import UPGRADE_PAGE, write_report
from torchmatrix.store.runs import latest_folder

SUMMARY_LIMIT = 1 << 20  # GitHub drops a larger summary, and the step still passes.


@dataclass(frozen=True, kw_only=True)
class PublishRequest(BaseRequest):
    folder: RunFolder = None
    pull_request: Annotated[int | None, Flag("comment there too", "NUMBER", values.count)] = None
    key: Annotated[str, Flag("tells apart several comments on one pull request", "KEY")] = "report"


def publish(request: PublishRequest) -> int:
    """Write a run's report to GitHub's step summary, and to one comment on a pull request."""
    folder = request.folder or latest_folder()
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if not (summary or request.pull_request):
        raise InputError("nowhere to publish: set GITHUB_STEP_SUMMARY, or pass --pull-request")
    page = folder / (UPGRADE_PAGE if (folder / UPGRADE_PAGE).exists() else "report.md")
    if not page.exists():
        write_report(folder)
    text, link = page.read_text(encoding="utf-8"), _workflow_run_url()
    if summary:
        with Path(summary).open("ab") as file:
            file.write(excerpt(text, SUMMARY_LIMIT - file.tell(), link).encode())
        print("Wrote the step summary.")
    if request.pull_request:
        marker = f"<!-- torchmatrix {slug(request.key)} -->"
        body = excerpt(text, COMMENT_LIMIT - len(marker) - 1, link)
        try:
            print(f"The comment is at {_pull_request(request.pull_request).comment(marker, body)}")
        except ReadOnlyError:
            print("::warning::No comment was posted: the token lacks pull-requests: write.")
    return 0


def _workflow_run_url() -> str | None:
    try:
        return "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(
            os.environ
        )
    except KeyError:
        return None


def _pull_request(number: int) -> PullRequest:
    repository, token = os.environ.get("GITHUB_REPOSITORY", ""), os.environ.get("GITHUB_TOKEN", "")
    if not (
        re.fullmatch(r"[\w.-]+/[\w.-]+", repository) and re.fullmatch(r"[!-~]+", token.strip())
    ):
        raise InputError("--pull-request needs GITHUB_TOKEN, and GITHUB_REPOSITORY as OWNER/NAME")
    api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
    return PullRequest(api.rstrip("/"), repository, number, token.strip())
