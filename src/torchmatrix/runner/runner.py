"""Every command that measures comes through here. It keeps other runs off the host meanwhile."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from torchmatrix.builder.launcher import Launcher
from torchmatrix.builder.packages import package_notes
from torchmatrix.builder.prepared import Prepared, ReadyBuild, ready_among
from torchmatrix.engines.scripts import write_certificates
from torchmatrix.matrix.cases import cases_on
from torchmatrix.measure.bundle import Bundle, add_sampler, write_bundle, write_earlier_bundle
from torchmatrix.measure.groups import MemoryBudget
from torchmatrix.measure.rounds import Rounds
from torchmatrix.measure.worker import BuildKnowledge, Worker, WorkerSpec
from torchmatrix.method.parameters import FULL_SHARE
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.devices import CPU, GPU
from torchmatrix.model.engine import LibraryCaches
from torchmatrix.model.errors import InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.names import digest
from torchmatrix.model.protocol import encode_request
from torchmatrix.model.run import Gate, Plan, Run, default_budget
from torchmatrix.project.checkout import Checkout
from torchmatrix.runner.collection import with_tests
from torchmatrix.runner.hub import download_model
from torchmatrix.runner.measurement import Measurement
from torchmatrix.runner.outside import announce_network, passed_variables
from torchmatrix.runner.placement import on_their_own_devices
from torchmatrix.runner.records import (
    baselines,
    build_records,
    case_record,
    devices_of,
    host_record,
)
from torchmatrix.runner.resume import resumed
from torchmatrix.store.runs import new_folder
from torchmatrix.system import locks
from torchmatrix.system.library_caches import library_caches
from torchmatrix.system.scratch import scratch


@dataclass(frozen=True)
class Runner:
    launcher: Launcher
    bundle: Bundle
    memory: float | None  # The workers may use this much together.
    earlier: Path | None = None  # the bundle with the code of a git ref
    downloads: Path | None = None  # Each build that is given a network once has a folder here.
    accept: tuple[str, ...] = ()
    first_steps: dict[str, str] = field(default_factory=dict)  # See WorkerSpec.
    known: dict[str, BuildKnowledge] = field(default_factory=dict)  # by the build's name

    def new_plan(self, budget: float, gate: Gate | None) -> Plan:
        plan = Plan(budget, secrets.randbits(32), allocator=self.launcher.allocator, gate=gate)
        return replace(plan, full_seconds=FULL_SHARE * budget, accept=self.accept)

    def quick_plan(self, budget: float) -> Plan:
        """Return a plan for one of a command's several runs, each about a likely large gap."""
        plan = self.new_plan(budget, gate=None)
        return replace(plan, question="cells", confirms=False, full_seconds=0)

    def new_run(
        self,
        prepared: Sequence[Prepared],
        cases: Sequence[Case],
        plan: Plan,
        preferred_baselines: Mapping[str, str] | None = None,
        *,
        is_upgrade: bool = False,
    ) -> Run:
        """Return a run with no rounds yet.

        Unless one is preferred, the first build is the baseline.
        """
        builds = build_records(prepared, plan.allocator)
        codes, ready = self.bundle.codes, ready_among(prepared)
        # An upgrade names its own versions, so it needs no note about ignored pins.
        bases = [] if is_upgrade else [build.base for build in ready]
        notes = [*self.bundle.notes, *package_notes(ready[-1].wanted, bases)]
        devices = {case.device for case in cases}
        chosen = baselines(builds, preferred_baselines or {})
        return Run(
            started=_now(),
            version=version("torchmatrix"),
            host=host_record(ready[0], self.launcher.engine),
            plan=plan,
            builds=builds,
            cases=tuple(case_record(case, codes[case.workload.name]) for case in cases),
            baselines={device: name for device, name in chosen.items() if device in devices},
            notes=tuple(notes),
        )

    @contextmanager
    def start(
        self, run: Run, ready: Sequence[ReadyBuild], cases: Sequence[Case], out: Path | None
    ) -> Iterator[Measurement]:
        """Start measuring a run, and yield its measurement.

        The workers end with the `with` block.
        """
        with locks.timing(run.plan.budget):
            run = replace(run, started=_now())  # The lock may have delayed the start.
            with closing(self._rounds(run, ready, cases)) as rounds:
                yield Measurement(run, rounds, new_folder(out))

    @contextmanager
    def resume(
        self, today: Run, ready: Sequence[ReadyBuild], cases: Sequence[Case], folder: Path
    ) -> Iterator[Measurement]:
        """Go on with the run in `folder`, if it measured the same as `today` would."""
        with locks.timing(today.plan.budget):
            run = resumed(folder, today)
            measured = {build.name for build in run.builds if not build.failure}
            ready = [ready_build for ready_build in ready if ready_build.build.name in measured]
            with closing(self._rounds(run, ready, cases)) as rounds:
                yield Measurement(run, rounds, folder)

    def worker_spec(self, ready: ReadyBuild) -> WorkerSpec:
        fingerprint = ready.fingerprint
        bundle, origin = self._bundle_of(ready), ready.varied_from or ready.build.name
        downloads = self.downloads / digest(origin) if self.downloads else None
        if downloads:
            downloads.mkdir(exist_ok=True)
        spec = self.launcher.worker_spec(
            ready.build,
            ready.install,
            bundle,
            with_gpus=fingerprint.gpu is not None,
            downloads=downloads,
        )
        return replace(
            spec,
            devices=devices_of(ready),
            gpu_problem=fingerprint.gpu_problem,
            card=self.launcher.card()
            if fingerprint.gpu and self.launcher.engine.name == "docker"
            else None,
            cores=ready.probed.machine.quota or ready.probed.machine.cores,
            is_varied=ready.varied_from is not None,
            first_steps=self.first_steps,
            known=self.known.setdefault(origin, BuildKnowledge()),
        )

    def run_attached(self, ready: ReadyBuild, workload: Workload, command: Sequence[str]) -> int:
        """Run a command where this workload would run, on the user's own terminal."""
        request = replace(
            Worker(self.worker_spec(ready)).plain_launch(Case(workload, {}, {})),
            module="command",
            network="none",  # No later launch needs its downloads.
            has_network=workload.network != "none",
        )
        has_gpu = ready.fingerprint.gpu is not None
        launch = self.launcher.launch(ready.build, self._bundle_of(ready), with_gpus=has_gpu)
        arguments = encode_request(request, 0).decode(), *command
        return self.launcher.engine.run_attached(ready.install, launch, arguments)

    def _bundle_of(self, ready: ReadyBuild) -> Path:
        return self.earlier if self.earlier and ready.build.code else self.bundle.folder

    def with_tests(self, matrix: Matrix, prepared: Sequence[Prepared]) -> Matrix:
        """Return the matrix with the tests of each pytest workload listed."""
        specs = [self.worker_spec(ready) for ready in ready_among(prepared)]
        return replace(
            matrix, workloads=tuple(with_tests(workload, specs) for workload in matrix.workloads)
        )

    def cases_for(self, matrix: Matrix, prepared: Sequence[Prepared]) -> list[Case]:
        for workload in matrix.workloads:
            if workload.kind.is_server and not workload.requests:
                raise InputError(
                    f"the server {workload.name} has no requests to answer",
                    'name a file of them with --requests FILE, or under the workload\'s "requests"',
                )
        devices = {device for build in prepared for device in devices_of(build)}
        cases = cases_on(self.with_tests(matrix, prepared), devices)
        specs = [self.worker_spec(ready) for ready in ready_among(prepared)]
        return cases if matrix.devices else on_their_own_devices(cases, specs)

    def _rounds(self, run: Run, ready: Sequence[ReadyBuild], cases: Sequence[Case]) -> Rounds:
        machine = ready[0].probed.machine
        gpus = [build.fingerprint.gpu for build in ready if build.fingerprint.gpu]
        gpu_memory = [gpu.memory for gpu in gpus]
        if gpus and (card := self.launcher.card()) and card.free_memory is not None:
            gpu_memory.append(card.free_memory)  # Other programs may hold some of the GPU's memory.
        memory = MemoryBudget(
            memory=self.memory or machine.available or machine.memory,
            gpu_memory=min(gpu_memory, default=None),
        )
        specs = [self.worker_spec(build) for build in ready]
        if run.plan.checks_old_files:
            specs = [replace(spec, keeps_read_back=True) for spec in specs]
            specs[0] = replace(specs[0], is_old_side=True)
        return Rounds(specs, cases, run, memory)


