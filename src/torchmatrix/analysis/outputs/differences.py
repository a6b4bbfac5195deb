"""Every way in which two runs of a program differ, in what it gives its user.

Each has a key, so that it can be set beside the same one between the baseline and a control.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename
from typing import Literal

from torchmatrix.analysis.outputs.quoting import (
    Mask,
    differing_parts,
    mask_at,
    mask_within,
    whole_line,
)
from torchmatrix.analysis.outputs.texts import Line, by_wording, last_digit, plain
from torchmatrix.analysis.outputs.wording import Names, contrast
from torchmatrix.model.protocol import Results, SavedFile, Sketch

_RANDOM_STATE = re.compile("rng|random", re.I)  # which each release lays out anew
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Program:
    results: Results
    has_ended: bool


@dataclass(frozen=True)
class Difference:
    kind: Literal["end", "count", "float", "integer", "note"]
    size: float  # a count of lines or files, or else a share
    describe: Callable[[Mask], str]  # called only for the few that are shown
    rounding: float = 0.0  # the part of its size that printing can account for


Key = tuple[object, ...]
_Found = Iterator[tuple[Key, Difference]]


def differences(ours: Program, theirs: Program, names: Names) -> dict[Key, Difference]:
    """The most telling first."""
    mine, other = ours.results, theirs.results
    is_alike = (ours.has_ended and theirs.has_ended) or mine.steps == other.steps
    last = math.inf if is_alike else min(mine.steps, other.steps)

    def so_far(lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        return [(step, text) for step, text in lines if step <= last]

    found = [
        *_ending(ours, theirs, names),
        *_generated(so_far(mine.generated), so_far(other.generated), names),
        *_lines(("printed",), "it prints", so_far(mine.printed), so_far(other.printed), names),
    ]
    if is_alike:
        logs = [_numbered(each.printed_by_libraries) for each in (mine, other)]
        found += _of_a_library(_lines(("logged",), "it prints", logs[0], logs[1], names))
        found += _files(mine.files, other.files, names)
    return dict(found)


def _ending(ours: Program, theirs: Program, names: Names) -> _Found:
    (early, first), (late, second) = sorted(
        zip((ours, theirs), names, strict=True), key=lambda side: side[0].results.steps
    )
    steps, more = early.results.steps, late.results.steps
    # GradScaler can skip a step of one build, and then both have still trained on every batch.
    has_all_losses = early.results.is_loss and len(early.results.curve) == len(late.results.curve)
    if early.has_ended and steps < more and not (late.has_ended and has_all_losses):
        text = f"it ends after {steps:,} steps in {first}, and "
        text += f"after {more:,} in {second}" if late.has_ended else f"goes on in {second}"

        def describe(mask: Mask) -> str:
            if not (printed := early.results.printed):
                return text
            last = whole_line(printed[-1][1], mask_within(_joined(printed), mask))
            return f'{text}; its last line is "{last}"'

        yield ("end",), Difference("end", 1 - steps / more if late.has_ended else 1, describe)


def _generated(
    ours: Sequence[tuple[int, str]], theirs: Sequence[tuple[int, str]], names: Names
) -> _Found:
    pairs = enumerate(zip(ours, theirs, strict=False), 1)
    if unequal := [(number, a[1], b[1]) for number, (a, b) in pairs if a[1] != b[1]]:
        number, mine, other = unequal[0]
        subject = (
            f"{len(unequal):,} of {len(theirs):,} generated results differ; number {number:,} is"
        )
        yield (
            ("generated",),
            Difference(
                "count", len(unequal), partial(_both, subject, mine, other, names, is_exact=True)
            ),
        )


def _numbered(text: str) -> list[tuple[int, str]]:
    """Without progress bars."""
    lines = enumerate(text.split("\n"), 1)
    return [(number, line) for number, line in lines if "\r" not in line.rstrip("\r")]


def _of_a_library(found: _Found) -> _Found:
    """Each release words and counts things in its own way, so only measured values are compared."""
    return ((key, each) for key, each in found if each.kind == "float")


def _lines(
    place: Key,
    subject: str,
    ours: Sequence[tuple[int, str]],
    theirs: Sequence[tuple[int, str]],
    names: Names,
) -> _Found:
    if ours == theirs:
        return
    mine, other = by_wording(ours), by_wording(theirs)
    extra: tuple[list[Line], list[Line]] = [], []
    columns: list[tuple[int, Key, Difference]] = []
    for wording in {**other, **mine}:
        rows = mine.get(wording, []), other.get(wording, [])
        if len(rows[0]) != len(rows[1]):  # then it is not known which belong together
            longer = int(len(rows[1]) > len(rows[0]))
            extra[longer].extend(rows[longer][len(rows[1 - longer]) :])
            continue
        unequal = [(a, b) for a, b in zip(*rows, strict=True) if a.numbers != b.numbers]
        for column in range(len(unequal[0][0].numbers) if unequal else 0):
            if found := _column(subject, unequal, column, names):
                columns.append((unequal[0][0].step, (*place, wording, column), found))

    def in_context(describe: Callable[[Mask], str]) -> Callable[[Mask], str]:
        return lambda mask: describe(mask_within(_joined(ours), mask_within(_joined(theirs), mask)))

    if count := len(extra[0]) + len(extra[1]):
        firsts = [min(lines).text if lines else None for lines in extra]
        describe = partial(_both, subject, firsts[0], firsts[1], names)
        yield (*place, "wording"), Difference("count", count, in_context(describe))
    for _, key, found in sorted(columns, key=lambda each: each[0]):
        yield key, replace(found, describe=in_context(found.describe))


def _joined(lines: Iterable[tuple[int, str]]) -> str:
    return "\n".join(text for _, text in lines)


def _column(
    subject: str, pairs: Sequence[tuple[Line, Line]], column: int, names: Names
) -> Difference | None:
    texts = [(a.numbers[column], b.numbers[column]) for a, b in pairs]
    shares = [_share(float(a), float(b)) for a, b in texts]
    if not (size := max(shares)):
        return None
    digits = [min(filter(None, map(last_digit, pair)), default=0) for pair in texts]
    beyond = [
        share - 1.01 * digit / max(abs(float(a)), abs(float(b))) if 0 < share < math.inf else share
        for share, digit, (a, b) in zip(shares, digits, texts, strict=True)
    ]
    worst = max(beyond)
    a, b = next(
        pair for pair, each in zip(pairs, beyond, strict=True) if each >= min(worst / 10, worst)
    )
    numbers = a.numbers[column], b.numbers[column]
    describe = partial(_both, subject, a.text, b.text, names, numbers=numbers)
    rounding = size - worst if math.isfinite(size) else 0
    return Difference("float" if any(digits) else "integer", size, describe, rounding)


def _share(ours: float, theirs: float) -> float:
    if ours == theirs or (ours != ours and theirs != theirs):
        return 0.0
    try:
        share = abs(ours - theirs) / max(abs(ours), abs(theirs))
    except OverflowError:  # an integer of hundreds of digits
        return 1.0
    return share if math.isfinite(share) else math.inf


def _files(ours: Sequence[SavedFile], theirs: Sequence[SavedFile], names: Names) -> _Found:
    """A name may hold a date or a process's number, so files pair up by the rest of it."""
    kinds: dict[str, tuple[list[SavedFile], list[SavedFile]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((ours, theirs)):
        for file in sorted(files, key=lambda f: [*map(int, _DIGITS.findall(f.name))]):
            kinds[_DIGITS.sub("#", file.name)][side].append(file)
    alone: list[tuple[SavedFile, str]] = []
    for kind, (mine, other) in kinds.items():
        if len(mine) != len(other):
            both = {file.name for file in mine} & {file.name for file in other}
            sides = zip((mine, other), names, strict=True)
            alone += [(f, name) for files, name in sides for f in files if f.name not in both]
            mine, other = ([f for f in files if f.name in both] for files in (mine, other))
        for number, (a, b) in enumerate(zip(mine, other, strict=True)):
            yield from _file(("file", kind, number), a, b, names)
    for is_named in (True, False):
        if texts := [f"only {name} writes {f.name}" for f, name in alone if f.is_named == is_named]:
            found = Difference("count" if is_named else "note", len(texts), _saying(min(texts)))
            yield ("files", is_named), found


def _file(place: Key, ours: SavedFile, theirs: SavedFile, names: Names) -> _Found:
    name = ours.name
    if ours.digest or theirs.digest:
        if ours.digest != theirs.digest:
            yield (
                place,
                Difference(
                    "note", 1, _saying(f"{basename(name)} cannot be read, and is not compared")
                ),
            )
        return
    lines = [_numbered(file.text or "") for file in (ours, theirs)]
    found = _lines(place, f"{name} has", lines[0], lines[1], names)
    values = _values(place, name, ours.values, theirs.values, names)
    for each in (found, values):
        yield from each if ours.is_named else _of_a_library(each)
    for key in {**theirs.arrays, **ours.arrays}:
        mine, other = ours.arrays.get(key), theirs.arrays.get(key)
        is_float = all("float" in each.dtype for each in (mine, other) if each)
        if _RANDOM_STATE.search(name + key) and not is_float:
            continue
        if mine and other:
            if each_array := _array(f"{name}{key}", mine, other, names):
                yield (*place, key), each_array
        elif ours.is_named and is_float:
            text = f"only {names[0] if mine else names[1]} has {name}{key}"
            yield (*place, key), Difference("float", math.inf, _saying(text))


def _values(
    place: Key, name: str, ours: Mapping[str, object], theirs: Mapping[str, object], names: Names
) -> _Found:
    """At the places that both have, since a release may add its own."""
    found: dict[Key, Difference] = {}
    for key, mine in ours.items():
        other = theirs.get(key, mine)
        if mine == other:
            continue
        group = (*place, _DIGITS.sub("#", key))
        describe = partial(_saved_value, name, key, str(mine), str(other), names)
        earlier = found.get(group)
        if isinstance(mine, int | float) and isinstance(other, int | float):
            is_whole, size = isinstance(mine, int) and isinstance(other, int), _share(mine, other)
            if size > (earlier.size if earlier else 0):
                found[group] = Difference("integer" if is_whole else "float", size, describe)
        elif plain(str(mine)) != plain(str(other)):
            count, first = (earlier.size, earlier.describe) if earlier else (0, describe)
            found[group] = Difference("count", count + 1, first)
    yield from found.items()


def _array(subject: str, ours: Sketch, theirs: Sketch, names: Names) -> Difference | None:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        forms = [f"{each.dtype} of shape {list(each.shape)}" for each in (ours, theirs)]
        text = f"{subject} is {forms[0]} in {names[0]} and {forms[1]} in {names[1]}"
        return Difference("float", math.inf, _saying(text))
    pairs = list(zip(ours.values, theirs.values, strict=True))
    if any(_share(a, b) == math.inf for a, b in pairs):
        return Difference(
            "float", math.inf, _saying(f"{subject} has NaN or inf in one build alone")
        )
    mine, other = ([p[side] for p in pairs if math.isfinite(p[0] - p[1])] for side in (0, 1))
    if mine == other:
        return None
    size = math.dist(mine, other) / max(math.hypot(*mine), math.hypot(*other))
    text = (
        f"{subject} differs by {100 * size:.2g}% of its norm"
        if size < 0.99
        else f"{subject} differs wholly"
    )
    return Difference("float" if "float" in ours.dtype else "integer", size, _saying(text))


def _saying(text: str) -> Callable[[Mask], str]:
    return lambda mask: mask(text)  # The name of a file or of a key may hold a secret.


def _saved_value(file: str, path: str, ours: str, theirs: str, names: Names, mask: Mask) -> str:
    parts = differing_parts(ours, theirs, mask_at(path, mask))
    return f"{mask(file + path)} is {contrast(_quoted(parts[0]), _quoted(parts[1]), names)}"


def _both(
    subject: str,
    ours: str | None,
    theirs: str | None,
    names: Names,
    mask: Mask,
    *,
    numbers: tuple[str, str] | None = None,
    is_exact: bool = False,
) -> str:
    if ours is None or theirs is None:
        build = names[0] if theirs is None else names[1]
        return f"{mask(subject)} {_quoted(whole_line(ours or theirs or '', mask))} only in {build}"
    parts = differing_parts(ours, theirs, mask, numbers=numbers, is_exact=is_exact)
    return f"{mask(subject)} {contrast(_quoted(parts[0]), _quoted(parts[1]), names)}"


def _quoted(text: str) -> str:
    return f'"{text}"'
