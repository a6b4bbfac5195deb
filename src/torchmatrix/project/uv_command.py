"""Runs uv on this host, on the indexes that we give it and with the user's other settings."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from torchmatrix.model.dependencies import Index
from torchmatrix.project.uv_config import discovers_files
from torchmatrix.system.paths import cache

# These say how to reach an index. uv's other variables would change what it is asked to do.
_CONNECTION_VARIABLES = re.compile(
    r"UV_(INDEX_\w+_(USERNAME|PASSWORD)|CREDENTIALS_DIR|KEYRING_PROVIDER|INSECURE_HOST|NATIVE_TLS"
    r"|SYSTEM_CERTS|HTTP_\w+|NO_SYSTEM_CONFIG)"
)


def run_uv(arguments: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    """Run a `uv pip` command in a folder whose uv.toml was made by `index_config`."""
    from uv import find_uv_bin

    command = [find_uv_bin(), *arguments, "--quiet", "--color=never"]
    # Under another strategy, a higher version on PyPI would replace a private package.
    command += ["--index-strategy=first-index", f"--cache-dir={cache('downloads', 'uv')}"]
    if not discovers_files():
        command.append("--config-file=uv.toml")
    env = {"UV_HTTP_TIMEOUT": "300", "UV_NO_WRAP": "1"}
    for name, value in os.environ.items():
        if not name.startswith("UV_") or _CONNECTION_VARIABLES.fullmatch(name):
            env[name] = value
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8")


def index_config(indexes: Sequence[Index]) -> str:
    """Return a uv.toml under which uv searches these indexes in this order."""
    if not indexes:
        return "no-index = true"
    # uv asks the default index last, after any that it reads from the user's own uv.toml. So that
    # one is listed twice: once for its place in our order, and once to turn PyPI off.
    tables = [index_table("index", index) for index in indexes]
    return "\n".join([*tables, index_table("index", indexes[-1], default=True)])


def index_table(header: str, index: Index, **more: object) -> str:
    """Return an index as a TOML table. Its values are written alike in JSON and in TOML."""
    keys = {"url": index.url, "format": "flat" if index.is_flat else "simple", **more}
    if index.needs_login:
        keys["authenticate"] = "always"
    if index.ignored_statuses:
        keys["ignore-error-codes"] = index.ignored_statuses
    return "\n".join(
        [f"[[{header}]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    )