@contextmanager
def open_runner(
    matrix: Matrix, launcher: Launcher, *, refresh: bool = False, earlier: Checkout | None = None
) -> Iterator[Runner]:
    """Yield a runner for the matrix.

    The user's files are snapshotted now, so that an edit during a long build changes nothing.
    """
    names = {workload.hub_model for workload in matrix.workloads if workload.hub_model}
    models = {name: download_model(name, refresh=refresh) for name in sorted(names)}
    for mount in matrix.mounts:
        if not mount.exists():
            raise InputError(f"cannot mount {mount}: it does not exist")
    for path in matrix.writable:
        _make_writable_folder(path)
    runs_users_code = any(workload.root for workload in matrix.workloads)
    launcher = replace(
        launcher,
        mounts=matrix.in_place,
        writable=matrix.writable,
        runs_users_code=runs_users_code,
        caches=library_caches() if runs_users_code else LibraryCaches(),
        env={**launcher.env, **passed_variables(), **matrix.env},
    )
    announce_network(matrix.workloads)
    has_downloads = any(workload.network == "once" for workload in matrix.workloads)
    with scratch() as folder, scratch() as earlier_folder, scratch() as downloads:
        bundle = write_bundle(folder, matrix.workloads, models, matrix.in_place, matrix.writable)
        add_sampler(folder)
        if matrix.settings.ca_bundle:
            write_certificates(folder, matrix.settings)
        if earlier:
            write_earlier_bundle(earlier_folder, bundle, matrix.workloads, earlier)
        yield Runner(
            launcher,
            bundle,
            matrix.memory,
            earlier=earlier_folder if earlier else None,
            downloads=downloads if has_downloads else None,
            accept=matrix.accept,
        )


def _make_writable_folder(path: Path) -> None:
    """Create a writable folder if it is missing.

    A fresh checkout lacks the folder for its logs, and only what exists can be made writable.
    """
    if path.exists():
        return
    if path.suffix or not path.parent.is_dir():
        raise InputError(f"--writable: {path} does not exist", "make it, or name its folder")
    path.mkdir()


def budget_for(ready: Sequence[ReadyBuild], cases: Sequence[Case]) -> float:
    """Return the default time budget for these builds and cases."""
    devices = Counter(case.device for case in cases)
    on_gpu = devices[GPU] * sum(build.fingerprint.gpu is not None for build in ready)
    return default_budget(devices[CPU] * len(ready) + on_gpu, on_gpu)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
