"""The project's code and the workload's command, which make an exported image run it."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.model.command_words import ports_named_in, read_assignments
from torchmatrix.model.errors import InputError
from torchmatrix.model.names import first_few
from torchmatrix.model.secrets import secrets_in
from torchmatrix.project.checkout import Checkout
from torchmatrix.project.code import import_folders
from torchmatrix.project.console_scripts import write_console_scripts
from torchmatrix.project.shipping import files_to_ship, remove_env_files
from torchmatrix.project.snapshot import own_files, place_in_snapshot
from torchmatrix.system import console
from torchmatrix.system.scratch import scratch

CODE, PROGRAMS = "project", "programs"  # These are folders of the export.
_MOST_NAMED = 5


@dataclass(frozen=True)
class Application:
    """This holds what the Dockerfile's last part needs.

    Folders are relative to the project root.
    """

    start: str
    import_folders: list[str]
    has_programs: bool
    env: dict[str, str]
    command: list[str]  # This is empty for a `setup` step, which only torchmatrix can call.
    port: int | None


def write_application(
    workloads: Sequence[Workload], folder: Path, earlier: Checkout | None
) -> Application | None:
    """Copy the code of the user's first workload. With `earlier`, it is that of the git ref."""
    for name in (CODE, PROGRAMS):
        shutil.rmtree(folder / name, ignore_errors=True)
    user_workloads = [workload for workload in workloads if workload.root]
    if not user_workloads:
        return None
    workload = next(
        (candidate for candidate in user_workloads if _command_of(candidate)), user_workloads[0]
    )
    assert workload.root and workload.start
    if len(user_workloads) > 1:
        console.say(f"The image runs {workload.name}; --workload chooses another.")
    _copy_code(workload, workload.root, folder / CODE, earlier)
    if workload.project:
        write_console_scripts(workload.project, folder / PROGRAMS)
    command = _command_of(workload)
    if secrets_in(shlex.join(command)):
        console.say("The command may hold a credential, so give it to `docker run` yourself.")
        command = []
    folders = import_folders(workload.project) if workload.project else []
    ports = ports_named_in(shlex.join(command)) if workload.kind.is_server else []
    return Application(
        start=os.path.relpath(workload.start, workload.root),
        import_folders=[os.path.relpath(path, workload.root) for path in folders],
        has_programs=(folder / PROGRAMS).exists(),
        env=_variables_of(workload),
        command=command,
        port=ports[0] if ports else None,
    )


def _copy_code(workload: Workload, root: Path, target: Path, earlier: Checkout | None) -> None:
    if Path.home().is_relative_to(root):
        raise InputError(
            f"{workload.name} lies in your home folder, all of which would go into the image",
            "move it to a folder of its own",
        )
    paths = files_to_ship(root)
    with scratch() as snapshot:
        top = snapshot / place_in_snapshot(root, root)
        top.mkdir(parents=True)
        for path in paths:
            (copy := top / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if earlier:
            earlier.revert(snapshot, root, [workload])
            remove_env_files(top)
        shutil.move(top, target)
    needed = (path.relative_to(root) for path in own_files(workload) if path.is_relative_to(root))
    if lacking := sorted(str(path) for path in needed if not (target / path).exists()):
        console.say(
            f"The code names {first_few(lacking, _MOST_NAMED)}, which the image leaves out. "
            "If it needs that, mount it under /app."
        )


def _command_of(workload: Workload) -> list[str]:
    if workload.kind.is_script and "notebook" not in workload.arguments:
        workload = workload.as_command()
    if not (workload.kind.is_whole_process or workload.kind.is_server):
        return []
    words = shlex.split(workload.arguments["command"])
    return ["python", *words] if words[0].endswith(".py") else words


def _variables_of(workload: Workload) -> dict[str, str]:
    """Return the variables that stand in front of a server's command.

    Add the one that lets the server be reached in a container, where there is such a variable.
    """
    variables = read_assignments(workload.arguments.get("variables", ""))
    command = workload.arguments.get("command", "")
    if not workload.kind.is_server or "0.0.0.0" in command:
        return variables
    if re.search(r"\buvicorn\b", command) and "--host" not in command:
        return {"UVICORN_HOST": "0.0.0.0", **variables}
    console.say("To be reached from outside its container, the server must listen on 0.0.0.0.")
    return variables
