"""Questions to a conda channel."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from torchmatrix.model.errors import UnreachableError
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.paths import cache
from torchmatrix.system.secrets import end_of


def packages_named(name: str, lookup: Lookup) -> list[tuple[str, str]]:
    """Return the version and the build string of each conda package with this name."""
    return [(version, build) for version, build in _ask(lookup, "list", [name])]


def solver_conflict(specs: Sequence[str], cuda: str | None, lookup: Lookup) -> str | None:
    """Return why these conda packages cannot be installed together, or None if they can."""
    return str(_ask(lookup, "solve", list(specs), cuda)) or None


def _ask(lookup: Lookup, verb: str, wanted: list[str], cuda: str | None = None) -> Any:
    settings = lookup.settings
    question = {
        "verb": verb,
        "channel": settings.mirrors.conda or "conda-forge",
        "subdir": lookup.platform.conda_subdir,
        "specs": wanted,
        "cuda": cuda,
    }

    def ask() -> Any:
        request = {
            **question,
            "cache": str(cache("downloads", "conda", "repodata")),
            "headers": {
                credential.host: {"Authorization": credential.header}
                for credential in settings.credentials
            },
        }
        command = [sys.executable, "-m", "torchmatrix.sources.upstream.solver"]
        try:
            process = subprocess.run(
                command, input=json.dumps(request), capture_output=True, text=True, timeout=600
            )
            if process.returncode == 0:
                return json.loads(process.stdout)
            cause = end_of(settings.redact(process.stderr.strip()), 300)
        except subprocess.TimeoutExpired:
            cause = "no answer in ten minutes"
        raise UnreachableError(
            f"cannot read the conda channel {question['channel']} ({cause})",
            "set mirrors.conda to the URL of a mirror of conda-forge",
        )

    return lookup.answers.recall(question, ask)
