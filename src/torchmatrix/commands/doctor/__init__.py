"""What this machine has and lacks, and how to fix it."""

import runpy
from collections.abc import Iterator, Sequence

from torchmatrix.arguments.shared import BaseRequest
from torchmatrix.commands.doctor.mirrors import diagnose_mirrors
from torchmatrix.engines.choose import choose_engine
from torchmatrix.engines.docker.images import host_debian_mirror
from torchmatrix.engines.local import LocalEngine
from torchmatrix.model.cards import Card, runs_on
from torchmatrix.model.engine import Diagnosis, Engine
from torchmatrix.model.errors import MachineError
from torchmatrix.model.releases import MINIMUM_DRIVER, TOOLKITS, numbers
from torchmatrix.model.settings import Settings
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.system.paths import asset

_ROOMY_GB, _LEAST_GB = 25, 5


def doctor(request: BaseRequest) -> int:
    """Check the engine, GPU, disk, mirrors and CPU, and say how to fix each."""
    status = 0
    for diagnosis in _diagnose(request.load_matrix().settings, request.engine):
        print(f"{diagnosis.state:8} {diagnosis.subject:16} {diagnosis.found}", flush=True)
        if diagnosis.fix:
            print(f"{'':25} → {diagnosis.fix}")
        if diagnosis.state == "problem":
            status = MachineError.exit_code
    return status


def _diagnose(settings: Settings, engine_name: str) -> Iterator[Diagnosis]:
    engine: Engine
    try:
        engine = choose_engine(engine_name, settings)
        yield from engine.diagnose()
    except MachineError as error:
        yield Diagnosis("engine", "problem", error.cause, error.fix)
        engine = LocalEngine(settings)
    yield _driver(engine.cards())
    yield from map(_card, engine.cards() or ())
    yield _disk(engine.free_bytes())
    yield from _cpu()
    debian = settings.mirrors.debian or host_debian_mirror()
    yield from diagnose_mirrors(open_lookup(settings), debian if engine.name == "docker" else None)


def _driver(cards: Sequence[Card] | None) -> Diagnosis:
    if not cards:
        fix = "CUDA cases are skipped; on a machine with a GPU, install NVIDIA's driver"
        return Diagnosis("driver", "warning", "nvidia-smi finds no GPU", fix)
    version = cards[0].driver
    for cuda, needed in MINIMUM_DRIVER.items():
        if numbers(version)[0] < needed:
            summary = f"{version} is too old for CUDA {cuda}"
            return Diagnosis("driver", "warning", summary, f"upgrade it to {needed} or newer")
    return Diagnosis("driver", "ok", f"{version} runs every CUDA up to {max(MINIMUM_DRIVER)}")


def _card(card: Card) -> Diagnosis:
    subject = f"GPU {card.index}"
    if card.capability is None:
        return Diagnosis(subject, "ok", card.name)
    served = [toolkit.cuda for toolkit in TOOLKITS if runs_on(toolkit.archs, card.capability)]
    summary = f"{card.name} (compute capability {card.arch})"
    if not served:
        return Diagnosis(subject, "warning", f"{summary} is in no wheel", "compile with cuda_archs")
    return Diagnosis(subject, "ok", f"{summary} runs the wheels for CUDA {', '.join(served)}")


def _disk(free: int | None) -> Diagnosis:
    if free is None:
        return Diagnosis(
            "disk", "warning", "not visible from here", "run `df` on the engine's host"
        )
    summary = f"{free / 1e9:.0f} GB free"
    if free >= _ROOMY_GB * 1e9:
        return Diagnosis("disk", "ok", summary)
    fix = f"a build takes up to {_ROOMY_GB} GB; `torchmatrix clean` shows what can go"
    return Diagnosis("disk", "warning" if free >= _LEAST_GB * 1e9 else "problem", summary, fix)


def _cpu() -> Iterator[Diagnosis]:
    machine = runpy.run_path(str(asset("harness/probe/machine.py")))["describe"]()
    cores, quota, governor = machine["cores"], machine["quota"], machine["governor"]
    if quota and quota < cores:
        fix = (
            f"threads beyond it are throttled; set `threads: {max(1, int(quota))}` or use a cpuset"
        )
        yield Diagnosis("CPU quota", "warning", f"{quota:g} of {cores} cores", fix)
    else:
        yield Diagnosis("CPU quota", "ok", f"all {cores} cores")
    if governor in (None, "performance"):
        yield Diagnosis("governor", "ok", governor or "none to set")
    else:
        fix = "the clock will vary; run `sudo cpupower frequency-set -g performance`"
        yield Diagnosis("governor", "warning", governor, fix)
