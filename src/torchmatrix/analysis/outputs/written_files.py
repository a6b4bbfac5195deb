"""How the files of two runs differ, by what they hold."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from torchmatrix.analysis.outputs import distances
from torchmatrix.analysis.outputs.difference import (
    ONLY_NEW,
    BuildFacts,
    Difference,
    Differences,
    Key,
    fixed_description,
    quoted,
)
from torchmatrix.analysis.outputs.lines import TextPair
from torchmatrix.analysis.outputs.quoting import Mask, differing_parts, mask_at
from torchmatrix.analysis.outputs.texts import Document, plain, values_in, without_values
from torchmatrix.analysis.outputs.wording import contrast
from torchmatrix.model.protocol import Content, Sketch, Text, WrittenFile
from torchmatrix.model.results import Distance

_NUMBERED_PLACE = re.compile(r"\[\d+\]")
_DIGITS = re.compile(r"\d+")
# In a library's file, a float with this many digits is a metric rather than a setting.
_MEASURED_DIGITS = 6
_MOST_IN_A_SETTING = 4
_LIBRARYS_PROSE = (".log", ".md", ".yaml", ".yml", ".lock", ".py")
_LIBRARYS_SETTING = "a library keeps this among its own settings"
_LIBRARYS_FILE = "a library writes this for its own use"
_ABSENT = object()


class _Answers(WrittenFile):
    """This holds a server's answers on one route, which are compared as a JSON file would be."""


def as_file(route: str) -> WrittenFile:
    return _Answers(route, digest="")


def source_of(file: WrittenFile) -> str:
    return f"{'answer' if isinstance(file, _Answers) else 'file'}: {file.name}"


