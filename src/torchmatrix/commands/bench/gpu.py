"""Whether a run that is meant to use a GPU can."""

from collections.abc import Sequence

from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.matrix.cases import expand, is_selected
from torchmatrix.model.devices import CPU, GPU, is_on_gpu
from torchmatrix.model.errors import MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.runner.records import devices_of
from torchmatrix.sources import may_have_cuda


def require_gpu(ready: Sequence[ReadyBuild]) -> None:
    on_gpu = [build for build in ready if GPU in devices_of(build)]
    if not on_gpu:
        raise MachineError("--require-gpu: no selected build can use a GPU", "select a CUDA build")
    for build in on_gpu:
        if problem := build.fingerprint.gpu_problem:
            raise MachineError(
                f"--require-gpu: {build.build.name} has no GPU: {problem}",
                "`torchmatrix doctor` says how to fix that",
            )


def gpu_missing(matrix: Matrix, ready: Sequence[ReadyBuild]) -> str | None:
    """Return why one of the user's own CUDA installs cannot use the GPU that is asked for, or None.

    Such an install gets CUDA cases only while it finds a GPU.
    """
    cases = expand(matrix.workloads, matrix.devices or [CPU])
    if not any(is_on_gpu(case) and is_selected(case.name, matrix.cases) for case in cases):
        return None
    for ready_build in ready:
        problem = ready_build.fingerprint.gpu_problem
        if problem and may_have_cuda(ready_build.build) and GPU not in devices_of(ready_build):
            return f"{ready_build.build.name} cannot use the GPU: {problem}"
    return None
