"""Runs the scripts of docker/scripts on the host itself, for both engines."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.model.build import Tree
from torchmatrix.model.engine import CERTIFICATES, Log
from torchmatrix.model.errors import BuildError
from torchmatrix.model.recipe import Layer
from torchmatrix.model.settings import Settings
from torchmatrix.project.files import copy_tree
from torchmatrix.system.paths import asset

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def run_logged(command: Sequence[str], folder: Path, env: Mapping[str, str], log: Log) -> int:
    """Run a command that cannot outlive this process, log its output, and return its status."""
    with subprocess.Popen(
        ["sh", str(asset("docker/scripts/tether.sh")), *command],
        cwd=folder,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            log.write(line)
        return process.wait()


def run_step(
    script: str, args: Sequence[str], folder: Path, env: Mapping[str, str], log: Log
) -> None:
    step = str(asset("docker/scripts/step.sh"))
    if status := run_logged(["sh", step, script, *args], folder, env, log):
        raise BuildError(f"{script} ended with status {status}")


def fetch_tree(
    tree: Tree,
    dest: Path,
    settings: Settings,
    log: Log,
    *,
    submodules: bool = True,
    history: bool = False,
) -> None:
    """Fetch a source tree into `dest`.

    This runs on the host, so that the host's ssh keys and git settings apply and none of them
    enters an image.
    """
    log.write(f"Fetching {tree.place}\n")
    source = ["archive", tree.archive] if tree.archive else ["git", tree.place, tree.ref or "HEAD"]
    env = {**os.environ, **settings.step_env(tree.place), **settings.git_env()}
    env["SKIP_SUBMODULES"] = "" if submodules else "1"
    env["WITH_HISTORY"] = "1" if history else ""
    run_step("fetch.sh", [*source, str(dest)], dest.parent, env, log)


def fetch_package(tree: Tree, dest: Path, settings: Settings, log: Log) -> None:
    """Fetch a dependency's repository as pip would: with its tags, and with git's own login."""
    # A mirror on the same server may have a token that is good for packages only.
    fetch_tree(tree, dest, replace(settings, credentials=()), log, history=True)


def write_layer_files(layer: Layer, folder: Path, settings: Settings, log: Log) -> None:
    """Write the files that the layer's steps read into `folder`."""
    for name, text in layer.texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    for name, path in layer.files.items():
        copy_tree(path, folder / name)
    for name, tree in layer.trees.items():
        if name == "torchbench":
            fetch_tree(tree, folder / name, settings, log, submodules=False)
        else:
            fetch_package(tree, folder / name, settings, log)


def instructions_in(context: Path) -> list[str]:
    """Return the text of those files in a build's folder that may name a server."""
    paths = (context / name for name in ("Dockerfile", "requirements.txt"))
    return [path.read_text(encoding="utf-8") for path in paths if path.is_file()]


def write_certificates(folder: Path, settings: Settings) -> None:
    """Write only the certificates of the CA bundle, since it may hold a private key as well."""
    text = settings.ca_bundle.read_text(errors="replace") if settings.ca_bundle else ""
    certificates = "".join(f"{certificate}\n" for certificate in _CERTIFICATE.findall(text))
    (folder / CERTIFICATES).write_text(certificates)