@dataclass(frozen=True)
class FilePairs:
    contents: Mapping[str, Content]  # These are by digest, for the files that have been read.
    sides: BuildFacts
    document: Callable[[Text], Document]

    def differences(
        self, ours: Sequence[WrittenFile], theirs: Sequence[WrittenFile]
    ) -> Differences:
        pairs, gained = _paired(ours, theirs)
        for place, our_file, their_file in pairs:
            if our_file is None:
                yield place, self._lost(their_file)
                continue
            if our_file.digest != their_file.digest:
                yield from self._of_file(place, our_file, their_file)
            yield from self._of_names(place, our_file, their_file)
        for file in gained:
            describe = fixed_description(f"only {self.sides.names[0]} writes {file.name}")
            difference = Difference(
                source_of(file), distances.BROKEN, describe, bookkeeping=ONLY_NEW
            )
            yield ("new file", file.name), difference

    def of_answers(self, ours: Mapping[str, Content], theirs: Mapping[str, Content]) -> Differences:
        for route, their_content in theirs.items():
            if (our_content := ours.get(route, Content())) != their_content:
                yield from self._of_contents(
                    ("answer", route), as_file(route), our_content, their_content
                )

    def _lost(self, file: WrittenFile) -> Difference:
        content = self.contents.get(file.digest, Content())
        is_own = (
            file.author == "program"
            or content.arrays
            or any(map(_are_measured, map(_as_list, content.values.values())))
        )
        describe = fixed_description(f"only {self.sides.names[1]} writes {file.name}")
        bookkeeping = "" if is_own and file.author != "scratch" else _LIBRARYS_FILE
        return Difference(source_of(file), distances.BROKEN, describe, bookkeeping=bookkeeping)

    def _of_names(self, place: Key, ours: WrittenFile, theirs: WrittenFile) -> Differences:
        """Yield the differences between two files' names.

        A name may hold a metric, as those of checkpoints do.
        """
        if plain(ours.name) == plain(theirs.name):
            return
        names = contrast(ours.name, theirs.name, self.sides.names)
        renamed = Difference(
            source_of(theirs),
            Distance(labels=1),
            fixed_description(f"a file is called {names}", ": its name"),
            bookkeeping="" if theirs.author == "program" else _LIBRARYS_FILE,
        )
        if without_values(ours.name) != without_values(theirs.name):
            yield (*place, "name"), replace(renamed, is_wording=True)
            return
        for index, (our_value, their_value) in enumerate(
            zip(*map(values_in, (ours.name, theirs.name)), strict=True)
        ):
            if measured := distances.of_cells([our_value], [their_value]):
                distance = replace(
                    measured[0], is_gross=measured[0].is_gross and "." in their_value
                )
                yield (*place, "name", index), replace(renamed, distance=distance)

    def _of_file(self, place: Key, ours: WrittenFile, theirs: WrittenFile) -> Differences:
        unread = Content(problem="it was not read")
        our_content, their_content = (
            self.contents.get(file.digest, unread) for file in (ours, theirs)
        )
        return self._of_contents(place, theirs, our_content, their_content)

    def _of_contents(
        self, place: Key, file: WrittenFile, ours: Content, theirs: Content
    ) -> Differences:
        source, name = source_of(file), file.name
        if theirs.problem:
            problem = f"{name} differs and cannot be read: {theirs.problem}"
            bookkeeping = _LIBRARYS_FILE if file.author == "scratch" else ""
            difference = Difference(
                source, distances.BROKEN, fixed_description(""), problem=problem
            )
            yield place, replace(difference, bookkeeping=bookkeeping)
            return
        if ours.problem:
            text = f"{name} can be read in {self.sides.names[1]}, and not in {self.sides.names[0]}"
            yield (
                place,
                Difference(source, distances.BROKEN, fixed_description(f"{text} ({ours.problem})")),
            )
            return
        yield (*place, "bytes"), Difference(source, Distance(), fixed_description(""))
        is_a_librarys = file.author != "program"
        is_prose = file.author == "scratch" or (is_a_librarys and name.endswith(_LIBRARYS_PROSE))
        for part, packed in theirs.texts.items():
            documents = self.document(ours.texts.get(part, Text())), self.document(packed)
            pair = TextPair(source, f"{name}{part} has", *documents, self.sides, is_prose)
            yield from pair.differences((*place, part))
        yield from self._of_values(place, file, ours, theirs)
        for part, sketch in theirs.arrays.items():
            if (counterpart := ours.arrays.get(part)) != sketch:
                yield (*place, part), self._of_array(file, part, counterpart, sketch)
        places = (*ours.arrays, *ours.values, *ours.texts)
        if gained := [
            part
            for part in places
            if not any(part in their_parts for their_parts in _all_parts(theirs))
        ]:
            describe = fixed_description(
                f"only {self.sides.names[0]} has {name}{gained[0]}", gained[0]
            )
            difference = Difference(source, distances.BROKEN, describe, bookkeeping=ONLY_NEW)
            yield (*place, "gained"), difference

    def _of_array(
        self, file: WrittenFile, part: str, ours: Sketch | None, theirs: Sketch
    ) -> Difference:
        subject, names = file.name + part, self.sides.names
        distance = distances.of_sketches(ours, theirs) if ours else distances.BROKEN
        if not ours:
            text = f"only {names[1]} has {subject}"
        elif (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            our_form, their_form = (
                f"{sketch.dtype} of shape {list(sketch.shape)}" for sketch in (ours, theirs)
            )
            text = f"{subject} is {contrast(our_form, their_form, names)}"
        elif ours.not_finite != theirs.not_finite:
            counts = contrast(f"{ours.not_finite:,}", f"{theirs.not_finite:,}", names)
            text = f"{subject} has NaN or infinite values, {counts}"
        elif distance.is_broken:
            text = f"{subject} is {ours.sample[0]:g} throughout in {names[0]}"
        elif distance.labels:
            text = f"{subject} differs in about {100 * distance.labels:.3g}% of its values"
        elif distance.values >= 0.99:
            text = f"{subject} differs wholly"
        else:
            text = f"{subject} differs by {100 * distance.values:.2g}% of its norm"
        return Difference(source_of(file), distance, fixed_description(text, part), is_tensor=True)

    def _of_values(
        self, place: Key, file: WrittenFile, ours: Content, theirs: Content
    ) -> Differences:
        """Yield the differences between the values that two files hold.

        The values at places that differ only in an index make one result, as a column does.
        """
        if ours.values == theirs.values:
            return
        groups = defaultdict(list)
        for part in theirs.values:
            groups[_NUMBERED_PLACE.sub("[#]", part)].append(part)
        our_counts: dict[str, int] = defaultdict(int)
        for part, value in ours.values.items():
            our_counts[_NUMBERED_PLACE.sub("[#]", part)] += len(_as_list(value))
        is_json = isinstance(file, _Answers) or file.name.removesuffix(".gz").endswith(".json")
        for group, parts in groups.items():
            is_setting = file.author != "program" or group.startswith(theirs.settings)
            cells = list(_cells(parts, ours.values, theirs.values))
            values = [value for part in parts for value in _as_list(theirs.values[part])]
            # Optimizers and schedulers add and drop switches in the user's own checkpoint too.
            are_switches = not is_json and all(
                value is None or isinstance(value, bool) for value in values
            )
            may_go = are_switches or (is_setting and not _are_measured(values))
            lost = [cell for cell in cells if _is_number(cell[2]) and not _is_number(cell[1])]
            if lost or (values and not cells):
                lacking = lost[0] if lost else (parts[0], _ABSENT, values[0])
                describe = partial(self._described, file.name, group, *lacking)
                bookkeeping = _LIBRARYS_SETTING if may_go else ""
                difference = Difference(source_of(file), distances.BROKEN, describe)
                yield (*place, group), replace(difference, bookkeeping=bookkeeping)
                continue
            if our_counts[group] != len(values):
                counts = contrast(f"{our_counts[group]:,}", f"{len(values):,}", self.sides.names)
                describe_count = fixed_description(f"{file.name}{group} has {counts} values", group)
                count = distances.of_counts(our_counts[group], len(values))
                difference = Difference(source_of(file), Distance(count=count), describe_count)
                bookkeeping = _LIBRARYS_SETTING if may_go else ""
                yield (*place, group, "count"), replace(difference, bookkeeping=bookkeeping)
            our_cells, their_cells = ([_as_cell(cell[side]) for cell in cells] for side in (1, 2))
            if measured := distances.of_cells(our_cells, their_cells):
                distance, position = measured
                # A library's object also keeps counts, such as its rank, so only its floats are
                # compared.
                kinds = (float,) if group.startswith(theirs.settings) else (int, float)
                is_single = len(values) == 1 and type(values[0]) not in kinds
                bookkeeping = _LIBRARYS_SETTING if is_setting and is_single else ""
                if (
                    self.sides.is_fact(group, our_cells[position], their_cells[position])
                    and len(values) == 1
                ):
                    bookkeeping = "it is a version or a setting of the build"
                describe = partial(self._described, file.name, group, *cells[position])
                difference = Difference(
                    source_of(file), distance, describe, bookkeeping=bookkeeping
                )
                yield (*place, group), difference

    def _described(
        self, file: str, group: str, part: str, ours: Any, theirs: Any, mask: Mask
    ) -> tuple[str, str]:
        if ours is _ABSENT:
            return mask(group), mask(f"only {self.sides.names[1]} has {file}{part}")
        our_part, their_part = differing_parts(str(ours), str(theirs), mask_at(part, mask))
        values = contrast(quoted(our_part), quoted(their_part), self.sides.names)
        return mask(group), f"{mask(file + part)} is {values}"


def _paired(
    ours: Sequence[WrittenFile], theirs: Sequence[WrittenFile]
) -> tuple[list[tuple[Key, WrittenFile | None, WrittenFile]], list[WrittenFile]]:
    """Return each of their files with its key and our counterpart, and then the rest of ours.

    A name may hold a date, a metric or a random word, so the files that are left over are paired by
    ever looser likenesses of their names.
    """
    likenesses: list[Callable[[str], object]] = [
        str,
        without_values,
        lambda name: (name.count("/"), without_values(PurePosixPath(name).name)),
        lambda name: (without_values(str(PurePosixPath(name).parent)), PurePosixPath(name).suffix),
    ]
    unpaired, their_files = (sorted(files, key=_in_natural_order) for files in (ours, theirs))
    counterparts: dict[str, WrittenFile] = {}
    for likeness in likenesses:
        waiting = defaultdict(list)
        for file in unpaired:
            waiting[likeness(file.name), file.author if likeness is not str else ""].append(file)
        # Pair from the end, so that the last checkpoint of one training meets the last of the
        # other.
        for file in reversed(their_files):
            is_loose = likeness is likenesses[-1] and file.author != "program"
            alike = waiting[likeness(file.name), file.author if likeness is not str else ""]
            if file.name not in counterparts and alike and not is_loose:
                counterparts[file.name] = alike.pop()
        unpaired = sorted(
            (file for files in waiting.values() for file in files), key=_in_natural_order
        )
    counts: dict[str, int] = defaultdict(int)
    pairs: list[tuple[Key, WrittenFile | None, WrittenFile]] = []
    for file in reversed(their_files):
        counts[kind := without_values(file.name)] += 1
        pairs.append((("file", kind, counts[kind]), counterparts.get(file.name), file))
    return pairs[::-1], unpaired


def _in_natural_order(file: WrittenFile) -> tuple[str, list[int]]:
    return _DIGITS.sub("#", file.name), [int(digits) for digits in _DIGITS.findall(file.name)]


def _all_parts(content: Content) -> tuple[Mapping[str, object], ...]:
    return content.arrays, content.values, content.texts


def _cells(
    parts: Sequence[str], ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the place of each value that both have, and then ours and theirs."""
    for part in parts:
        our_value, their_value = ours.get(part, _ABSENT), theirs[part]
        if isinstance(our_value, list) and isinstance(their_value, list):
            pairs = enumerate(zip(our_value, their_value, strict=False))
            yield from (
                (f"{part}[{index}]", our_item, their_item)
                for index, (our_item, their_item) in pairs
            )
        elif our_value is not _ABSENT:
            yield part, our_value, their_value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_measured(values: Sequence[Any]) -> bool:
    """Return whether the values look like measurements rather than settings.

    People choose settings with few digits, and do not choose long series of floats.
    """
    floats = [repr(value) for value in values if isinstance(value, float)]
    has_digits = any(distances.has_many_digits(number, _MEASURED_DIGITS) for number in floats)
    return has_digits or len(floats) > _MOST_IN_A_SETTING


def _as_cell(value: Any) -> str:
    return plain(value) if isinstance(value, str) else repr(value)
