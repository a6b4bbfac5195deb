"""Turns a server's answers into values that the judge can compare."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator, Sequence

from ..protocol import Content, HttpRequest
from ..results.contents import Contents
from ..results.saved import read_saved
from .client import Exchange

_EVENT_DATA = re.compile(r"^data: ?(.*?)\r?$", re.M)
_JSON_LINES = ("ndjson", "jsonl", "json-seq")


def by_route(exchanges: Sequence[Exchange], requests: Sequence[HttpRequest]) -> dict[str, Content]:
    """Return the answers of each method and path, each under the number of its request."""
    routes: dict[str, Contents] = defaultdict(Contents)
    for exchange in sorted(exchanges, key=lambda exchange: exchange.number):
        request = requests[exchange.number % len(requests)]
        contents = routes[f"{request.method} {request.path.partition('?')[0]}"]
        place = f"[{exchange.number + 1}]"
        contents.add(f"{place}[status]", f"HTTP {exchange.status}")
        _add_body(exchange, f"{place}[body]", contents)
    return {route: contents.finished() for route, contents in routes.items()}


def _add_body(exchange: Exchange, place: str, contents: Contents) -> None:
    body = gzip.decompress(exchange.body) if exchange.encoding == "gzip" else exchange.body
    try:
        contents.add(place, _value_of(body.decode(), exchange.content_type))
    except UnicodeDecodeError:  # It may be an image, a sound or an array, as a file may.
        with tempfile.NamedTemporaryFile() as file:
            file.write(body)
            file.flush()
            content = read_saved(Path(file.name))
        if content.problem:
            contents.add(place, f"bytes with the digest {hashlib.sha1(body).hexdigest()}")
        contents.include(place, content)


def _value_of(text: str, content_type: str) -> Any:
    if "event-stream" in content_type:
        return _joined([_parsed(data) for data in _EVENT_DATA.findall(text)])
    if any(name in content_type for name in _JSON_LINES):
        return _joined([_parsed(line) for line in text.splitlines() if line.strip()])
    return _parsed(text, may_be_number=True)


def _parsed(text: str, *, may_be_number: bool = False) -> Any:
    """Return the text parsed as JSON, or else as it is.

    A scalar is parsed only with `may_be_number`, since in a stream a piece such as 12 is a token of
    a text.
    """
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if may_be_number or isinstance(value, (dict, list)) else text


def _joined(events: Sequence[Any]) -> dict[str, Any]:
    """Join a stream field by field, since two releases may cut the same text in other places."""
    fields = defaultdict(list)
    for event in events:
        for path, value in _leaves("", event):
            fields[path.lstrip(".") or "text"].append(value)
    joined = {}
    for path, values in fields.items():
        # A field that is the same in every event, such as an id, is kept once.
        if all(value == values[0] for value in values) and path != "text":
            joined[path] = values[0]
        else:
            joined[path] = (
                "".join(values) if all(isinstance(value, str) for value in values) else values
            )
    return joined


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(f"{path}.{key}", part)
    elif isinstance(value, list):
        for part in value:
            yield from _leaves(path, part)
    elif value is not None:
        yield path, value
