"""How two texts differ. Each value in a line is a result of its own, and so is the wording."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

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
from torchmatrix.analysis.outputs.quoting import Mask, differing_parts, mask_within, whole_line
from torchmatrix.analysis.outputs.texts import Document, Rows
from torchmatrix.analysis.outputs.wording import contrast
from torchmatrix.model.protocol import MOST_TEXT_BYTES
from torchmatrix.model.results import Distance

_FEW_WORDINGS = 100  # A text with more is prose, whose lines are not told apart by their start.
_LONG_LIST = 8
_MEASURED_DIGITS = 3
_START = re.compile(r"[^\W\d_]+")
_WORD = r"(?:[A-Z]?[a-z]{1,16}|[A-Z]{1,8})"
_PLAIN_START = re.compile(rf"\W*({_WORD}\b)")
_PLAIN_WORDS = re.compile(rf"{_WORD}(?:[ _/@.(-]+{_WORD})*\)?")


@dataclass
class _Column:
    """A column holds the values at one place in one of the baseline's wordings.

    Each value is paired with its counterpart in the other build.
    """

    ours: Sequence[str] = ()
    theirs: Sequence[str] = ()
    lines: Sequence[tuple[int, int]] = ()  # These are the numbers of our line and of theirs.


@dataclass(frozen=True)
class TextPair:
    source: str
    subject: str  # A sentence about a difference begins with this, such as "it prints".
    ours: Document
    theirs: Document
    sides: BuildFacts
    # In a library's text only the values are results, and the wording is not.
    is_a_librarys: bool = False
    _masks: dict[Mask, Mask] = field(default_factory=dict)

    def differences(self, place: Key) -> Differences:
        if self.ours.text == self.theirs.text and not self.ours.text.is_cut:
            return
        yield (*place, "bytes"), Difference(self.source, Distance(), fixed_description(""))
        if self.ours.text.is_cut or self.theirs.text.is_cut:
            problem = f"{self.subject} more than the {MOST_TEXT_BYTES >> 20} MB that are compared"
            yield (
                (*place, "cut"),
                Difference(self.source, Distance(), fixed_description(""), problem=problem),
            )
        our_wordings, their_wordings = self.ours.by_wording, self.theirs.by_wording
        gained = {
            wording: rows for wording, rows in our_wordings.items() if wording not in their_wordings
        }
        lost = {
            wording: rows for wording, rows in their_wordings.items() if wording not in our_wordings
        }
        differences = [*self._lost_lines(lost, gained), *self._order()]
        for wording, rows in their_wordings.items():
            if wording in our_wordings and our_wordings[wording].values != rows.values:
                differences += self._same_wording(wording, our_wordings[wording], rows)
        differences += self._by_labels(lost, gained)
        yield from (((*place, *key), difference) for key, difference in differences)

    def _same_wording(self, wording: str, ours: Rows, theirs: Rows) -> Differences:
        counts = len(ours.values), len(theirs.values)
        if counts[0] != counts[1]:
            distance = Distance(count=distances.of_counts(*counts))
            yield (
                (wording, "count"),
                self._of_wording(distance, partial(self._counted, theirs, counts)),
            )
            # A library may say one thing more or less often, and then nothing lines up.
            if self.is_a_librarys and not any("." in value for value in theirs.values[-1]):
                return
        # The last line pairs with the last, since it has a training's final figures.
        shared = min(counts)
        our_values, their_values = (
            [*rows.values[: shared - 1], rows.values[-1]] for rows in (ours, theirs)
        )
        numbers = ([*rows.numbers[: shared - 1], rows.numbers[-1]] for rows in (ours, theirs))
        lines = list(zip(*numbers, strict=True))
        columns = zip(zip(*our_values, strict=True), zip(*their_values, strict=True), strict=True)
        typical = _typical_sizes(theirs)
        for index, (our_cells, their_cells) in enumerate(columns):
            column = _Column(our_cells, their_cells, lines)
            yield from self._of_column(wording, index, column, typical.get(theirs.labels[index], 0))

    def _by_labels(self, lost: dict[str, Rows], gained: dict[str, Rows]) -> Differences:
        """Compare the values of lines whose wording has changed, by the words before each."""
        if len(lost) > _FEW_WORDINGS:
            return
        gained_cells = _cells_by_label(gained)
        known = {label for rows in self.ours.by_wording.values() for label in rows.labels}
        for label, cells in _cells_by_label(lost).items():
            columns: dict[tuple[str, int], list[tuple[str, str, tuple[int, int]]]] = defaultdict(
                list
            )
            counterparts = gained_cells.get(label, [])
            shared = min(len(cells), len(counterparts))
            pairs = zip(_up_to(counterparts, shared), _up_to(cells, shared), strict=True)
            for (our_line, _, _, ours), (their_line, wording, index, theirs) in pairs:
                if not self.is_a_librarys or "." in ours + theirs:
                    values = distances.with_equal_digits(ours, theirs)
                    columns[wording, index].append((*values, (our_line, their_line)))
            for (wording, index), entries in columns.items():
                yield from self._of_column(wording, index, _Column(*zip(*entries, strict=True)), 0)
            line, wording, index, value = cells[-1]
            is_metric = label[0] and distances.has_many_digits(value, _MEASURED_DIGITS)
            if self.is_a_librarys and is_metric and label[0] not in known:
                describe = partial(self._alone, None, line, label[0])
                yield (wording, index), Difference(self.source, distances.BROKEN, describe)

    def _of_column(self, wording: str, index: int, column: _Column, typical: float) -> Differences:
        if not (measured := distances.of_cells(column.ours, column.theirs, typical)):
            return
        distance, position = measured
        numbers = column.ours[position], column.theirs[position]
        label = self.theirs.by_wording[wording].labels[index]
        describe = partial(self._of_value, column.lines[position], numbers, label, index)
        pairs = set(zip(column.ours, column.theirs, strict=True))
        is_fact = all(
            ours == theirs or self.sides.is_fact(wording, ours, theirs) for ours, theirs in pairs
        )
        bookkeeping = "it is a version or a setting of the build" if is_fact else ""
        yield (wording, index), Difference(self.source, distance, describe, bookkeeping=bookkeeping)

    def _lost_lines(self, lost: dict[str, Rows], gained: dict[str, Rows]) -> Differences:
        """Count the baseline's lines that we lack, among those that begin with the same word."""
        their_wordings = self.theirs.by_wording

        def kind_of(wording: str, rows: Rows) -> str:
            start = _START.search((rows.labels or [""])[0] or wording.rpartition("\t")[2][:4])
            return start[0] if start and len(their_wordings) <= _FEW_WORDINGS else ""

        totals: dict[str, int] = defaultdict(int)
        missing: dict[str, list[int]] = defaultdict(list)
        for wording, rows in their_wordings.items():
            totals[kind := kind_of(wording, rows)] += len(rows.numbers)
            missing[kind] += rows.numbers if wording in lost else []
        new_lines = sorted(number for rows in gained.values() for number in rows.numbers)
        for kind, numbers in missing.items():
            if numbers:
                share = len(numbers) / totals[kind]
                nearest = min(
                    new_lines, key=lambda number: abs(number - min(numbers)), default=None
                )
                describe = partial(self._reworded, nearest, min(numbers))
                difference = self._of_wording(
                    Distance(labels=share, is_gross=share > 1 / 2), describe
                )
                yield ("lost", kind), replace(difference, is_wording=True)
        if new_lines and not lost:
            difference = self._of_wording(
                Distance(count=1), partial(self._alone, new_lines[0], None, "")
            )
            yield ("gained",), replace(difference, bookkeeping=difference.bookkeeping or ONLY_NEW)

    def _order(self) -> Differences:
        """Compare which wording stands in each place, as in a file with one label on each line."""
        if self.is_a_librarys:
            return
        our_wordings, their_wordings = self.ours.by_wording, self.theirs.by_wording
        our_order = self.ours.order()
        for writer, theirs in self.theirs.order().items():
            ours = our_order.get(writer, [])
            if len(ours) != len(theirs):
                sizes = {wording: len(rows.numbers) for wording, rows in our_wordings.items()}
                steady = {
                    wording
                    for wording, rows in their_wordings.items()
                    if sizes.get(wording) == len(rows.numbers)
                }
                ours, theirs = (
                    [line for line in lines if line[1] in steady] for lines in (ours, theirs)
                )
            pairs = list(zip(ours, theirs, strict=False))
            unequal = np.array(
                [
                    our_wording != their_wording and their_wording in our_wordings
                    for (_, our_wording), (_, their_wording) in pairs
                ]
            )
            if unequal.any():
                distance, position = distances.of_labels(unequal)
                describe = partial(self._reordered, (pairs[position][0][0], pairs[position][1][0]))
                yield ("order", writer), Difference(self.source, distance, describe)

    def _of_wording(
        self, distance: Distance, describe: Callable[[Mask], tuple[str, str]]
    ) -> Difference:
        bookkeeping = "a library words this in its own way" if self.is_a_librarys else ""
        return Difference(self.source, distance, describe, bookkeeping=bookkeeping)

    def _in_context(self, mask: Mask) -> Mask:
        if mask not in self._masks:
            outer = mask_within(self.theirs.context(), mask)
            self._masks[mask] = mask_within(self.ours.context(), outer)
        return self._masks[mask]

    def _both(self, lines: tuple[int, int], numbers: tuple[str, str] | None, mask: Mask) -> str:
        texts = self.ours.line(lines[0]), self.theirs.line(lines[1])
        our_part, their_part = differing_parts(*texts, self._in_context(mask), numbers=numbers)
        return (
            f"{mask(self.subject)} "
            f"{contrast(quoted(our_part), quoted(their_part), self.sides.names)}"
        )

    def _of_value(
        self, lines: tuple[int, int], numbers: tuple[str, str], label: str, index: int, mask: Mask
    ) -> tuple[str, str]:
        name = label if self._may_be_shown(label, lines[1], mask) else f"value {index + 1}"
        return f": {name}", self._both(lines, numbers, mask)

    def _may_be_shown(self, label: str, their_line: int, mask: Mask) -> bool:
        """Return whether a label is safe to show.

        A label that looks random, or that masking removes, may be a part of a secret.
        """
        masked = self._in_context(mask)(self.theirs.line(their_line))
        return bool(
            _PLAIN_WORDS.fullmatch(label) and re.search(rf"{re.escape(label)}(?![^\W\d])", masked)
        )

    def _reordered(self, lines: tuple[int, int], mask: Mask) -> tuple[str, str]:
        return ": order of lines", self._both(lines, None, mask)

    def _reworded(self, our_line: int | None, their_line: int, mask: Mask) -> tuple[str, str]:
        name, text = self._alone(None, their_line, "", mask)
        return name, text if our_line is None else self._both((our_line, their_line), None, mask)

    def _alone(
        self, our_line: int | None, their_line: int | None, label: str, mask: Mask
    ) -> tuple[str, str]:
        side, number = (1, their_line or 0) if our_line is None else (0, our_line)
        line = whole_line((self.ours, self.theirs)[side].line(number), self._in_context(mask))
        text = f"{mask(self.subject)} {quoted(line)} only in {self.sides.names[side]}"
        has_label = their_line is not None and self._may_be_shown(label, their_line, mask)
        return f": {label if has_label else _name_of_lines(line)}", text

    def _counted(self, rows: Rows, counts: tuple[int, int], mask: Mask) -> tuple[str, str]:
        line = whole_line(self.theirs.line(rows.numbers[0]), self._in_context(mask))
        often = contrast(f"{counts[0]:,}", f"{counts[1]:,}", self.sides.names)
        text = f"{mask(self.subject)} lines like {quoted(line)}, {often}"
        return f": number of {_name_of_lines(line)}", text


