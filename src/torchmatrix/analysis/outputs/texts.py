"""Lines of text as their wording and their numbers, without what is no result."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_NO_RESULT = re.compile(
    r"""
      \x1b\[[0-9;?]*[a-z]                                           # colours
    | (?<![\w.)\]])~?/[a-z_.][^\s'",;:)]*                           # paths
    | (?<![\d.])v?\d+\.\d+\.\d+[\w.+-]*                             # versions
    | (version|cuda|cudnn|python|torch|numpy|threads)\W{1,4}v?(?!0\.)\d[\w.+-]*
    | \d{4}[-/]\d\d[-/]\d\d | (?<![\d.])\d+:\d\d(:\d\d([.,]\d+)?)?(?![\d.])
    | (?<![\d.])(\d{1,3},\d{3}|\d+)(\.\d+)?\ ?                      # times, rates and sizes
      ([nuµm]?s|secs?|seconds?|mins?|minutes?|hours?|[kmg]i?b|[a-z]{1,12}/s(ec)?)\b
    | 0x[0-9a-f]{6,} | ,\ grad_fn=<\w+>
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float|str_)\d*\(([^()]*)\)")  # as numpy 2 prints one
_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3}(?!\d))?|-?\b(?:nan|inf)\b", re.I)


class Line(NamedTuple):
    step: int  # or its place in a file
    text: str
    numbers: list[str]


def by_wording(lines: Iterable[tuple[int, str]]) -> dict[str, list[Line]]:
    found = defaultdict(list)
    for step, text in lines:
        kept = plain(text)
        wording = "".join(_NUMBER.sub("#", kept).split())
        found[wording].append(Line(step, text, _NUMBER.findall(kept)))
    found.pop("", None)
    return found


def plain(text: str) -> str:
    return _NO_RESULT.sub("", _NUMPY_SCALAR.sub(r"\1", text))


def blank_incidental(text: str) -> str:
    """Replace what `plain` removes with spaces, so that the rest keeps its place in the text."""

    def unwrap(scalar: re.Match[str]) -> str:
        return f"{scalar[1]} ".rjust(len(scalar[0]))

    return _NO_RESULT.sub(lambda match: " " * len(match[0]), _NUMPY_SCALAR.sub(unwrap, text))


def last_digit(number: str) -> float:
    """What it is worth, and so by how much two numbers can differ for being rounded. 0 if whole."""
    digits, _, exponent = number.lower().partition("e")
    if "." not in digits:
        return 0.0
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")
