"""A project's metadata from its build backend, for requirements that a setup.py computes."""

import subprocess
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from email import message_from_string
from email.message import Message
from functools import partial
from importlib.metadata import Distribution
from os import environ
from pathlib import Path

from torchmatrix.model.errors import InputError
from torchmatrix.model.settings import redact
from torchmatrix.project.files import Selection, copy_tree, files_digest
from torchmatrix.project.indexes import indexes_for, pypi_mirror
from torchmatrix.project.lines import shown
from torchmatrix.project.uv_command import index_config, run_uv
from torchmatrix.sources.upstream.package_files import PUBLIC, search_order
from torchmatrix.system.credentials import with_login
from torchmatrix.system.paths import cache, write_atomically
from torchmatrix.system.scratch import scratch

# We add a metadata header of this name for each of the package's console scripts.
CONSOLE_SCRIPT = "Console-Script"
_READ_BY_SETUP = ("setup.*", "*.toml", "*.txt", "*.in", "*/*.txt", "*/*.in")


def built_metadata(project: Path) -> Message:
    files = [path for pattern in _READ_BY_SETUP for path in project.glob(pattern)]
    kept = cache("resolved", f"{files_digest(files, project)}.headers")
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

    with scratch() as folder, DefaultIsolatedEnv(installer="uv") as env, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are advice for whoever publishes the package.
        copy_package(project, folder / project.name)
        install = partial(_install, project, env.python_executable)
        try:
            builder = ProjectBuilder.from_isolated_env(env, folder / project.name, runner=_run)
            install(builder.build_system_requires)
            install(builder.get_requires_for_build("wheel"))
            dist_info = Path(builder.metadata_path(folder / "metadata"))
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
        entry_points = Distribution.at(dist_info).entry_points.select(group="console_scripts")
        scripts = [f"{CONSOLE_SCRIPT}: {script.name} = {script.value}\n" for script in entry_points]
        return "".join([*scripts, (dist_info / "METADATA").read_text(encoding="utf-8")])


def _install(project: Path, python: str, requirements: Collection[str]) -> None:
    """Install what the build backend needs, which may include private packages."""
    if not requirements:
        return
    mirror = pypi_mirror() or PUBLIC
    indexes = [
        mirror if index == PUBLIC else index
        for index in search_order(indexes_for([project]), mirror.url)
    ]
    with scratch() as folder:
        config = index_config([replace(index, url=with_login(index.url)) for index in indexes])
        (folder / "uv.toml").write_text(config, encoding="utf-8")
        run_uv(["pip", "install", f"--python={python}", *requirements], folder).check_returncode()


def _run(
    cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    # The copy has no .git to take a version from.
    env = {**environ, "SETUPTOOLS_SCM_PRETEND_VERSION": "0", **(extra_environ or {})}
    subprocess.run(cmd, cwd=cwd, env=env, check=True, capture_output=True, text=True)
