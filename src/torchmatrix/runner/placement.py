"""Gives a script one case, on the device that it chooses itself."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from torchmatrix.measure.worker import Worker, WorkerSpec
from torchmatrix.model.case import Case
from torchmatrix.model.devices import CPU, DEVICES, GPU, is_on_gpu
from torchmatrix.system import console


def on_their_own_devices(cases: Sequence[Case], specs: Sequence[WorkerSpec]) -> list[Case]:
    """Keep a script's cases only on the device where one trial step shows its tensors to be.

    This applies to a script that has cases on both devices. One that uses the GPU keeps its CPU
    cases only to be compared with a build that has no CUDA. A device that the workload names is
    left as it is.
    """
    gpu_spec = next((spec for spec in specs if spec.has_gpu), None)
    if not gpu_spec:
        return list(cases)
    has_cpu_build = any(GPU not in spec.devices for spec in specs)
    by_program = defaultdict(list)
    for case in cases:
        kind = case.workload.kind
        if (kind.is_script or kind.is_server) and "device" not in case.workload.options:
            by_program[case.program].append(case)
    devices = {}
    for program, program_cases in by_program.items():
        if {case.device for case in program_cases} != set(DEVICES):
            # --case has already chosen one of the devices.
            continue
        if not _uses_gpu(next(filter(is_on_gpu, program_cases)), gpu_spec):
            devices[program] = CPU
        elif not has_cpu_build:
            devices[program] = GPU
    return [
        replace(case, chooses_device=case.program in devices)
        for case in cases
        if devices.get(case.program, case.device) == case.device
    ]


def _uses_gpu(case: Case, spec: WorkerSpec) -> bool:
    if case.workload.kind.is_server:
        # A server's tensors are in other processes, where we cannot see them, so assume that it
        # uses the GPU.
        return True
    console.say(f"Starting {case.workload.name} once, to see which device it uses.")
    with closing(Worker(spec)) as worker:
        return worker.uses_gpu(replace(case, chooses_device=True))
