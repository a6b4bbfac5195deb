"""The flags that several commands have."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeVar

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.matrix.load import (
    find_matrix,
    load_matrix,
    say_which,
    with_network,
    with_parts,
    with_paths,
    with_requirements,
    with_step,
    with_steps,
    with_variables,
    with_workloads,
)
from torchmatrix.matrix.servers import with_server_flags
from torchmatrix.matrix.typed import split_variables, workload_for
from torchmatrix.matrix.versions import with_versions
from torchmatrix.model.build import Build
from torchmatrix.model.engine import ENGINES
from torchmatrix.model.matrix import Matrix

if TYPE_CHECKING:
    from torchmatrix.builder.builder import Builder

_Request = TypeVar("_Request", bound="WorkloadRequest")
Selectors = Annotated[
    tuple[str, ...], Flag("a build's name or a glob", "SELECTOR", positional=True, remembered=True)
]
Cases = Annotated[
    tuple[str, ...], Flag("only these cases; * stands for anything", "NAME", remembered=True)
]
Refresh = Annotated[bool, Flag("look up the newest versions now")]
LockOnly = Annotated[bool, Flag("with --base: the working tree's code on both sides")]
Start = Annotated[
    tuple[str, ...],
    Flag(
        "what you run today: a torch, PACKAGE==VERSION, an environment's folder, or image:NAME",
        "VERSION|DIR|image:NAME",
        name="--from",
    ),
]
Resume = Annotated[
    Path | bool,
    Flag(
        "go on with a run; default: the latest", "RUN_DIR", values.folder_or_latest, when_bare=True
    ),
]
RunFolder = Annotated[
    Path | None, Flag("a run's folder; default: the latest", "RUN_DIR", Path, positional=True)
]
VersionsFrom = Annotated[
    Path | None,
    Flag(
        "take the builds' versions from this run; default: the latest that has them",
        "RUN_DIR",
        Path,
        name="--run",
    ),
]
_WORKLOAD_HELP = (
    "what to time: a built-in, a suite, a file, 'loop:SCRIPT ARGS', 'serve:COMMAND', "
    "tests:PATH, pytest:PATH, hf:NAME, timm:NAME, torchbench:NAME, script:FILE or command:TEXT"
)


Rounds = Annotated[
    int | None, Flag("stop after this many rounds, and not by the budget", "N", values.count)
]


def budget_flag(default: str) -> Flag:
    return Flag(
        f"time for measuring, such as 90 or 5m; default: {default}", "SECONDS", values.seconds
    )


def out_flag(default: str) -> Flag:
    return Flag(f"where to write; default: {default}", "DIR", Path)


@dataclass(frozen=True, kw_only=True)
class BaseRequest:
    matrix: Annotated[
        Path | None, Flag("the matrix file; default: ./matrix.yaml", "FILE", Path, remembered=True)
    ] = None
    engine: Annotated[
        str,
        Flag(
            "where builds run; default: docker where there is one",
            "|".join(ENGINES),
            values.one_of("engine", ENGINES),
            remembered=True,
        ),
    ] = "auto"

    def load_matrix(self) -> Matrix:
        path = find_matrix(self.matrix)
        if not self.prints_json:
            say_which(path)
        return load_matrix(path)

    @property
    def prints_json(self) -> bool:
        """Return whether the command prints JSON.

        If so it prints nothing else, even on stderr, which a caller may have joined to stdout.
        """
        return False


@dataclass(frozen=True, kw_only=True)
class WorkloadRequest(BaseRequest):
    """This request holds the flags of a command that installs or times workloads."""

    # If this is set, `-- pytest` asks which tests fail, and not how long they take.
    runs_tests: ClassVar[bool] = False

    workload: Annotated[tuple[str, ...], Flag(_WORKLOAD_HELP, "NAME|FILE.py", remembered=True)] = ()
    sweep: Annotated[
        tuple[str, ...],
        Flag("values for a param or an option such as threads", "KEY=A,B", remembered=True),
    ] = ()
    case: Cases = ()
    step: Annotated[
        str | None,
        Flag("a loop's step: optimizer, a module's class, or a function", "NAME", remembered=True),
    ] = None
    steps: Annotated[
        str | None, Flag("the first N steps are the program", "N", remembered=True)
    ] = None
    requests: Annotated[
        Path | None,
        Flag("what to send to a server, one request on each line", "FILE", Path, remembered=True),
    ] = None
    ready: Annotated[
        str | None, Flag("a path that answers once a server is ready", "PATH", remembered=True)
    ] = None
    extra: Annotated[
        tuple[str, ...], Flag("install this extra of the project", "NAME", remembered=True)
    ] = ()
    group: Annotated[
        tuple[str, ...],
        Flag("install this dependency group, or pixi environment", "NAME", remembered=True),
    ] = ()
    requirements: Annotated[
        tuple[str, ...],
        Flag(
            "take the dependencies from this file, and not the project's", "FILE", remembered=True
        ),
    ] = ()
    mount: Annotated[
        tuple[str, ...], Flag("data to be seen at its own path", "PATH", remembered=True)
    ] = ()
    writable: Annotated[
        tuple[str, ...],
        Flag(
            "let workloads really write there; / turns the protection off", "PATH", remembered=True
        ),
    ] = ()
    network: Annotated[
        str | None,
        Flag(
            "give your workload's full run a network; --network=all gives one to all its launches",
            "all",
            values.one_of("choice of launches", ("true", "false", "all")),
            when_bare="true",
            remembered=True,
        ),
    ] = None
    env: Annotated[
        tuple[str, ...],
        Flag(
            "a variable for the workload, in every build",
            "NAME[=VALUE]",
            values.variable,
            remembered=True,
        ),
    ] = ()
    accept: Annotated[
        tuple[str, ...],
        Flag("waive the results with this name; * stands for anything", "PATTERN", remembered=True),
    ] = ()
    gpus: Annotated[
        str | None,
        Flag(
            "the GPUs that builds see: all (default), none, or 0,1",
            "GPUS",
            values.gpus,
            remembered=True,
        ),
    ] = "all"
    refresh: Refresh = False

    def with_command(self: "_Request", words: Sequence[str]) -> "_Request":
        """Return the request with the user's own command as one more workload."""
        variables, command = split_variables(words)
        workload = f"serve:{shlex.join(command)}"
        if not self.requests:
            workload = workload_for(command, runs_tests=self.runs_tests)
        return replace(self, workload=(*self.workload, workload), env=(*self.env, *variables))

    def load_matrix(self) -> Matrix:
        matrix = with_workloads(super().load_matrix(), self.workload, self.sweep)
        matrix = with_server_flags(matrix, self.requests, self.ready)
        matrix = with_requirements(matrix, self.requirements)
        matrix = with_parts(matrix, self.extra, self.group)
        if self.step:
            matrix = with_step(matrix, self.step)
        if self.steps:
            matrix = with_steps(matrix, self.steps)
        if self.network:
            matrix = with_network(matrix, self.network)
        matrix = with_variables(matrix, self.env)
        matrix = replace(matrix, accept=(*matrix.accept, *self.accept))
        return replace(with_paths(matrix, self.mount, self.writable), cases=self.case)

    def open_builder(self, matrix: Matrix, builds: Sequence[Build]) -> "Builder":
        # This is imported only here, so that `list` starts quickly.
        from torchmatrix.builder.builder import open_builder

        return open_builder(matrix, builds, self.engine, gpus=self.gpus, refresh=self.refresh)


@dataclass(frozen=True, kw_only=True)
class VersionsRequest(WorkloadRequest):
    """This request is for a command that can vary the matrix file's versions of torch."""

    torch: Annotated[
        str | None, Flag("these versions of the selected builds", "A,B", remembered=True)
    ] = None

    def load_matrix(self) -> Matrix:
        matrix = super().load_matrix()
        return with_versions(matrix, self.torch.split(","), "--torch") if self.torch else matrix
