"""YAML as text with line numbers. Nothing is converted until the reader says what it expects."""

import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.options import Value
from torchmatrix.model.settings import Credential, redact
from torchmatrix.system.paths import with_home

MAX_BYTES = 1_000_000
MAX_NODES = 200_000  # with aliases expanded

_TEXT = "tag:yaml.org,2002:str"
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)?\.[0-9]+|[1-9][0-9]*(?=[eE]))([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Node:
    raw: yaml.Node
    origin: str  # a file's name, or a flag
    folder: Path  # Paths are relative to this folder.
    # These were taken out of the document's URLs, and are kept by origin. Every node of a document
    # shares them.
    credentials: dict[str, Credential] = field(default_factory=dict)

    def error(self, cause: str, fix: str = "") -> InputError:
        line = f":{self.raw.start_mark.line + 1}" if self.raw.start_mark else ""
        return InputError(redact(f"{self.origin}{line}: {cause}"), redact(fix))

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_empty(self) -> bool:
        return self.raw.tag.endswith(":null")

    def entries(self) -> list[tuple["Node", "Node"]]:
        """Return a mapping's keys and values, with `<<` merged in."""
        if self.is_empty:
            return []
        if not self.is_mapping:
            raise self.error("expected a mapping here, such as {key: value}")
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for raw_key, raw_value in self.raw.value:
            key, value = self._child(raw_key), self._child(raw_value)
            if raw_key.tag.endswith(":merge"):
                for inherited in reversed(value.items()):
                    merged.update({name.text(): (name, node) for name, node in inherited.entries()})
            elif key.text() in own:
                first = own[key.text()][0].raw.start_mark.line + 1
                raise key.error(f'duplicate key "{key.text()}" (first on line {first})', "keep one")
            else:
                own[key.text()] = key, value
        return list({**merged, **own}.values())

    def mapping(self, known: Collection[str]) -> dict[str, "Node"]:
        for key, _ in self.entries():
            if key.text() not in known:
                raise key.error(unknown("key", key.text(), known))
        return {key.text(): value for key, value in self.entries() if not value.is_empty}

    def items(self) -> list["Node"]:
        """Return a list's items. A lone value counts as a list of one."""
        return [self._child(item) for item in self.raw.value] if self.is_list else [self]

    def some_items(self) -> list["Node"]:
        if not self.items():
            raise self.error("this list is empty", "give it a value or remove the key")
        return self.items()

    def text(self) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            actual = "a list" if self.is_list else "a mapping"
            raise self.error(f"expected a single value here, not {actual}")
        if "\0" in self.raw.value:
            raise self.error("a value cannot hold a NUL character")
        return str(self.raw.value)

    def matching(self, pattern: str, expected: str) -> str:
        if not re.fullmatch(pattern, self.text()):
            raise self.error(f'"{self.text()}" is not {expected}')
        return self.text()

    def choice(self, kind: str, known: Collection[str]) -> str:
        if self.text().lower() not in known:
            raise self.error(unknown(kind, self.text(), known))
        return self.text().lower()

    def flag(self) -> bool:
        if self.text().lower() not in _TRUE + _FALSE:
            raise self.error(f'"{self.text()}" is not true or false')
        return self.text().lower() in _TRUE

    def seconds(self) -> float:
        try:
            return seconds(self.text())
        except ValueError as error:
            raise self.error(str(error)) from None

    def share(self) -> float:
        try:
            return share(self.text())
        except ValueError as error:
            raise self.error(str(error)) from None

    def value(self) -> Value:
        """Read a workload's parameter. An unquoted number, true or false is converted from text."""
        text = self.text()
        return text if getattr(self.raw, "style", None) else typed(text)

    def path(self, *, must_exist: bool = True) -> Path:
        text = str(with_home(self.text()))
        if not (self.folder / text).exists():
            text = os.path.expandvars(text)
        path = (self.folder / text).absolute()
        if must_exist and not path.exists():
            raise self.error(f'"{self.text()}" does not exist (looked in {self.folder.absolute()})')
        return path

    def with_text(self, text: str) -> "Node":
        """Return a node for a part of this value, whose errors still point at this line."""
        return self._child(yaml.ScalarNode(_TEXT, text, self.raw.start_mark))

    def overridden(self, text: str, origin: str) -> "Node":
        """Return a node for a value that comes from elsewhere, such as an environment variable."""
        return replace(argument(text, origin), credentials=self.credentials)

    def _child(self, node: yaml.Node) -> "Node":
        return replace(self, raw=node)


def typed(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def seconds(text: str) -> float:
    """Parse a time such as 90, 90s, 5m, 1.5h or 2:30, or raise ValueError with the cause."""
    value = 0.0
    if clock := re.fullmatch(r"(\d{1,6}):([0-5]\d)", text):
        value = 60 * int(clock[1]) + int(clock[2])
    elif match := re.fullmatch(r"(.+?) ?(s|sec|m|min|h|)", text.lower()):
        with suppress(ValueError):
            value = float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1)
    if not 0 < value < math.inf:
        raise ValueError(f'"{text}" is not a number of seconds above 0, or a time such as 5m')
    return float(value)


def share(text: str) -> float:
    """Parse a percentage into a fraction, or raise ValueError with the cause."""
    if not re.fullmatch(r"(\d{1,3}(\.\d+)?|\.\d+) ?%?", text) or not float(text.rstrip("%")):
        raise ValueError(f'"{text}" is not a percentage such as 5%')
    value = float(text.rstrip("%"))
    if value < 1 and not text.endswith("%"):
        raise ValueError(f"{text} is ambiguous; write {text}% or {value * 100:g}%")
    return value / 100


def argument(text: str, flag: str) -> Node:
    """Wrap a value from the command line, so that the same code reads it as one from the file."""
    return Node(yaml.ScalarNode(_TEXT, text), flag, Path())


def read_document(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", "--matrix takes a YAML file") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than {MAX_BYTES:,} bytes", "is it a matrix file?")
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        size = _size(root, {}) if root else 0
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_error(path, error)) from None
    except yaml.YAMLError:
        raise InputError(f"{path}: this is not UTF-8 or UTF-16 text", "save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: nested without end", "does an alias contain itself?") from None
    if root is None:
        raise InputError(
            f"{path}: the file is empty", "`torchmatrix init` writes one to start from"
        )
    if size > MAX_NODES:
        raise InputError(f"{path}: its aliases expand to more than {MAX_NODES:,} values")
    return Node(root, str(path), path.parent)


def _size(node: yaml.Node, seen: dict[int, int]) -> int:
    if id(node) not in seen:
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            children = [part for pair in children for part in pair]
        seen[id(node)] = 1 + sum(_size(child, seen) for child in children)
    return seen[id(node)]


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "'\\t'" in (error.problem or ""):
        return f"{path}:{line}: YAML does not allow a tab here; use spaces"
    began = f", from line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" ({error.context}{began})" if error.context else ""
    return f"{path}:{line}: not valid YAML: {error.problem}{context}"
