"""Workloads, and the cases that their sweeps expand to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchmatrix.model.access import Network
from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Parts
from torchmatrix.model.options import Value
from torchmatrix.model.protocol import HttpRequest
from torchmatrix.model.secrets import shown_param
from torchmatrix.model.workload_kinds import FUNCTION, KINDS, WorkloadKind

_COMPILE_SECONDS = 600.0


@dataclass(frozen=True)
class Workload:
    name: str
    module: str | None = None  # This is one of harness/workloads, or a kind such as "loop".
    file: Path | None = None  # This is the user's own module, or the script that `module` runs.
    # These are passed to `setup`, and are not part of a case's name.
    arguments: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)  # device, threads, …
    # On a GPU only, each of these params takes this further value.
    cuda_params: Mapping[str, Value] = field(default_factory=dict)
    folder: Path | None = None  # what `files` are relative to
    files: tuple[Path, ...] = ()
    named_from: Path | None = None  # the matrix file's folder, or the shell's
    project: Path | None = None
    needs_project: bool = False  # If this is false, it may run without the project's dependencies.
    # These are the project's extras and groups to install.
    choice: Parts = field(default_factory=Parts)
    root: Path | None = None  # the folder that workers get a copy of
    start: Path | None = None  # Workers start in this folder, which lies within `root`.
    # Workers also find this folder's entries in `start`, unless `start` has one of the same name.
    beside: Path | None = None
    requirements: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()
    listed_in: tuple[Path, ...] = ()  # These files take the place of the project's own.
    # If several further files could hold the project's pins, this is the one that does.
    pinned_in: Path | None = None
    libraries: tuple[str, ...] = ()
    hub_model: str | None = None
    torchbench: Tree | None = None
    time_limit: float | None = None
    # If this is set, the program consists of only its first so many steps.
    steps: int | None = None
    network: Network = "none"
    requests: tuple[HttpRequest, ...] = ()  # These are for a server.

    @property
    def is_built_in(self) -> bool:
        return not (self.folder or self.hub_model or self.torchbench)

    @property
    def kind(self) -> WorkloadKind:
        return KINDS.get(self.module or "", FUNCTION)

    @property
    def takes_steps(self) -> bool:
        """Return whether the user can say how many steps are the program."""
        return bool(self.folder) and self.kind.has_steps

    @property
    def may_be_timed_whole(self) -> bool:
        """Return whether this is a script that can be timed as a process if it has no step."""
        return self.kind.is_script and not self.arguments.keys() & {"step", "notebook"}

    def as_command(self) -> "Workload":
        """Return this script as the command that starts it."""
        parts, own_arguments = ("interpreter_flags", "launcher", "command"), self.arguments
        python = [] if "console_script" in own_arguments else ["python"]
        arguments = {
            "command": " ".join(
                [*python, *(own_arguments[part] for part in parts if part in own_arguments)]
            )
        }
        return replace(self, module="command", arguments=arguments, steps=None)


@dataclass(frozen=True)
class Case:
    workload: Workload
    params: Mapping[str, Value]
    options: Mapping[str, Value]
    # The script chooses its device, so the case's is only a label for where it was seen to run.
    chooses_device: bool = False

    @property
    def program(self) -> str:
        """Return the name that it shares with the cases that differ from it only in options."""
        return Case(self.workload, self.params, {}).name

    @property
    def device(self) -> str:
        return str(self.options["device"])

    @property
    def shown_values(self) -> dict[str, Value]:
        params = {
            key: shown_param(key, value) if isinstance(value, str) else value
            for key, value in self.params.items()
        }
        return {**params, **self.options}

    @property
    def name(self) -> str:
        values = sorted(self.shown_values.items())
        return (
            f"{self.workload.name}[{','.join(f'{key}={spelled(value)}' for key, value in values)}]"
        )

    def with_defaults(self, options: Mapping[str, Value]) -> "Case":
        return replace(self, options={**options, **self.options})

    def with_options(self, options: Mapping[str, Value]) -> "Case":
        return replace(self, options={**self.options, **options})

    @property
    def compiles(self) -> bool:
        return self.options.get("mode") == "compile"

    @property
    def time_limit(self) -> float:
        """Return the seconds that one call may take.

        The first call includes compiling, or a script's start-up.
        """
        usual = max(self.workload.kind.call_seconds, _COMPILE_SECONDS if self.compiles else 0)
        return self.workload.time_limit or usual

    def as_whole_process(self) -> "Case":
        """Return this script's case as a command, under the same name."""
        return replace(self, workload=self.workload.as_command())


def spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
