"""Asks a worker what an installed build really is."""

import json
import os
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cache as memoised

from torchmatrix.builder.launcher import Launcher
from torchmatrix.measure.bundle import write_bundle
from torchmatrix.measure.worker import IMPORT_LIMIT, Worker, WorkerSpec
from torchmatrix.model.build import Build
from torchmatrix.model.engine import Install
from torchmatrix.model.errors import BuildError, GpuRefusedError
from torchmatrix.model.names import digest
from torchmatrix.model.preloads import worker_env
from torchmatrix.model.protocol import (
    Failure,
    Fingerprint,
    Identify,
    Identity,
    Inventory,
    ListPackages,
    Machine,
    Probe,
    from_json,
)
from torchmatrix.model.secrets import shown_value
from torchmatrix.sources import may_have_cuda
from torchmatrix.system import locks
from torchmatrix.system.paths import asset, cache, file_digest, write_atomically
from torchmatrix.system.scratch import scratch
from torchmatrix.system.secrets import start_of

_ERROR_LENGTH = 400


@dataclass(frozen=True)
class Probed:
    fingerprint: Fingerprint
    machine: Machine  # This is the machine as a worker sees it.
    stamp: str = ""  # This changes whenever the interpreter's packages do.

    def holds_for(self, now: Identity) -> bool:
        same_machine = replace(self.machine, available=now.machine.available) == now.machine
        return same_machine and self.stamp == now.stamp


def probe(launcher: Launcher, build: Build, install: Install, *, fresh: bool) -> Probed:
    """Return what a build contains. Finding that out imports torch, so the answer is cached.

    Unless `fresh`, a cached answer for one of our own installs starts no worker at all. Otherwise
    a worker first says which machine it sees, and whether the packages have changed.
    """
    settings = worker_env(build, launcher.allocator), build.allocator, build.openmp, launcher.env
    # A cluster's nodes may share one cache, and what one of them found says nothing of another.
    card = launcher.card() if may_have_cuda(build) else None
    host = os.uname().nodename, launcher.gpus, card and (card.uuid, card.driver)
    place = install.identity or install.python
    path = cache(
        "fingerprints", f"{digest(place, settings, list(build.libraries), host, _harness())}.json"
    )
    known: Probed | None = (
        from_json(Probed, json.loads(path.read_text())) if path.exists() else None
    )
    if known and install.identity and not fresh:
        return known
    # A card in exclusive mode refuses a second process, and builds are prepared side by side.
    with locks.exclusive(f"probe-{card.uuid}") if card else nullcontext():
        # Whether CUDA can start depends on more than the files, so that is always tried anew.
        may_reuse = known and not (known.fingerprint.cuda and (card or known.fingerprint.gpu))
        probed = _probe_now(launcher, build, install, known if may_reuse else None)
    write_atomically(path, launcher.settings.redact(json.dumps(asdict(probed))))
    return probed


def inventory_of(launcher: Launcher, build: Build) -> Inventory:
    """Return the packages of the user's own image or interpreter."""
    install = launcher.engine.adopt(build)
    with scratch() as bundle:
        write_bundle(bundle)
        spec = launcher.worker_spec(build, install, bundle, with_gpus=False)
        with closing(Worker(spec)) as worker:
            try:
                worker.restart(cases=())()
                return worker.ask(ListPackages(), IMPORT_LIMIT)
            except Failure as failure:
                raise BuildError(f"{failure.reason}\n{failure.detail}".strip()) from None


def _probe_now(launcher: Launcher, build: Build, install: Install, known: Probed | None) -> Probed:
    problem = None
    if launcher.gpus is None:
        problem = "GPUs are turned off, by --gpus none or by CUDA_VISIBLE_DEVICES"
    with scratch() as bundle:
        write_bundle(bundle)
        try:
            spec = launcher.worker_spec(build, install, bundle, with_gpus=may_have_cuda(build))
            probed = _ask(spec, build, known)
        except GpuRefusedError as refusal:
            problem = str(refusal)
            spec = launcher.worker_spec(build, install, bundle, with_gpus=False)
            probed = _ask(spec, build, known)
    if problem and probed.fingerprint.cuda:
        return replace(probed, fingerprint=replace(probed.fingerprint, gpu_problem=problem))
    return probed


def _ask(spec: WorkerSpec, build: Build, known: Probed | None) -> Probed:
    with closing(Worker(spec)) as worker:
        try:
            worker.restart(cases=())()
            identity = worker.ask(Identify(), IMPORT_LIMIT)
            if known and known.holds_for(identity):
                return replace(known, machine=identity.machine)
            worker.restart()()
            fingerprint = worker.ask(Probe(spec.extension, list(build.libraries)), IMPORT_LIMIT)
        except Failure as failure:
            raise BuildError(f"{failure.reason}\n{failure.detail}".strip()) from None
    errors = {
        name: start_of(text, _ERROR_LENGTH) for name, text in fingerprint.library_errors.items()
    }
    problem = fingerprint.gpu_problem and start_of(fingerprint.gpu_problem, _ERROR_LENGTH)
    environment = {name: shown_value(name, text) for name, text in fingerprint.environment.items()}
    shown = replace(
        fingerprint, library_errors=errors, gpu_problem=problem, environment=environment
    )
    return Probed(shown, identity.machine, identity.stamp)


@memoised
def _harness() -> list[str]:
    return [file_digest(path) for path in sorted(asset("harness").rglob("*.py"))]
