"""A text as the wordings of its lines and the values within them."""

import base64
import codecs
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from torchmatrix.model.protocol import OTHER_WRITER, Text

# Text of these forms only describes a run. No metric, prediction or weight is written like it.
_NO_RESULT = re.compile(
    r"""
      \x1b\[[0-9;?]*[A-Za-z]                                        # colours
    | (?<![\d.])(?:
        \d+\.\d+\.\d+[\w.+-]*                                       # versions of three parts
      | 20\d\d(?P<mark>[-/_]?)[01]\d(?P=mark)[0-3]\d[-_T]\d\d[-_]?\d\d(?:[-_]?\d\d)?(?!\d)
      | \d{4}[-/]\d\d[-/]\d\d | \d\d/\d\d/20\d\d                    # dates
      | \d+:\d\d:\d\d(?:[.,]\d+)?(?![\d:])                          # times of day
      | 0x[0-9a-f]{9,}                                              # addresses
    )
    | (?<=\.py):\d+ | (?<=\.cpp):\d+ | (?<=\.cc):\d+ | (?<=[\w>]):\d+(?=\ -\ )  # lines of source
    | ,\ grad_fn=<\w+>
    """,
    re.VERBOSE,
)
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float|str_)\d*\(([^()\n]*)\)")  # as numpy 2 prints one
_VALUE = re.compile(
    r"""(
      (?<![^\W_])(?:
        [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}                 # a uuid
      | (?=[a-f]*\d)(?!\d+(?:e\d{1,3})?\b)[0-9a-f]{6,}              # a digest
      | -?(?i:nan|inf)
      )(?![^\W_])
    | (?:(?<!\w)-)?(?:\d+\.\d+|(?<!\w)\.\d+|\d+\.(?![\w.])|\d+)(?:[eE][-+]?\d{1,3}(?!\d))?
    )""",
    re.VERBOSE,
)
_LABEL = re.compile(r"(?:[^\W\d][\w/@.-]* ){0,2}[^\W\d][\w/@.-]*(?: \(\w+\))?(?=[\W_]*$)")
_PLACE = "\0"  # This stands for a value in a wording.
_CHUNK = 1 << 16  # compressed bytes
_MOST_CONTEXT = 16 << 20  # characters


@dataclass
class Rows:
    """This holds the lines that share one wording."""

    labels: list[str]  # Each value has the words before it, or else those of the value before.
    # These are the numbers of the lines within their text.
    numbers: list[int] = field(default_factory=list)
    values: list[list[str]] = field(default_factory=list)
    writers: set[str] = field(default_factory=set)

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.values]


class Document:
    """A document is a text that is unpacked piece by piece, and only if it differs from another."""

    def __init__(self, text: Text, *, is_printed: bool = False, last_step: int | None = None):
        """Wrap a text.

        With `last_step`, keep only what was printed up to and including that step.
        """
        self.text, self._is_printed, self._last_step = text, is_printed, last_step

    @cached_property
    def by_wording(self) -> dict[str, Rows]:
        rows_by_wording: dict[str, Rows] = {}
        for number, (writer, line) in enumerate(self._entries(is_plain=True)):
            parts = _VALUE.split(line)
            wording = "".join(_PLACE.join(parts[::2]).split())
            if not wording:
                continue
            if not writer.startswith(OTHER_WRITER):
                wording = f"{writer}\t{wording}"
            if not (rows := rows_by_wording.get(wording)):
                rows = rows_by_wording[wording] = Rows(_labels(parts[:-1:2]))
            rows.numbers.append(number)
            rows.values.append(parts[1::2])
            rows.writers.add(writer)
        for rows in rows_by_wording.values():
            if len(rows.writers) > 1:  # Threads and processes print in any order.
                pairs = sorted(zip(rows.values, rows.numbers, strict=True))
                rows.values, rows.numbers = (
                    [row for row, _ in pairs],
                    [line_number for _, line_number in pairs],
                )
        return rows_by_wording

    @property
    def is_filled(self) -> bool:
        return any(self._blocks())

    def order(self) -> dict[str, list[tuple[int, str]]]:
        """Return each line's number and wording, by writer, for writers whose order is fixed."""
        lines_by_writer: dict[str, list[tuple[int, str]]] = defaultdict(list)
        other_writers = {
            name for rows in self.by_wording.values() for name in rows.writers if _is_other(name)
        }
        for wording, rows in self.by_wording.items():
            writer = min(rows.writers)
            if len(other_writers) == 1 or not _is_other(writer):
                lines_by_writer[writer.strip("0123456789.") if _is_other(writer) else writer] += [
                    (number, wording) for number in rows.numbers
                ]
        return {writer: sorted(lines) for writer, lines in lines_by_writer.items()}

    def line(self, number: int) -> str:
        writer, line = next(islice(self._entries(), number, None))
        return f"{writer}: {line}" if writer and not _is_other(writer) else line

    def last_line(self) -> str:
        numbers = [max(rows.numbers) for rows in self.by_wording.values()]
        return self.line(max(numbers)) if numbers else ""

    def context(self) -> str:
        """Return the start of the text, in which the keys of its secrets may stand."""
        lines, size = [], 0
        for _, line in self._entries():
            lines.append(line)
            if (size := size + len(line)) > _MOST_CONTEXT:
                break
        return "\n".join(lines)

    def _entries(self, *, is_plain: bool = False) -> Iterator[tuple[str, str]]:
        """Yield the writer and the text of each line."""
        for block in self._blocks():
            for line in (plain(block) if is_plain else block).split("\n"):
                if not self._is_printed:
                    yield "", line
                    continue
                step, writer, text = line.split("\t", 2)
                if self._last_step is None or (
                    int(step) <= self._last_step and not _is_other(writer)
                ):
                    yield writer, text

    def _blocks(self) -> Iterator[str]:
        """Yield whole lines, a few megabytes at a time."""
        packed, unpacker = base64.b64decode(self.text.packed), zlib.decompressobj()
        decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
        for start in range(0, len(packed), _CHUNK):
            text = rest + decoder.decode(unpacker.decompress(packed[start : start + _CHUNK]))
            block, has_ended, rest = text.rpartition("\n")
            if has_ended:
                yield block
        if rest:
            yield rest


def plain(text: str) -> str:
    return _NO_RESULT.sub("", _NUMPY_SCALAR.sub(r"\1", text))


def without_values(text: str) -> str:
    return _VALUE.sub("#", plain(text))


def values_in(text: str) -> list[str]:
    return _VALUE.findall(plain(text))


def blank_incidental(text: str) -> str:
    """Replace what `plain` removes with spaces, so that the rest keeps its place in the text."""

    def unwrap(scalar: re.Match[str]) -> str:
        return f"{scalar[1]} ".rjust(len(scalar[0]))

    return _NO_RESULT.sub(lambda match: " " * len(match[0]), _NUMPY_SCALAR.sub(unwrap, text))


def _label_in(text: str) -> str:
    """Return the last few words of a text that leads up to a value."""
    match = _LABEL.search(text[-100:])
    return match[0].strip("./-") if match else ""


def _labels(leading: list[str]) -> list[str]:
    labels = [""]
    for text in leading:
        labels.append(_label_in(text) or labels[-1])
    return labels[1:]


def _is_other(writer: str) -> bool:
    return writer.startswith(OTHER_WRITER)
