"""Blanks the lines that ask for a version which this build's torch cannot run with.

A lock pins sympy, say, for the torch that it was made for.
usage: yielding.py FILE...
"""

import sys
from importlib import metadata
from pathlib import Path

from pip._vendor.packaging.requirements import InvalidRequirement, Requirement
from pip._vendor.packaging.utils import canonicalize_name


def needs_of_torch() -> "dict[str, Requirement]":
    needs = map(Requirement, metadata.requires("torch") or ())
    return {
        canonicalize_name(need.name): need
        for need in needs
        if not need.marker or need.marker.evaluate({"extra": ""})
    }


def conflicts(line: str, needs: "dict[str, Requirement]") -> bool:
    try:
        asked = Requirement(line)
    except InvalidRequirement:  # an option or a path
        return False
    need = needs.get(canonicalize_name(asked.name))
    pins = [each.version for each in asked.specifier if each.operator == "=="]
    return need is not None and any("*" not in pin and pin not in need.specifier for pin in pins)


if __name__ == "__main__":
    needed = needs_of_torch()
    for path in map(Path, sys.argv[1:]):
        lines = path.read_text(encoding="utf-8").splitlines()
        kept = ["" if conflicts(line, needed) else line for line in lines]
        path.write_text("\n".join(kept) + "\n", encoding="utf-8")
