"""`run`: a command or a shell in one build, with what a workload gets."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.recalled import open_named
from torchmatrix.arguments.shared import VersionsFrom, VersionsRequest
from torchmatrix.matrix.load import with_workloads
from torchmatrix.matrix.typed import split_variables, workload_for
from torchmatrix.model.matrix import Matrix
from torchmatrix.runner.runner import open_runner

_SHELL = ("sh", "-c", 'exec "$(command -v bash || command -v sh)"')


@dataclass(frozen=True, kw_only=True)
class RunRequest(VersionsRequest):
    build: Annotated[str, Flag("a build, or a side of an upgrade", "BUILD", positional=True)]
    run_folder: VersionsFrom = None
    command: tuple[str, ...] = _SHELL

    def with_command(self, words: Sequence[str]) -> "RunRequest":
        variables, command = split_variables(words)
        return replace(self, command=tuple(command), env=(*self.env, *variables))

    def load_matrix(self) -> Matrix:
        """Return the matrix with the command as its last workload.

        The command comes after any of the user's workloads, whose packages it is to see.
        """
        matrix = super().load_matrix()
        is_shell = self.command == _SHELL
        text = "command:sh" if is_shell else workload_for(self.command, runs_tests=False)
        [command_workload] = with_workloads(matrix, [text], ()).workloads
        first = matrix.workloads[0]
        command_workload = replace(
            command_workload,
            name=shlex.join(self.command),
            choice=matrix.choice,
            listed_in=first.listed_in or command_workload.listed_in,
            needs_project=True,
        )
        user_workloads = [workload for workload in matrix.workloads if not workload.is_built_in]
        return replace(
            matrix, workloads=(*user_workloads, replace(command_workload, network=first.network))
        )


def run(request: RunRequest) -> int:
    """Run a command, or a shell, in a build, with the project and the isolation of a workload."""
    with open_named(request, [request.build], request.run_folder) as named:
        launcher, refresh = named.builder.launcher, request.refresh
        with open_runner(named.matrix, launcher, refresh=refresh, earlier=named.earlier) as runner:
            [ready] = named.builder.prepare_all(named.builds)
            return runner.run_attached(ready, named.matrix.workloads[-1], request.command)
