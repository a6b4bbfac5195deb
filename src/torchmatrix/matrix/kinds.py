"""The kinds of key. Each gives a key its reader and its JSON Schema together."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torchmatrix.matrix.document import Node

Schema = dict[str, Any]
Reader = Callable[[Node], Any]


@dataclass(frozen=True)
class Key:
    description: str
    read: Reader
    shape: Schema  # The reader checks more than this schema can.

    @property
    def schema(self) -> Schema:
        return {"description": self.description, **self.shape}


@dataclass(frozen=True)
class Fields:
    """This is a mapping whose keys are known to a table. A value is read when it is asked for."""

    node: Node
    table: Mapping[str, Key]
    nodes: Mapping[str, Node]  # Only the keys that are given have a node.

    @classmethod
    def of(cls, node: Node, table: Mapping[str, Key]) -> "Fields":
        return cls(node, table, node.mapping(table))

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def __getitem__(self, name: str) -> Any:
        return self.table[name].read(self.nodes[name])

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.nodes else default

    def values(self) -> dict[str, Any]:
        return {name: self[name] for name in self.nodes}

    def overridden(self, nodes: Mapping[str, Node]) -> "Fields":
        return replace(self, nodes={**self.nodes, **nodes})


def as_node(node: Node) -> Node:
    """Return the node unread.

    This is for a value that can be judged only beside others, and needs its line for an error.
    """
    return node


def scalar(description: str, read: Reader = Node.text, examples: Sequence[object] = ()) -> Key:
    # An editor takes 3.10 for a number and `off` for a boolean, and we read both as text.
    shape: Schema = {"type": ["string", "number", "boolean", "null"]}
    if examples:
        shape["examples"] = list(examples)
    return Key(description, read, shape)


def pattern(description: str, regex: str, expected: str, examples: Sequence[object] = ()) -> Key:
    return scalar(description, lambda node: node.matching(regex, expected), examples)


def switch(description: str) -> Key:
    return scalar(description, Node.flag, (True, False))


def choice(description: str, noun: str, names: Iterable[str]) -> Key:
    known = list(names)
    any_case = (
        "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in name)
        for name in known
    )
    other_spellings = {"type": ["string", "null"], "pattern": f"^({'|'.join(any_case)})$"}
    shape = {"anyOf": [{"enum": known}, other_spellings]}
    return Key(description, lambda node: node.choice(noun, known), shape)


def several(item: Key, *, may_be_empty: bool = False) -> Key:
    """Return a key that takes one value or a list of them, and reads either as a tuple."""

    def read(node: Node) -> tuple[Any, ...]:
        return tuple(map(item.read, node.items() if may_be_empty else node.some_items()))

    shape = {"anyOf": [item.shape, {"type": "array", "items": item.shape}]}
    return Key(item.description, read, shape)


def mapping(description: str, table: Mapping[str, Key]) -> Key:
    """Return a key that takes a mapping with known keys, and reads it as Fields."""
    properties = {name: key.schema for name, key in table.items()}
    shape = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    return Key(description, lambda node: Fields.of(node, table), shape)


def named(description: str, read_name: Reader, item: Key) -> Key:
    """Return a key that takes a mapping with names of the user's choosing.

    It is read as a list of pairs of name and value.
    """

    def read(node: Node) -> list[tuple[Any, Any]]:
        return [(read_name(name), item.read(value)) for name, value in node.entries()]

    return Key(description, read, {"type": ["object", "null"], "additionalProperties": item.shape})


def either(short: Key, long: Key) -> Key:
    """`long` reads a mapping, and `short` anything else."""

    def read(node: Node) -> Any:
        return long.read(node) if node.is_mapping else short.read(node)

    return Key(short.description, read, {"anyOf": [short.shape, long.shape]})


def converted(key: Key, convert: Callable[[Any], Any]) -> Key:
    return replace(key, read=lambda node: convert(key.read(node)))
