"""Reads a server's file of requests, which has one JSON object on each line."""

import base64
import json
import mimetypes
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.protocol import HttpRequest
from torchmatrix.model.secrets import secrets_in
from torchmatrix.project.lines import shown
from torchmatrix.system.secrets import remember

_BODIES = ("json", "body", "file")
_KEYS = ("path", "method", "headers", *_BODIES)
_EXAMPLE = 'write one request on each line, such as {"path": "/predict", "json": {"text": "Hi"}}'
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # HTTP allows these in a method or a name.
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_SET_BY_THE_CLIENT = ("content-length", "transfer-encoding")


def read_requests(path: Path) -> tuple[HttpRequest, ...]:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read {shown(path)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{shown(path)}:{line}: this is not UTF-8", "save the file so") from None
    requests = []
    for number, line_text in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line_text.strip():
            continue
        try:
            requests.append(_request(line_text, number, path.parent))
        except InputError as error:
            raise InputError(f"{shown(path)}:{number}: {error.cause}", error.fix) from None
    if not requests:
        raise InputError(f"{shown(path)} has no requests", _EXAMPLE)
    return tuple(requests)


def _request(text: str, line: int, folder: Path) -> HttpRequest:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"this is not JSON ({error.msg}, column {error.colno})", _EXAMPLE
        ) from None
    if not isinstance(fields, dict):
        raise InputError("this is not a JSON object", _EXAMPLE)
    if unknown_key := next((key for key in fields if key not in _KEYS), None):
        raise InputError(unknown("key", unknown_key, _KEYS), 'what is to be sent goes under "json"')
    path = fields.get("path")
    if not (isinstance(path, str) and path.startswith("/")):
        raise InputError('a request needs a "path" that begins with /', "leave out any host")
    body, content_type = _body(fields, folder)
    method = fields.get("method", "GET" if body is None else "POST")
    if not (isinstance(method, str) and _TOKEN.fullmatch(method)):
        raise InputError('"method" is no HTTP method, such as POST')
    headers = _headers(fields.get("headers", {}))
    if content_type and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = content_type
    remember(secrets_in(text))
    return HttpRequest(
        line=line,
        method=method.upper(),
        path=quote(path, safe="/?&=%:@!$'()*+,;[]", errors="replace"),
        headers=headers,
        body=None if body is None else base64.b64encode(body).decode(),
    )


def _body(fields: dict[str, Any], folder: Path) -> tuple[bytes | None, str | None]:
    """Return the body, and the content type that it has unless a header says otherwise."""
    body_keys = [key for key in _BODIES if key in fields]
    if len(body_keys) > 1:
        raise InputError(f'a request takes "{body_keys[0]}" or "{body_keys[1]}", and not both')
    if not body_keys:
        return None, None
    key, value = body_keys[0], fields[body_keys[0]]
    if key == "json":
        return json.dumps(value).encode(), "application/json"
    if not isinstance(value, str):
        raise InputError(f'"{key}" must be a string', 'an object goes under "json"')
    if key == "body":
        return value.encode(errors="replace"), "text/plain; charset=utf-8"
    try:
        data = (folder / value).read_bytes()
    except (OSError, ValueError):
        raise InputError(f'cannot read the file "{value}" (looked in {shown(folder)})') from None
    return data, mimetypes.guess_type(value)[0] or "application/octet-stream"


def _headers(headers: Any) -> dict[str, str]:
    if not isinstance(headers, dict):
        raise InputError('"headers" must be an object, such as {"Accept": "text/plain"}')
    for name, value in headers.items():
        is_scalar = isinstance(value, str | int | float)
        if not (_TOKEN.fullmatch(name) and is_scalar and _HEADER_VALUE.fullmatch(str(value))):
            raise InputError(f'the header "{name}" needs a plain name and one line of Latin text')
    return {
        name: str(scalar)
        for name, scalar in headers.items()
        if name.lower() not in _SET_BY_THE_CLIENT
    }