def _name_of_lines(line: str) -> str:
    """Name a group of lines by their first word, unless that looks random and may be a secret."""
    start = _PLAIN_START.match(line)
    return f"lines that begin with {start[1]}" if start else "lines"


# A cell has its line's number, that line's wording, its index in the line and its value.
_Cell = tuple[int, str, int, str]


def _cells_by_label(by_wording: dict[str, Rows]) -> dict[tuple[str, int], list[_Cell]]:
    """Group the values of the lines by their label.

    Several values after one label, as in a list, are told apart by their position after it.
    """
    by_label: dict[tuple[str, int], list[_Cell]] = defaultdict(list)
    for wording, rows in by_wording.items():
        counts: dict[str, int] = defaultdict(int)
        for index, label in enumerate(rows.labels):
            counts[label] += 1
            cells = zip(rows.numbers, rows.column(index), strict=True)
            by_label[label, counts[label]] += [
                (number, wording, index, value) for number, value in cells
            ]
    return {label: sorted(cells) for label, cells in by_label.items()}


def _up_to(cells: list[_Cell], count: int) -> list[_Cell]:
    return [*cells[: count - 1], cells[-1]] if count else []


def _typical_sizes(rows: Rows) -> dict[str, float]:
    """Return, by label, the size of a small value in each long list of decimals."""
    lists: dict[str, list[str]] = defaultdict(list)
    for label, value in zip(rows.labels, rows.values[-1], strict=True):
        lists[label] += [value] if "." in value else []
    return {
        label: _lower_quartile(values)
        for label, values in lists.items()
        if len(values) >= _LONG_LIST
    }


def _lower_quartile(values: Iterable[str]) -> float:
    return float(np.quantile(np.abs(np.array(list(values), np.float64)), 1 / 4))
