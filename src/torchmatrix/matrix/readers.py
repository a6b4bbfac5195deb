"""Readers for the values that take more than a pattern."""

import math
import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchmatrix.matrix.document import Node
from torchmatrix.matrix.kinds import Fields
from torchmatrix.model.access import Network
from torchmatrix.model.build import LATEST, Tree
from torchmatrix.model.errors import InputError
from torchmatrix.model.options import SWITCH, Option, Value
from torchmatrix.model.releases import MINIMUM_DRIVER
from torchmatrix.model.secrets import FromHost, may_be_secret, secrets_in
from torchmatrix.model.settings import PYTORCH_INDEX, redact, split_credential
from torchmatrix.system.credentials import netrc_credential
from torchmatrix.system.secrets import remember

_OF_A_BUILD = ("/opt/torch", "/opt/overlay", "/usr/lib", "/lib", "/bin", "/etc", "/proc", "/dev")


def read_cuda(node: Node) -> str | None:
    text = node.text().lower()
    if text in ("none", "cpu") or node.is_empty:
        return None
    match = re.fullmatch(r"cu(\d\d)(\d)|(?:cuda)?(\d\d)(?:\.(\d+)(?:\.\d+)?)?", text)
    parts = [part for part in match.groups() if part] if match else []
    if not parts or int(parts[0]) < min(MINIMUM_DRIVER):
        raise node.error(f'"{node.text()}" is not a CUDA version', "write none, 11, 12, 13 or 12.8")
    return ".".join(parts)


def read_torch(node: Node) -> str:
    text = node.text().lower()
    if text in (LATEST, "stable"):
        return LATEST
    if text == "nightly":
        raise node.error(
            "a nightly is no version, but comes from an index of its own",
            f'write a named build with "index: {PYTORCH_INDEX}/nightly/cpu"',
        )
    match = re.fullmatch(
        r"(?:torch)?(?:==|v)? ?(\d+\.\d+(?:\.\d+)?)(?:\.\*)?(?:\+(cpu|cu\d+))?", text
    )
    if not match:
        raise node.error(f'"{node.text()}" is not a torch version; write latest, 2.8 or 2.8.0')
    if match[2] not in (None, "cpu"):
        raise node.error(
            "CUDA is an axis of its own", f'write "torch: {match[1]}" and "cuda: {match[2]}"'
        )
    return match[1]


def read_package(node: Node, name: str = "") -> str:
    """Read a requirement. If `name` is given, the node holds only the package's version."""
    is_bare_version = name and node.text()[:1].isdigit()
    text = f"{name}=={node.text()}" if is_bare_version else name + node.text()
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise node.error(f'"{redact(text)}" is not a package such as numpy==2.2.6') from None
    if canonicalize_name(requirement.name) == "torch":
        raise node.error("torch is an axis of its own", 'write its version under "torch"')
    if secrets_in(node.text()) or split_credential((requirement.url or "").removeprefix("git+"))[1]:
        raise node.error("a password or token in a URL would be stored in the image")
    return str(requirement)


def read_package_axes(entries: list[tuple[Node, tuple[Node, ...]]]) -> list[list[str]]:
    """Return, for each package, one requirement for each of its listed versions."""
    return [
        [read_package(version, name.text()) for version in versions] for name, versions in entries
    ]


def read_python(node: Node) -> str:
    """Read a Python version and drop its patch number, since builds share the newest patch."""
    text = node.matching(r"3\.\d+(\.(\d+|\*))?|system", "a Python version such as 3.12")
    return ".".join(text.split(".")[:2])


def read_interpreter(node: Node) -> str:
    if re.fullmatch(r"3(\.\d+)+", node.text()):
        raise node.error("for an existing build, python is the path of its interpreter")
    # Links are not followed: a venv's python is one. A missing file fails only its own build.
    path = node.path(must_exist=False)
    if (path / "bin/python").exists():
        return str(path / "bin/python")
    return str(path) if "/" in node.text() else node.text()


def read_memory(node: Node) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([MGT])(I?)B?", node.text().upper())
    if not (match and float(match[1])):
        raise node.error(f'"{node.text()}" is not an amount such as 16 GB')
    power = 2 + "MGT".index(match[2])
    return float(match[1]) * math.pow(1024 if match[3] else 1000, power)


