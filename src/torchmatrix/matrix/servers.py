"""The workload `serve`, and its flags."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from torchmatrix.matrix.document import Node, argument
from torchmatrix.matrix.http_requests import read_requests
from torchmatrix.matrix.typed import require_the_builds_python, split_variables
from torchmatrix.model.case import Workload
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix

_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_].*")  # as in `uvicorn app.main:api`


def server_workload(words: Sequence[str], folder: Path) -> Workload:
    variables, command = split_variables(words)
    require_the_builds_python(command)
    file = _file_of(command, folder)
    return Workload(
        name=file.stem if file else Path(command[0]).stem,
        module="serve",
        file=file,
        arguments={"command": shlex.join(command), "variables": shlex.join(variables)},
        params={"concurrency": (1,)},
        folder=folder,
        files=tuple(
            folder / word
            for word in command[:2]
            if word.endswith(".sh") and (folder / word).is_file()
        ),
        named_from=folder,
    )


def read_ready_path(node: Node) -> str:
    return node.matching(r"/[!-~]*", "a path such as /health")


def with_server_flags(matrix: Matrix, requests: Path | None, ready: str | None) -> Matrix:
    """Apply --requests and --ready."""
    if not (requests or ready):
        return matrix
    if not any(workload.kind.is_server for workload in matrix.workloads):
        raise InputError(
            "--requests and --ready go with a server",
            "name one with --workload 'serve:uvicorn app:app --port 8000'",
        )
    sent = read_requests(requests.absolute()) if requests else ()
    keys = {"ready": read_ready_path(argument(ready, "--ready"))} if ready else {}
    workloads = (
        replace(
            workload, requests=sent or workload.requests, arguments={**workload.arguments, **keys}
        )
        if workload.kind.is_server
        else workload
        for workload in matrix.workloads
    )
    return replace(matrix, workloads=tuple(workloads))


def _file_of(command: Sequence[str], folder: Path) -> Path | None:
    """Return the user's Python file that the command names, as a script or as a module."""
    modules = [match[1] for match in map(_APPLICATION.fullmatch, command) if match]
    modules += [word for flag, word in pairwise(command) if flag == "-m"]
    names = [f"{module.replace('.', '/')}.py" for module in modules]
    names += [word for word in command if word.endswith(".py")]
    return next((folder / name for name in names if (folder / name).is_file()), None)
