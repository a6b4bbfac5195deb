"""The options of a case, one row each. The host imports this file too, through a link.

The matrix file's reader and schema, `explain`, `tune` and `export` all work from this table.
It must not import torch, so the functions in it are given that module.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Union

from .protocol import skipped

Value = Union[bool, int, float, str]
SWITCH = (False, True)


@dataclass(frozen=True)
class Tunable:
    """A Tunable is a value of an option that `tune` tries."""

    label: str
    value: Value
    needs: str | None = None  # This names a field of the build's fingerprint that must be set.


@dataclass(frozen=True)
class Option:
    name: str
    description: str
    values: tuple[Value, ...]
    code: str = ""  # This line has the same effect in a user's program, with {} for the value.
    # This sets one of torch's switches. Options that change the model or wrap the step have no such
    # function, and are applied in prepare.py and settings.py.
    apply: Callable[[Any, Any], None] | None = None
    # This reads that switch back, since a workload may set it too. It returns None if none of the
    # option's values describes how the switch stands.
    read: Callable[[Any], Value | None] | None = None
    neutral: Value | None = None  # This value needs no code.
    takes_count: bool = False  # If this is set, a whole number is a valid value too.
    cuda_only: bool = False
    tunable: Tunable | None = None
    lossy: tuple[Value, ...] = ()  # These values compute less exactly than float32.
    # These are the lines for the values that `code` cannot set.
    other_code: dict[Value, str] = field(default_factory=dict)

    def line(self, value: Value) -> str:
        return self.other_code.get(value, self.code).format(value)


def _set_onednn(torch: Any, enabled: bool) -> None:
    if enabled and not torch.backends.mkldnn.is_available():
        raise skipped("this build has no oneDNN")
    torch.backends.mkldnn.enabled = enabled


def _set_flush_denormal(torch: Any, enabled: bool) -> None:
    if not torch.set_flush_denormal(enabled):
        raise skipped("this build cannot flush denormals")


def _set_tf32(torch: Any, allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def tf32_allowed(torch: Any) -> tuple[bool, bool]:
    """Return whether TF32 is allowed in matrix products, and whether it is in cuDNN."""
    backends = torch.backends
    try:
        return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32
    except RuntimeError:  # From torch 2.9, these raise once a program has used the newer switches.
        parts = backends.cuda.matmul, backends.cudnn.conv
        return parts[0].fp32_precision == "tf32", parts[1].fp32_precision == "tf32"


def _read_tf32(torch: Any) -> bool | None:
    in_matmul, in_cudnn = tf32_allowed(torch)
    return in_matmul if in_matmul == in_cudnn else None


def _read_cudnn(torch: Any) -> str | None:
    cudnn = torch.backends.cudnn
    if cudnn.benchmark == cudnn.deterministic:
        return None
    return "benchmark" if cudnn.benchmark else "deterministic"


def _set_cudnn(torch: Any, mode: str) -> None:
    torch.backends.cudnn.deterministic = mode == "deterministic"
    torch.backends.cudnn.benchmark = mode == "benchmark"


# The rows are in the order in which a program needs their lines.
_ROWS = (
    Option("device", "Where a case runs.", ("cpu", "cuda")),
    Option(
        "threads",
        "How many threads.",
        ("all",),
        code="torch.set_num_threads({})",
        neutral="all",
        takes_count=True,
    ),
    Option(
        "replicas",
        "How many copies of a case run at once. Its time is then 1 ÷ their joint throughput.",
        (),
        code="# Run {} copies of the program at once.",
        neutral=1,
        takes_count=True,
    ),
    Option(
        "onednn",
        "Whether oneDNN's kernels are used.",
        SWITCH,
        code="torch.backends.mkldnn.enabled = {}",
        apply=_set_onednn,
        tunable=Tunable("oneDNN off", False, needs="onednn"),
    ),
    Option(
        "flush_denormal",
        "Whether denormal numbers count as zero.",
        SWITCH,
        code="torch.set_flush_denormal({})",
        apply=_set_flush_denormal,
    ),
    Option(
        "tf32",
        "Whether a GPU may compute float32 products and convolutions in TF32.",
        SWITCH,
        code="torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {}",
        apply=_set_tf32,
        read=_read_tf32,
        cuda_only=True,
        tunable=Tunable("TF32", True),
        lossy=(True,),
    ),
    Option(
        "cudnn",
        "How cuDNN chooses its kernels.",
        ("deterministic", "benchmark"),
        code="torch.backends.cudnn.{} = True",
        apply=_set_cudnn,
        read=_read_cudnn,
        cuda_only=True,
        tunable=Tunable("cuDNN benchmark mode", "benchmark"),
    ),
    Option(
        "dtype",
        "The model's dtype. int8 is dynamic quantisation.",
        ("float32", "float64", "float16", "bfloat16", "int8"),
        code="model = model.to(torch.{})  # and its inputs",
        other_code={
            "int8": "[model] = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(model))"
        },
        tunable=Tunable("int8", "int8"),
        lossy=("float16", "bfloat16", "int8"),
    ),
    Option(
        "channels_last",
        "Whether images are stored with their channels last.",
        SWITCH,
        code="model = model.to(memory_format=torch.channels_last)  # and its inputs",
        neutral=False,
        tunable=Tunable("channels-last", True),
    ),
    Option(
        "mode",
        "Whether to use torch.compile.",
        ("eager", "compile"),
        code="model = torch.compile(model)",
        neutral="eager",
        tunable=Tunable("torch.compile", "compile"),
    ),
    Option(
        "autocast",
        "The dtype to autocast to.",
        ("off", "float16", "bfloat16"),
        code="model = torch.autocast(device, dtype=torch.{})(model)",
        neutral="off",
        tunable=Tunable("bfloat16 autocast", "bfloat16"),
        lossy=("float16", "bfloat16"),
    ),
    Option(
        "grad",
        "Autograd's mode.",
        ("on", "off", "inference"),
        code="torch.set_grad_enabled(False)",
        other_code={"on": "torch.set_grad_enabled(True)"},
        read=lambda torch: "on" if torch.is_grad_enabled() else "off",
    ),
)
OPTIONS = {option.name: option for option in _ROWS}
