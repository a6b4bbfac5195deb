"""Ready builds and cases to a run's rounds. Every command that measures comes through here."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from torchmatrix.engines import locks
from torchmatrix.engines.host import scratch
from torchmatrix.matrix.cases import expand, selected_cases
from torchmatrix.matrix.selection import baselines
from torchmatrix.measure.bundle import code_digest, write_bundle
from torchmatrix.measure.groups import Room
from torchmatrix.measure.rounds import Rounds
from torchmatrix.measure.worker import Contender
from torchmatrix.model.case import Case
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import Gate, Plan, Run
from torchmatrix.pipeline.build import Failed, Ready
from torchmatrix.pipeline.job import Job
from torchmatrix.pipeline.measurement import Measurement
from torchmatrix.pipeline.probe import contender
from torchmatrix.pipeline.records import build_record, case_record, devices_of
from torchmatrix.resolve.hub import download_model


def new_plan(job: Job, budget: float) -> Plan:
    matrix = job.matrix
    return Plan(
        budget, secrets.randbits(32), allocator=matrix.allocator, gate=matrix.gate or Gate()
    )


def quick_plan(job: Job, budget: float) -> Plan:
    """For one of several runs of a command, each about a gap that is expected to be large."""
    plan = replace(new_plan(job, budget), gate=Gate(threshold=1e6))  # no gate waits for it
    return replace(plan, looks=(6, 9, 14, 20, 30, 45, 64), confirming_rounds=0, precision=0.5)


def cases_for(job: Job, prepared: Sequence[Ready | Failed]) -> list[Case]:
    offered = sorted({device for build in prepared for device in devices_of(build)})
    cases = expand(job.matrix.workloads, job.matrix.devices or offered)
    possible = [case for case in cases if case.device in offered]
    if not possible:
        raise InputError("every case is for cuda, and no selected build has CUDA; select one")
    if len(possible) < len(cases):
        job.console.say("The cases for cuda are left out, since no selected build has CUDA.")
    return selected_cases(possible, job.matrix.cases)


@dataclass(frozen=True)
class Bench:
    """A job with the snapshot of its workloads that all workers start from."""

    job: Job
    bundle: Path

    def alone(self) -> AbstractContextManager[None]:
        return locks.timing(lambda: self.job.console.say("Waiting for another run on this host."))

    def contender(self, ready: Ready) -> Contender:
        found = ready.probed.fingerprint
        gpus = self.job.gpus if found.gpu else None
        made = contender(self.job, ready.build, ready.install, self.bundle, gpus)
        return replace(made, devices=devices_of(ready), gpu_problem=found.gpu_problem)

    def new_run(
        self,
        prepared: Sequence[Ready | Failed],
        cases: Sequence[Case],
        plan: Plan,
        preferred: Mapping[str, str] | None = None,
    ) -> Run:
        """Without `preferred` baselines, the first build is the baseline."""
        builds = tuple(build_record(build, self.job.builds, plan.allocator) for build in prepared)
        devices = {case.device for case in cases}
        workloads = {case.workload.name: case.workload for case in cases}
        codes = {name: code_digest(self.bundle, workload) for name, workload in workloads.items()}
        return Run(
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            version=version("torchmatrix"),
            host=next(build for build in prepared if isinstance(build, Ready)).probed.host,
            plan=plan,
            builds=builds,
            cases=tuple(case_record(case, codes[case.workload.name]) for case in cases),
            baselines={d: b for d, b in baselines(builds, preferred or {}).items() if d in devices},
        )

    @contextmanager
    def measuring(
        self, run: Run, ready: Sequence[Ready], cases: Sequence[Case], folder: Path
    ) -> Iterator[Measurement]:
        """Call it `alone`. The workers end with the block."""
        contenders = [self.contender(build) for build in ready]
        host, gpus = ready[0].probed.host, [each.probed.fingerprint.gpu for each in ready]
        memory = self.job.matrix.memory or host.available or host.memory
        room = Room(memory, min((gpu.memory for gpu in gpus if gpu), default=None))
        with closing(Rounds(contenders, cases, run, room)) as rounds:
            yield Measurement(run, rounds, folder, self.job.console)


@contextmanager
def bench_for(job: Job) -> Iterator[Bench]:
    names = {workload.hub_model for workload in job.matrix.workloads if workload.hub_model}
    models = {name: download_model(name, refresh=job.lookup.memo.refresh) for name in sorted(names)}
    with scratch() as bundle:
        write_bundle(bundle, job.matrix.workloads, models)
        yield Bench(job, bundle)
