"""A project's metadata from its build backend, for requirements that a setup.py computes."""

import subprocess
from collections.abc import Mapping, Sequence
from email import message_from_string
from email.message import Message
from os import environ
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.files import Selection, copy_tree, files_digest
from torchmatrix.project.lines import shown
from torchmatrix.system.clients import host_mirrors
from torchmatrix.system.paths import cache, write_atomically
from torchmatrix.system.scratch import scratch

_READ_BY_SETUP = ("setup.*", "*.toml", "*.txt", "*.in", "*/*.txt", "*/*.in")


def built_metadata(project: Path) -> Message:
    files = [path for pattern in _READ_BY_SETUP for path in project.glob(pattern)]
    kept = cache("resolved", f"{files_digest(files, project)}.metadata")
    if not kept.exists():
        write_atomically(kept, _build(project))
    return message_from_string(kept.read_text(encoding="utf-8"))


def copy_package(folder: Path, target: Path) -> None:
    """A backend writes into the folder that it builds, so it never gets the user's own."""
    selection = Selection()
    selection.add_from(folder, apart=())
    target.mkdir(parents=True)
    for path in selection.taken:
        copy_tree(path, target / path.relative_to(folder))


def _build(project: Path) -> str:
    from build import BuildBackendException, BuildException, ProjectBuilder
    from build.env import DefaultIsolatedEnv

    if mirror := host_mirrors().get("pypi"):
        environ.setdefault("UV_DEFAULT_INDEX", mirror)
    with scratch() as folder, DefaultIsolatedEnv(installer="uv") as env:
        copy_package(project, folder / project.name)
        try:
            builder = ProjectBuilder.from_isolated_env(env, folder / project.name, runner=_run)
            env.install(builder.build_system_requires)
            env.install(builder.get_requires_for_build("wheel"))
            found = Path(builder.metadata_path(folder / "metadata"))
        except (BuildException, BuildBackendException, subprocess.CalledProcessError) as error:
            failure = getattr(error, "exception", error)
            printed = getattr(failure, "stderr", None) or str(failure)
            lines = (printed if isinstance(printed, str) else printed.decode()).strip().splitlines()
            file = project / "setup.py"
            raise InputError(
                f"{shown(file if file.exists() else project / 'pyproject.toml')}: its requirements "
                f"cannot be read, since it fails ({redact(lines[-1].strip())})",
                "list them in a requirements.txt",
            ) from None
        return (found / "METADATA").read_text(encoding="utf-8")


def _run(
    cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    # The copy has no .git to take a version from.
    env = {**environ, "SETUPTOOLS_SCM_PRETEND_VERSION": "0", **(extra_environ or {})}
    subprocess.run(cmd, cwd=cwd, env=env, check=True, capture_output=True, text=True)
