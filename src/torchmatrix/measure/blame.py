"""Tells the failures that come from how we run a workload from those of a build."""

import re
from collections.abc import Iterable
from dataclasses import replace

from torchmatrix.model.access import Network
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
_LAST_LINES = 5  # of what a program printed, which hold its error if it gave no traceback
_NOTABLE_SHARE = 0.1  # of a killed launch's own memory, from which the others' made a difference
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


def with_network_advice(failure: Failure, launch: Open | None, printed: str) -> Failure:
    """Return the failure with its fix, if the launch's network or the lack of one has caused it."""
    if not launch or failure.ended_after is not None:
        return failure
    text = failure.causes
    if not text or "CalledProcessError" in text:  # Then the cause is in what was printed.
        text += "\n".join((failure.detail if not text else printed).splitlines()[-_LAST_LINES:])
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
