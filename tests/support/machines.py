"""Described machines: an nvidia-smi that lists their cards, and workers that run on them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from support.scripted import ScriptedPipe, scripted_workers
from torchmatrix.model import protocol

GIB = 1 << 30


@dataclass(frozen=True)
class Described:
    name: str
    capability: str
    gibibytes: int
    driver: str = "580.65.06"
    taken: int = 0  # GiB that another process holds
    throttled_by: tuple = ()


GTX_1070 = Described("NVIDIA GeForce GTX 1070", "6.1", 8)
V100 = Described("Tesla V100-SXM2-16GB", "7.0", 16)
RTX_3060 = Described("NVIDIA GeForce RTX 3060", "8.6", 12)
H100 = Described("NVIDIA H100 80GB HBM3", "9.0", 80)
RTX_5090 = Described("NVIDIA GeForce RTX 5090", "12.0", 32)


def plug_in(monkeypatch, *cards):
    rows = [
        f"{index}, GPU-{index}abc, {card.name}, {card.driver}, "
        f"{(card.gibibytes - card.taken) * 1024}, {card.capability}"
        for index, card in enumerate(cards)
    ]
    program = Path("smi/nvidia-smi").absolute()
    program.parent.mkdir(exist_ok=True)
    listing = "\n".join(rows) or "No devices were found"
    program.write_text(f"#!/bin/sh\necho '{listing}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def gpu_workers(monkeypatch, *cards, model_gibibytes=0.1, seconds=None):
    """A build's env gives its SECONDS a step, its KERNEL, its BUSY share, or a GPU PROBLEM.

    Gives the launches, as they happen.
    """
    plug_in(monkeypatch, *cards)
    launches, holders = [], set()
    need = int(model_gibibytes * GIB)

    class GpuPipe(ScriptedPipe):
        def on_probe(self, request):
            launches.append(self.launch)
            found = replace(super().on_probe(request), cuda="12.8", cudnn=self.env.get("CUDNN"))
            problem = self.env.get("PROBLEM") if cards and self.launch.gpus else "no GPU is visible"
            if problem:
                return replace(found, gpu_problem=problem)
            card = cards[0]
            gpu = protocol.Gpu(
                card.name, card.gibibytes * GIB, card.capability, card.driver, False, True
            )
            return replace(found, gpu=gpu, cuda_libraries=())

        def on_open(self, request):
            holders.discard(self)
            if request.options["device"] == "cuda":
                if self.free() < need:
                    raise protocol.Failure("error", "CUDA out of memory", out_of_gpu_memory=True)
                holders.add(self)
            return super().on_open(request)

        def free(self):
            return (cards[0].gibibytes - cards[0].taken) * GIB - need * len(holders)

        def on_close(self, request):
            holders.discard(self)
            return protocol.Closed()

        def on_turn(self, request):
            timed = super().on_turn(request)
            if self not in holders:
                return timed
            return replace(timed, peak_gpu_memory=need, reserved_gpu_memory=need)

        def on_readgpu(self, request):
            card = cards[0]
            return protocol.GpuReading(
                self.free(),
                card.gibibytes * GIB,
                clock=int(self.env.get("CLOCK", 1800)),
                max_clock=1980,
                watts=300,
                celsius=71,
                throttled_by=card.throttled_by,
                processes=len(holders) + bool(card.taken),
            )

        def on_profileturn(self, request):
            profiled = super().on_profileturn(request)
            if self not in holders:
                return profiled
            busy = profiled.seconds * float(self.env.get("BUSY", 0.95))
            kernel = protocol.Kernel(self.env.get("KERNEL", "gemm"), 1, busy)
            return replace(profiled, gpu_kernels=(kernel,), gpu_seconds=busy)

    seconds = seconds or (lambda env, _: float(env.get("SECONDS", 0.01)))
    scripted_workers(monkeypatch, seconds, GpuPipe)
    return launches
