"""The built-in workloads and suites. Each workload is a module of harness/workloads."""

from dataclasses import replace

from torchmatrix.model.case import Workload
from torchmatrix.model.options import OPTIONS, Value

Sweep = Value | tuple[Value, ...]
CHOICES: dict[str, tuple[str, ...]] = {
    "phase": ("all", "forward", "backward", "update", "test"),
    "test": ("eval", "train"),
    "op": (
        *("mm", "bmm"),  # BLAS
        *("conv2d", "conv_transpose1d", "lstm"),  # oneDNN, where the build has it
        *("add", "exp", "sum", "softmax", "layer_norm", "sort", "unique"),  # ATen's own kernels
    ),
}


def _swept(workload: Workload, **values: Sweep) -> Workload:
    lists = {key: value if isinstance(value, tuple) else (value,) for key, value in values.items()}
    return replace(
        workload,
        params={
            **workload.params,
            **{key: sweep for key, sweep in lists.items() if key not in OPTIONS},
        },
        options={
            **workload.options,
            **{key: sweep for key, sweep in lists.items() if key in OPTIONS},
        },
    )


def _built_in(name: str, **defaults: Sweep) -> tuple[str, Workload]:
    return name, _swept(Workload(name, module=name.replace("-", "_")), **defaults)


WORKLOADS = dict(
    [
        _built_in("matmul", size=512),
        _built_in("crnn", batch=1, grad="off"),
        _built_in("alexnet", batch=8),
        _built_in("mnist", batch=64),
        _built_in("lstm-cell", batch=1, grad="off"),
        _built_in("ae1d", batch=64, phase="all"),
        _built_in("discriminator", batch=16, size=64, phase="all"),
        _built_in("ae2d", batch=16, size=64, phase="all"),
        _built_in("resnet", batch=1, size=224, grad="off"),
        _built_in("transformer", batch=4, length=128, grad="off"),
        _built_in("decode", batch=1, tokens=32, grad="off"),
        _built_in("dataloader", batch=32, workers=2, pinned=True),
        # conv_transpose1d takes minutes in some releases, so it runs only when asked for.
        _built_in("ops", op=tuple(op for op in CHOICES["op"] if op != "conv_transpose1d")),
    ]
)
_PHASES = ("all", "forward", "backward", "update")
_CUDNN = ("deterministic", "benchmark")
SUITES: dict[str, tuple[Workload, ...]] = {
    "quick": (
        # At the CPU's sizes a GPU mostly waits for launches, so it also gets sizes that fill it.
        replace(WORKLOADS["crnn"], cuda_params={"batch": 256}),
        replace(WORKLOADS["alexnet"], cuda_params={"batch": 2048}),
        replace(WORKLOADS["matmul"], cuda_params={"size": 4096}),
    ),
    "full": tuple(WORKLOADS.values()),
    "classic-training": (_swept(WORKLOADS["alexnet"], batch=64), WORKLOADS["mnist"]),
    "classic-crnn": (_swept(WORKLOADS["crnn"], grad="on"),),
    "classic-sweep": (
        _swept(
            WORKLOADS["lstm-cell"],
            batch=(1, 2, 4, 8, 16, 32),
            grad=("on", "off"),
            threads=(1, "all"),
        ),
    ),
    "classic-cpp": (
        _swept(WORKLOADS["ae1d"], phase=_PHASES),
        _swept(WORKLOADS["discriminator"], phase=_PHASES, cudnn=_CUDNN),
        _swept(WORKLOADS["ae2d"], phase=(*_PHASES, "test"), cudnn=_CUDNN),
    ),
    "classic-branch": (WORKLOADS["resnet"], WORKLOADS["transformer"], WORKLOADS["alexnet"]),
}
