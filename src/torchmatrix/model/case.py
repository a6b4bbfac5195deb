"""Workloads, and the cases that their sweeps expand to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.model.access import Network
from torchmatrix.model.build import Tree
from torchmatrix.model.dependencies import Parts
from torchmatrix.model.options import Value
from torchmatrix.model.secrets import shown_param


@dataclass(frozen=True)
class Workload:
    name: str
    module: str | None = None  # of harness/workloads, or "loop", "pytest", "tests" or "command"
    file: Path | None = None  # the user's own, or the script that `module` runs
    arguments: Mapping[str, str] = field(default_factory=dict)  # for setup, not in case names
    params: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    options: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)  # device, threads, …
    cuda_params: Mapping[str, Value] = field(default_factory=dict)  # one more value, on a GPU only
    folder: Path | None = None  # what `files` are relative to
    files: tuple[Path, ...] = ()
    named_from: Path | None = None  # the matrix file's folder, or the shell's
    project: Path | None = None
    needs_project: bool = False  # if not, it may run without the project's dependencies
    choice: Parts = field(default_factory=Parts)  # of the project's extras and groups
    root: Path | None = None  # the folder that workers get a copy of
    start: Path | None = None  # the one within it that they start in
    beside: Path | None = None  # another, whose entries they find where `start` lacks the name
    requirements: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()
    libraries: tuple[str, ...] = ()
    hub_model: str | None = None
    torchbench: Tree | None = None
    time_limit: float | None = None
    steps: int | None = None  # the first so many are the program
    network: Network = "none"

    @property
    def is_built_in(self) -> bool:
        return not (self.folder or self.hub_model or self.torchbench)

    @property
    def starts_with_full_run(self) -> bool:
        """A full run with the only network comes first, since the rest may need its downloads."""
        return self.module == "loop" and self.network == "once"

    @property
    def takes_steps(self) -> bool:
        """Whether the user can say how many of them are the program."""
        return bool(self.folder) and self.module not in ("command", "tests")


@dataclass(frozen=True)
class Case:
    workload: Workload
    params: Mapping[str, Value]
    options: Mapping[str, Value]

    @property
    def device(self) -> str:
        return str(self.options["device"])

    @property
    def shown_values(self) -> dict[str, Value]:
        params = {k: shown_param(k, v) if isinstance(v, str) else v for k, v in self.params.items()}
        return {**params, **self.options}

    @property
    def name(self) -> str:
        values = sorted(self.shown_values.items())
        return f"{self.workload.name}[{','.join(f'{k}={spelled(v)}' for k, v in values)}]"

    def with_defaults(self, options: Mapping[str, Value]) -> "Case":
        return Case(self.workload, self.params, {**options, **self.options})

    def with_options(self, options: Mapping[str, Value]) -> "Case":
        return Case(self.workload, self.params, {**self.options, **options})

    @property
    def compiles(self) -> bool:
        return self.options.get("mode") == "compile"

    @property
    def time_limit(self) -> float:
        """Seconds that one call may take. The first holds compiling, or a script's start-up."""
        if self.workload.module == "tests":  # whose one call is the whole suite
            return self.workload.time_limit or 3600.0
        is_long = self.compiles or self.workload.module in ("command", "loop")
        return self.workload.time_limit or (600.0 if is_long else 60.0)


def spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
