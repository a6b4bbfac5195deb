"""Tells the failures that come from how we run a workload from those of a build."""

import re
from collections.abc import Iterable
from dataclasses import replace

from torchmatrix.model.access import Network
from torchmatrix.model.devices import GPU
from torchmatrix.model.errors import MachineError
from torchmatrix.model.protocol import Failure, IsolationBlame, Open

# Libraries and other programs wrap the system's errors in their own, so only the text tells.
_UNREACHABLE = re.compile(
    r"gaierror|name resolution|Name or service not known|Network is unreachable|Could not resolve"
    r"|unable to resolve host|OfflineMode|offline mode|outgoing traffic has been disabled"
    r"|LocalEntryNotFoundError|couldn't connect to '|Couldn't reach '"
)
# The server may be one of the host's, or one of the workload's own that has failed.
_REFUSED = re.compile(r"Connection refused|ConnectionRefused|Couldn't connect to server")
_PORT_TAKEN = re.compile(r"[Aa]ddress already in use")
# Each library has its own words for a full card. A wrong guess only costs one more launch, alone.
_GPU_MAY_BE_FULL = re.compile(
    r"out.?of.?memory|MemoryAllocation|RESOURCE.EXHAUSTED|alloc\w*.fail"
    r"|(failed|unable) to .{0,20}alloc|(insufficient|not enough|free) .{0,20}memory"
    r"|_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR|unhandled cuda error"
    r"|unable to find (an engine|a valid cuDNN algorithm)"
    r"|busy or unavailable",  # Another build holds a card that is in exclusive mode.
    re.IGNORECASE,
)
# torch says one of these when a program asks for a GPU that it cannot see.
_NEEDS_GPU = re.compile(
    r"No CUDA GPUs are available|not compiled with CUDA enabled|Found no NVIDIA driver"
    r"|deserialize object on a CUDA device|only supported with GPUs|doesn't have NCCL built in"
    r"|has no attribute '_cuda_setDevice'"
)
# If a program gave no traceback, its error is within this many of the last lines that it printed.
_LAST_LINES = 5
# Other launches are blamed for a lack of memory if they held over this share of the killed launch's
# own.
_NOTABLE_SHARE = 0.1
_ADVICE: dict[Network, str] = {
    "none": "we run it without a network; run it once by hand to fill its caches, pass its own "
    "offline switch with --env, or give its full run a network with --network",
    "once": "only its full run has a network, and the other launches cannot do without; "
    "--network=all gives them one",
}
_SHARED_PORTS = (
    "builds that have a network share this host's ports; let it listen on a free port, or use "
    "Docker with build_network: bridge"
)


def with_blame(failure: Failure, launch: Open | None, printed: str) -> Failure:
    """Return the failure, marked if the launch's network or its device may have caused it."""
    if not launch or failure.ended_after is not None:
        return failure
    text = failure.causes
    if not text or "CalledProcessError" in text:  # In these cases the cause is in what was printed.
        text += "\n".join((failure.detail if not text else printed).splitlines()[-_LAST_LINES:])
    if launch.options.get("device") == GPU:
        if _GPU_MAY_BE_FULL.search(f"{failure.reason}\n{text}"):
            return replace(failure, out_of_gpu_memory=True)
    elif _NEEDS_GPU.search(text):
        hint = "it asks for a GPU, so it runs only on the device cuda of a build with CUDA"
        return replace(failure, hint=hint, is_wrong_device=True)
    blame, advice = network_advice(text, launch)
    return replace(failure, hint=advice, blames_isolation=blame) if blame else failure


def network_advice(error: str, launch: Open) -> tuple[IsolationBlame | None, str]:
    """Return how sure it is that this error comes from the launch's network, and the fix."""
    if launch.has_network:
        return ("surely", _SHARED_PORTS) if _PORT_TAKEN.search(error) else (None, "")
    if _UNREACHABLE.search(error):
        return "surely", _ADVICE[launch.network]
    if _REFUSED.search(error):
        # A program that got through with a network does not lack a server of its own.
        return "surely" if launch.network == "once" else "perhaps", _ADVICE[launch.network]
    return None, ""


def stop_if_memory_was_shared(failure: Failure, others_bytes: Iterable[int]) -> None:
    """Stop the run if a launch ran out of memory while we held other launches beside it."""
    held = sum(others_bytes)
    if failure.out_of_memory and held > _NOTABLE_SHARE * failure.peak_memory:
        raise MachineError(
            "this machine ran out of memory while it held several builds' processes at once, and "
            f"the others took {held / 1e6:,.0f} MB",
            "free some memory, compare fewer builds, or give the workload a smaller input",
        )