def read_url(node: Node) -> str:
    """Read a URL, and return it without its credential.

    The credential stays with the document, so that no build or result has to hold it.
    """
    text = node.matching(r"https?://[^\s\"'\\$`]+", "an http or https URL")
    try:
        url, credential = split_credential(text)
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise node.error("this URL is malformed", "percent-encode a password") from None
    if parts.query or parts.path.startswith("/t/"):
        raise node.error(
            "a token in a URL's path or query would be stored in the image",
            "write https://USER:TOKEN@HOST/… or use ~/.netrc",
        )
    if credential := credential or netrc_credential(f"{parts.scheme}://{parts.netloc}"):
        node.credentials[credential.origin] = credential
        remember([credential.password or credential.user])
    return url.rstrip("/")


def read_place(node: Node) -> str:
    """Read a URL, an ssh address, or a local path, which is made absolute."""
    text = node.text()
    if text.startswith(("http://", "https://")):
        return read_url(node)
    if re.fullmatch(r"(ssh|git)://\S+|\w[\w.-]*@[\w.-]+:\S+", text):
        return text
    if text.startswith("file://"):
        return text.removeprefix("file://")
    return os.path.normpath(node.path(must_exist=False))


def read_wheel(node: Node) -> str:
    node.matching(
        r"(.*/)?torch-[\w.+%!]+(-\w+)?-[\w.]+-[\w.]+-[\w.]+\.whl",
        "a torch wheel under its own name, such as torch-2.8.0-cp312-cp312-linux_x86_64.whl",
    )
    return read_place(node)


def read_project(node: Node) -> Path | Literal["none"]:
    if node.text().lower() in ("none", "false"):
        return "none"
    path = Path(os.path.normpath(node.path()))
    return path.parent if path.is_file() else path


def read_mount(node: Node) -> Path:
    """Read a path to mount. It need not exist yet: it may exist only on a cluster's nodes."""
    path = Path(os.path.normpath(node.path(must_exist=False)))
    if any(Path(folder).is_relative_to(path) for folder in _OF_A_BUILD):
        raise node.error(f"{path} would hide a build's own files", "name the data's own folder")
    return path


def read_writable(node: Node) -> Path:
    return Path("/") if node.text() == "/" else read_mount(node)


def read_network(node: Node) -> Network:
    if node.text().lower() == "all":
        return "all"
    try:
        return "once" if node.flag() else "none"
    except InputError:
        raise node.error(f'"{node.text()}" is not true, false or all') from None


def read_steps(node: Node) -> int:
    return int(node.matching(r"[2-9]|[1-9]\d{1,9}", "a whole number of at least 2"))


def read_step(node: Node) -> str:
    return node.matching(r"\w+(\.\w+)*", "a step such as optimizer, Net or Trainer.train_step")


def read_figure(node: Node) -> str:
    try:
        groups = re.compile(node.text()).groups
    except re.error as error:
        raise node.error(f"this is not a regular expression: {error}") from None
    if not groups:
        raise node.error("the number needs a group", r"write it as in '([\d.]+) ms'")
    return node.text()


def read_variable_name(node: Node) -> str:
    return node.matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name")


def read_from_host(node: Node) -> FromHost:
    """Read the name of a host variable, and return that variable's value.

    A variable that is not set is an error only when it is needed: `list` and `gate` work without
    it.
    """
    variable = read_variable_name(node)
    value = FromHost(os.environ.get(variable, ""))
    value.variable, value.is_set = variable, variable in os.environ
    remember([value])
    return value


def with_secrets_remembered(variables: list[tuple[str, str]]) -> dict[str, str]:
    for name, value in variables:
        remember([value, *secrets_in(value)] if may_be_secret(name, value) else [])
    return dict(variables)


def read_tree(fields: Fields) -> Tree:
    if "archive" in fields and ("repo" in fields or "ref" in fields):
        raise fields.nodes["archive"].error('give "archive", or "repo" and "ref", not both')
    return Tree(repo=fields.get("repo"), ref=fields.get("ref"), archive=fields.get("archive"))


def read_option(option: Option, node: Node) -> Value:
    if option.values == SWITCH:
        return node.flag()
    words, text = [str(value) for value in option.values], node.text().lower()
    if option.takes_count and text not in words:
        quoted = "".join(f' or "{word}"' for word in words)
        expected = f"a number of {option.name}; write a number{quoted}"
        return int(node.matching(r"[1-9]\d{0,3}", expected))
    if "cuda" in words and text == "gpu":
        return "cuda"
    # A YAML tool may rewrite on and off as true and false.
    if "on" in words and text in ("true", "false"):
        return "on" if text == "true" else "off"
    return node.choice(option.name, words)
