"""The launcher in front of a script, such as torchrun."""

import re
from collections.abc import Sequence
from itertools import pairwise

from torchmatrix.matrix.document import Node

_TORCHRUN, _ACCELERATE = "torch.distributed.run", "accelerate.commands.launch"
_SPELLINGS = {
    ("torchrun",): _TORCHRUN,
    ("-m", _TORCHRUN): _TORCHRUN,
    ("-m", "torch.distributed.launch"): "torch.distributed.launch",
    ("accelerate", "launch"): _ACCELERATE,
    ("accelerate-launch",): _ACCELERATE,
    ("-m", _ACCELERATE): _ACCELERATE,
}
_NODES = re.compile(r"--(nnodes|num[-_]machines)=(.*)")


def split_launcher(words: Sequence[str], node: Node) -> tuple[list[str], list[str]]:
    """Split a command into Python's arguments for the launcher, and those for the script.

    The launcher's part includes its flags, and is empty if there is no launcher.
    """
    spelling = next(
        (prefix for prefix in _SPELLINGS if tuple(words[: len(prefix)]) == prefix), None
    )
    if spelling is None:
        return [], list(words)
    rest = words[len(spelling) :]
    starts = (
        position
        for position, word in enumerate(rest)
        if word.endswith(".py") or word in ("-m", "--module")
    )
    if (start := next(starts, None)) is None:
        raise node.error(
            f"{' '.join(spelling)} names no script", "end it with FILE.py or -m MODULE"
        )
    flags, script = rest[:start], list(rest[start:])
    for flag in (*flags, *map("=".join, pairwise(flags))):
        if (nodes := _NODES.fullmatch(flag)) and nodes[2].partition("=")[0] not in ("1", "1:1"):
            raise node.error(
                f"--{nodes[1]} asks for several machines, and builds are compared on one",
                "drop that flag, and start all the ranks here",
            )
    script[0] = "-m" if script[0] == "--module" else script[0]
    return ["-m", _SPELLINGS[spelling], *flags], script
