"""A page of plain text in blocks, and its two renderings. A user's text stays text in both."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tabulate import tabulate

from torchmatrix.report.figures import MISSING

# A row is fine, stands in the way, is left open, or was not measured.
Mark = Literal["good", "bad", "open", "none"]
MARKS: dict[Mark, str] = {"good": "✓", "bad": "✗", "open": "?", "none": "–"}
# Brackets are a link only before ( or [, and an underscore is emphasis only at a word's edge.
_MARKUP = re.compile(r"[\\|*~$`]|(?<!\w)_|_(?!\w)|\](?=[(\[:])|^[#>+=-]|(?<=^\d)[.)](?= )")
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=([mµn]?s|min|[MG]B)\b)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Picture:
    name: str  # The picture's files are NAME-light.svg and NAME-dark.svg.
    description: str


@dataclass(frozen=True)
class Table:
    headers: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    numeric: tuple[str, ...] = ()  # the columns to align right

    def without(self, *headers: str) -> "Table":
        kept = [index for index, header in enumerate(self.headers) if header not in headers]
        rows = [tuple(row[index] for index in kept) for row in self.rows]
        return Table(tuple(self.headers[index] for index in kept), rows, self.numeric)

    def filled(self) -> "Table":
        """Return the table without the columns that have nothing in them."""
        columns = zip(self.headers, zip(*self.rows, strict=True), strict=False)
        return self.without(*(name for name, cells in columns if set(cells) <= {MISSING, ""}))


@dataclass(frozen=True)
class Row:
    mark: Mark
    label: str
    text: str


@dataclass(frozen=True)
class Checklist:
    """A checklist holds the rows of an answer.

    Each row has a mark, so that none needs colour to be told apart.
    """

    rows: Sequence[Row]


Block = str | Heading | Strong | Bullets | Checklist | Code | Picture | Table


def sentence(text: str) -> str:
    """End a text with a full stop, and begin it with a capital unless it begins with a name."""
    is_word = re.match(r"[a-z]+[ ,:.]|[a-z]+$", text) and not re.match(r"\w+\.\w", text)
    start = text[:1].upper() if is_word else text[:1]
    return f"{start}{text[1:].rstrip('.')}."


def section(title: str, *blocks: Block) -> list[Block]:
    """Return the blocks under a heading, or an empty list if they have no content."""
    return [Heading(title), *blocks] if any(map(_has_content, blocks)) else []


def _has_content(block: Block) -> bool:
    if isinstance(block, Table | Checklist):
        return bool(block.rows)
    return bool(block.items if isinstance(block, Bullets) else block)


def escape(text: str) -> str:
    line = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return _MARKUP.sub(r"\\\g<0>", line)


def as_markdown(blocks: Iterable[Block]) -> str:
    shown = [_markdown(block) for block in blocks if _has_content(block)]
    return _CONTROL.sub("", "\n\n".join(shown)) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Strong(text):
            return f"**{escape(text)}**"
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Checklist(rows):
            lines = (
                f"| {MARKS[row.mark]} | **{row.label}** | {escape(row.text)} |" for row in rows
            )
            return "\n".join(["| | Check | Outcome |", "|:-:|:--|:--|", *lines])
        case Code(text, language):
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
            return f"{fence}{language}\n{text.rstrip()}\n{fence}"
        case Picture(name, description):
            return (
                f'<picture>\n<source media="(prefers-color-scheme: dark)" srcset="{name}-dark.svg">'
                f'\n<img src="{name}-light.svg" alt="{description}">\n</picture>'
            )
        case Table():
            cells = [[escape(cell) for cell in row] for row in block.rows]
            return _tabulated(block, [escape(header) for header in block.headers], cells, "pipe")
    return escape(block)


def as_text(blocks: Iterable[Block], width: int = 100) -> str:
    shown = [block for block in blocks if _has_content(block) and not isinstance(block, Picture)]
    return _CONTROL.sub("", "\n\n".join(_text(block, width) for block in shown))


def _text(block: Block, width: int) -> str:
    match block:
        case Bullets(items):
            return "\n".join(_wrapped(f"- {item}", width, "  ") for item in items)
        case Checklist(rows):
            lines = (f"  {MARKS[row.mark]} {row.label:<8} {row.text}" for row in rows)
            return "\n".join(_wrapped(line, width, " " * 13) for line in lines)
        case Code(text):
            return textwrap.indent(text.rstrip(), "  ")
        case Table():
            return textwrap.indent(plain_table(block), "  ")
        case Heading(text) | Strong(text):
            return _wrapped(text, width, "")
    return _wrapped(str(block), width, "")


def plain_table(table: Table) -> str:
    rows = [[_shortened(cell) for cell in row] for row in table.rows]
    return _tabulated(table, table.headers, rows, "plain")


def _tabulated(table: Table, headers: Sequence[str], rows: list[list[str]], form: str) -> str:
    align = ["right" if header in table.numeric else "left" for header in table.headers]
    return tabulate(rows, headers, form, disable_numparse=True, colalign=align)


def _wrapped(text: str, width: int, indent: str) -> str:
    joined = _BEFORE_A_UNIT.sub("\0", text)  # This keeps a number on one line with its unit.
    wrapped = textwrap.fill(
        joined, width, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
    return wrapped.replace("\0", " ")


def _shortened(cell: str) -> str:
    """Shorten a long cell in the middle, since the names of cases differ at their ends."""
    line = " ".join(cell.split())
    return line if len(line) <= 100 else f"{line[:49]}…{line[-50:]}"
