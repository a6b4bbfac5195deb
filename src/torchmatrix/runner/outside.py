"""What the user has said about the outside world, by their variables and by --network."""

import os
import re
from collections.abc import Sequence

from torchmatrix.model.access import OFFLINE_VARIABLES
from torchmatrix.model.case import Workload
from torchmatrix.system import console

_OPT_OUT = re.compile(
    r"DO_NOT_TRACK|WANDB_DISABLED|COMET_DISABLE_AUTO_LOGGING|DISABLE_MLFLOW_INTEGRATION"
    r"|\w+_OFFLINE(_MODE)?|(\w+_)?DISABLE_TELEMETRY"
)
_ONLINE = ("", "0", "false", "no", "off", "online", "shared", "sync", "async", "cloud")
# These say how Hugging Face's hub is reached, and hold no login.
_HUB_SETTING = re.compile(r"HF_ENDPOINT|HF_HUB_(DISABLE_\w+|\w+_TIMEOUT)")


def passed_variables() -> dict[str, str]:
    """Return the host's variables that every workload gets, whether or not it has a network."""
    return {
        name: value
        for name, value in os.environ.items()
        if _is_opt_out(name, value) or _HUB_SETTING.fullmatch(name)
    }


def _is_opt_out(name: str, value: str) -> bool:
    """Return whether a variable turns a library's use of the network off.

    WANDB_MODE=online does not, and would leave a launch waiting for a network that it lacks.
    """
    if name not in OFFLINE_VARIABLES and not _OPT_OUT.fullmatch(name):
        return False
    return value == OFFLINE_VARIABLES.get(name) or value.lower() not in _ONLINE


def announce_network(workloads: Sequence[Workload]) -> None:
    for workload in (candidate for candidate in workloads if candidate.root):
        if workload.network == "all":
            console.say(
                f"{workload.name} will be started many times, each time with your network and "
                "logins. Some of those launches are shortened or altered, and whatever they send "
                "or publish is real."
            )
        elif workload.network == "once":
            console.say(f"{workload.name} gets a network for one launch in each build.")
