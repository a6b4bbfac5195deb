"""Tells the user's own command, at the end of a command line, from our flags."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchmatrix.arguments.flags import Flag
from torchmatrix.matrix.load import find_matrix, load_matrix
from torchmatrix.matrix.selection import matching
from torchmatrix.matrix.typed import WELL_KNOWN


def split_command(
    words: Sequence[str], flags: Mapping[str, tuple[Any, Flag]]
) -> tuple[list[str], list[str]]:
    """Return our own words, and then the command's."""
    with_value = {
        flag.spelling(name)
        for name, (kind, flag) in flags.items()
        if kind is not bool and not flag.may_be_bare
    }
    for index, word in enumerate(words):
        our_words = list(words[:index])
        if word == "--":
            rest = list(words[index + 1 :])
            return (list(words), []) if _are_builds(rest, our_words) else (our_words, rest)
        is_a_value = index > 0 and words[index - 1] in with_value
        if WELL_KNOWN.fullmatch(word) and not is_a_value and not _are_builds([word], words):
            return our_words, list(words[index:])
    return list(words), []


def _are_builds(names: Sequence[str], our_words: Sequence[str]) -> bool:
    """Return whether these words are names of builds, rather than the user's command.

    `--` may also end the flags before names of builds, which a script with untrusted names needs.
    """
    if not names or names[0].startswith("-"):
        return True
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--matrix", type=Path, nargs="?")
    builds = load_matrix(find_matrix(parser.parse_known_args(our_words)[0].matrix)).builds
    return bool(matching(builds, names[0]))
