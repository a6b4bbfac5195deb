"""The `workloads` key, --workload and --sweep."""

import ast
import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from torchmatrix.matrix.catalog import CHOICES, SUITES, WORKLOADS
from torchmatrix.matrix.document import Node, argument
from torchmatrix.matrix.http_requests import read_requests
from torchmatrix.matrix.keys import OPTION_KEYS
from torchmatrix.matrix.kinds import Fields
from torchmatrix.matrix.launchers import split_launcher
from torchmatrix.matrix.readers import read_tree
from torchmatrix.matrix.servers import server_workload
from torchmatrix.model.build import Tree
from torchmatrix.model.case import Workload
from torchmatrix.model.command_words import split_interpreter_flags
from torchmatrix.model.errors import unknown
from torchmatrix.model.options import OPTIONS, Value
from torchmatrix.model.secrets import has_password, secrets_in, shown_param
from torchmatrix.project.code import fixed_time_timer
from torchmatrix.project.manifests import names_a_file
from torchmatrix.project.notebooks import is_notebook
from torchmatrix.system.secrets import remember

TORCHBENCH_COMMIT = "0e83c440a51cd63464fee34724d01b7c814ce39b"


def read_workloads(entry: Node | Fields) -> list[Workload]:
    """Read one entry, which is a name, a file or a mapping. A suite gives several workloads."""
    if isinstance(entry, Node):
        return _by_name(entry)
    readers = {"file": _file, "script": _script, "command": _command}
    readers |= {"loop": _loop, "pytest": _pytest, "tests": _tests, "serve": _serve}
    forms = [form for form in readers if form in entry]
    if len(forms) > 1 or not (forms or "name" in entry):
        raise entry.node.error(f"a workload needs one of name, {', '.join(readers)}")
    if not forms:
        return [_adjusted(workload, entry) for workload in _by_name(entry["name"])]
    workload = readers[forms[0]](entry[forms[0]])
    if "name" in entry:
        name = entry["name"].matching(r"[^\x00-\x1f\x7f]{1,100}", "a name of one short line")
        workload = replace(workload, name=name)
    return [_adjusted(workload, entry)]


def with_sweeps(workloads: Sequence[Workload], sweeps: Sequence[str]) -> list[Workload]:
    """Apply each --sweep KEY=A,B to the workloads that have that key."""
    swept = list(workloads)
    for sweep in sweeps:
        node = argument(sweep, "--sweep")
        key, _, text = node.matching(r"\w+=.+", "KEY=VALUE or KEY=A,B").partition("=")
        values = [argument(value, f"--sweep {key}") for value in text.split(",")]
        have_key = [key in OPTIONS or _takes(workload, key) for workload in swept]
        if not any(have_key):
            known = [
                *OPTIONS,
                *(param for workload in swept for param in _known_params(workload) or ()),
            ]
            raise node.error(unknown("key", key, known))
        swept = [
            _with_values(workload, key, values) if has_key else workload
            for workload, has_key in zip(swept, have_key, strict=True)
        ]
    return swept


def _by_name(node: Node) -> list[Workload]:
    text = node.text()
    kind, colon, rest = text.partition(":")
    if colon and kind in _PREFIXES:
        if not rest.strip():
            raise node.error(f'"{text}" needs something after the colon')
        return [_PREFIXES[kind](node.with_text(rest))]
    if is_notebook(Path(text)):
        raise node.error("a notebook has no setup(device) function", f"run it with loop:{text}")
    if text.endswith(".py"):
        return [_file(node)]
    if text.lower() in SUITES:
        return list(SUITES[text.lower()])
    return [WORKLOADS[node.choice("workload", [*WORKLOADS, *SUITES])]]


def _file(node: Node) -> Workload:
    path = node.path()
    _setup_params(path, node)
    return Workload(path.stem, file=path, folder=path.parent, named_from=_folder(node))


def _script(node: Node) -> Workload:
    name, *arguments = _words(node)
    path = node.with_text(name).path()
    values = {"command": shlex.join(["python", f"./{path.name}", *arguments])}
    if timer := fixed_time_timer(path):
        values["timer"] = timer
    return Workload(
        path.stem, "command", path, values, folder=path.parent, named_from=_folder(node)
    )


def _loop(node: Node) -> Workload:
    words, here = _words(node), _folder(node)
    if re.fullmatch(r"python[\d.]*", words[0]) and words[1:]:
        words = words[1:]
    flags, words = split_interpreter_flags(words)
    if not words or words[0] == "-c":
        raise node.error("this names no script", "end it with FILE.py or -m MODULE")
    launcher, words = split_launcher(words, node)
    parts = {"interpreter_flags": flags, "launcher": launcher}
    values = {name: shlex.join(part) for name, part in parts.items() if part}
    if words[0] == "-m":
        module = node.with_text("".join(words[1:2])).matching(r"\w+(\.\w+)*", "a module's name")
        values["command"] = shlex.join(words)
        return Workload(module, "loop", arguments=values, folder=here, named_from=here)
    if re.fullmatch(r"\w[\w-]*", words[0]) and not values and not (here / words[0]).is_file():
        values = {"command": shlex.join(words), "console_script": words[0]}
        return Workload(words[0], "loop", arguments=values, folder=here, named_from=here)
    path = node.with_text(words[0]).path()
    if not path.is_file():
        raise node.error(f'"{words[0]}" is a folder', "name a script, or a package with -m")
    values["command"] = shlex.join([f"./{path.name}", *words[1:]])
    if is_notebook(path):
        # This is the name that the notebook's script gets in the snapshot.
        values["notebook"] = f"{words[0].replace('/', '_')}.py"
    return Workload(path.stem, "loop", path, values, folder=path.parent, named_from=here)


def _pytest(node: Node) -> Workload:
    place, _, test = node.text().partition("::")
    path = Path(os.path.normpath(node.with_text(place).path()))
    return Workload(
        path.stem,
        "pytest",
        path,
        arguments={"only": f"{path.name}::{test}"} if test else {},
        folder=path if path.is_dir() else path.parent,
        named_from=_folder(node),
        requirements=("pytest", "pytest-benchmark"),
    )


def _tests(node: Node) -> Workload:
    first, *flags = _words(node)
    place, colons, test = first.partition("::")
    arguments = {"only": colons + test, "flags": shlex.join(flags)}
    if first.startswith("-"):  # pytest itself finds the tests, by its arguments or its settings.
        place, arguments = ".", {"path": "", "flags": shlex.join([first, *flags])}
    workload = _pytest(node.with_text(place))
    return replace(workload, module="tests", arguments=arguments, requirements=("pytest",))


def _serve(node: Node) -> Workload:
    return server_workload(_words(node), _folder(node))


def _folder(node: Node) -> Path:
    return node.folder.absolute()


def _command(node: Node) -> Workload:
    words = _words(node)
    folder = _folder(node)
    # The files that the command names are copied to the workers, however large they are.
    inside = [
        word for word in words if len(word) < 256 and not word.startswith("/") and ".." not in word
    ]
    files = [folder / word for word in inside if (folder / word).is_file()]
    script = next((file for file in files if file.suffix == ".py"), None)
    name = script.stem if script else Path(words[0]).name
    arguments = {"command": shlex.join(words)}
    workload = Workload(
        name, "command", script, arguments, folder=folder, files=tuple(files), named_from=folder
    )
    if words[1:3] == ["-m", "pytest"]:
        return replace(workload, requirements=("pytest",))
    return workload


def _words(node: Node) -> list[str]:
    try:
        words = [item.text() for item in node.items()] if node.is_list else shlex.split(node.text())
    except ValueError as error:
        raise node.error(f"cannot split this command: {error}") from None
    if not words:
        raise node.error("the command is empty")
    remember(secrets_in(" ".join(words)))
    return words


def _model_name(node: Node) -> str:
    return node.matching(r"\w[\w.-]*(/\w[\w.-]*)?", "a model's name")


def _hf(node: Node) -> Workload:
    name = _model_name(node)
    return Workload(
        f"hf:{name}",
        "hf",
        params={"batch": (1,)},
        options={"grad": ("off",)},
        requirements=("transformers",),
        hub_model=name,
    )


def _timm(node: Node) -> Workload:
    name = _model_name(node)
    return Workload(
        f"timm:{name}",
        "timm_model",
        params={"batch": (1,)},
        options={"grad": ("off",)},
        requirements=("timm",),
        libraries=("torchvision",),
        hub_model=name if "/" in name else f"timm/{name}",
    )


def _torchbench(node: Node) -> Workload:
    name = node.matching(r"\w+", "a TorchBench model's name")
    return Workload(
        f"torchbench:{name}",
        "torchbench",
        arguments={"model": name},
        params={"test": ("eval",)},
        libraries=("torchvision",),
        torchbench=Tree(ref=TORCHBENCH_COMMIT),
    )


_PREFIXES: dict[str, Callable[[Node], Workload]] = {
    "hf": _hf,
    "timm": _timm,
    "torchbench": _torchbench,
    "script": _script,
    "command": _command,
    "loop": _loop,
    "pytest": _pytest,
    "tests": _tests,
    "serve": _serve,
}
_OPTIONAL_PARAMS = {"hf": ("length",), "torchbench": ("batch",)}


def _adjusted(workload: Workload, fields: Fields) -> Workload:
    for key, values in fields.get("params", ()):
        if key.text() in OPTIONS:
            raise key.error(f'"{key.text()}" is not a param', 'write it beside "params"')
        if not _takes(workload, key.text()):
            cause = unknown("param", key.text(), _known_params(workload) or ())
            raise key.error(f"{workload.name}: {cause}")
        workload = _with_values(workload, key.text(), values)
    for key_name in ("requests", "ready", "concurrency"):
        if key_name in fields and not workload.kind.is_server:
            raise fields.nodes[key_name].error(f'"{key_name}" goes with "serve"')
    for option in (*OPTIONS, "concurrency"):
        if option in fields:
            workload = _with_values(workload, option, fields.nodes[option].some_items())
    if (tree := read_tree(fields)) != Tree():
        if workload.torchbench is None:
            culprit = fields.nodes["repo" if tree.repo else "ref"]
            raise culprit.error("this key goes with torchbench:NAME")
        workload = replace(workload, torchbench=replace(tree, ref=tree.ref or TORCHBENCH_COMMIT))
    listed = fields.get("requirements", ())
    files = [item for item in listed if names_a_file(item.text(), item.path(must_exist=False))]
    lines = [_requirement(item) for item in listed if item not in files]
    return replace(
        workload,
        arguments={**workload.arguments, **_own_keys(workload, fields)},
        requirements=(*workload.requirements, *lines),
        requirement_files=tuple(Path(os.path.normpath(item.path())) for item in files),
        files=(*workload.files, *(_beside(workload, item) for item in fields.get("files", ()))),
        time_limit=fields.get("time_limit"),
        steps=fields.get("steps"),
        requests=read_requests(fields["requests"]) if "requests" in fields else (),
        network=fields.get("network", "none"),
    )


def _own_keys(workload: Workload, fields: Fields) -> dict[str, str]:
    """Read and check the keys that only one kind of workload takes."""
    values = {key: fields[key] for key in ("step", "figure", "better", "ready") if key in fields}
    if "step" in values and not workload.kind.is_script:
        raise fields.nodes["step"].error('"step" goes with "loop"')
    if "steps" in fields and not workload.takes_steps:
        raise fields.nodes["steps"].error('"steps" goes with "loop", "file" or "pytest"')
    if "figure" in values and not workload.kind.is_whole_process:
        raise fields.nodes["figure"].error('"figure" goes with "script" or "command"')
    if "better" in values and "figure" not in values:
        raise fields.nodes["better"].error('"better" goes with "figure"')
    return values


def _requirement(node: Node) -> str:
    expected = "a requirement such as numpy>=2 (options and URLs with passwords are not taken)"
    if has_password(node.text()):
        raise node.error(f'"{node.text()}" is not {expected}')
    remember(secrets_in(node.text()))
    return node.matching(r"[A-Za-z0-9][^\n]*", expected)


def _beside(workload: Workload, node: Node) -> Path:
    path = Path(os.path.normpath(node.path()))
    if workload.folder is None:
        raise node.error(
            f'"files" go with your own file or command, and {workload.name} is neither'
        )
    if not path.is_relative_to(os.path.normpath(workload.folder)):
        raise node.error(
            f'"{node.text()}" is outside the workload\'s folder', "move it there or link to it"
        )
    return path


def _with_values(workload: Workload, key: str, nodes: Sequence[Node]) -> Workload:
    if key in OPTIONS:
        values = tuple(dict.fromkeys(map(OPTION_KEYS[key].read, nodes)))
        return replace(workload, options={**workload.options, key: values})
    values = tuple(dict.fromkeys(_param(workload, key, node) for node in nodes))
    larger = {name: value for name, value in workload.cuda_params.items() if name != key}
    return replace(workload, params={**workload.params, key: values}, cuda_params=larger)


def _param(workload: Workload, key: str, node: Node) -> Value:
    if workload.module is None:
        value = node.value()
        if isinstance(value, str) and shown_param(key, value) != value:
            remember([value, *secrets_in(value)])
        return value
    if key in CHOICES:
        return node.choice(key, CHOICES[key])
    if key == "pinned":
        return node.flag()
    least = "0" if key == "workers" else "1"
    return int(node.matching(rf"{least}|[1-9]\d*", f"a whole number of at least {least}"))


def _takes(workload: Workload, param: str) -> bool:
    known = _known_params(workload)
    return known is None or param in known


def _known_params(workload: Workload) -> list[str] | None:
    if workload.module is None and workload.file:
        return _setup_params(workload.file, argument("", str(workload.file)))
    return [*workload.params, *_OPTIONAL_PARAMS.get(workload.module or "", ())]


def _setup_params(path: Path, node: Node) -> list[str] | None:
    """Return the params of a file's `setup` function, without running the file.

    Return None if it takes any param, or if its params cannot be read.
    """
    try:
        source = path.read_bytes()
        tree = ast.parse(source)
    except OSError as error:
        raise node.error(f"cannot read {path.name}: {error.strerror}") from None
    except (SyntaxError, ValueError):
        # The build's Python may be newer than ours, and it will report a real syntax error.
        return None
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "setup":
            names = [arg.arg for arg in (*statement.args.args[1:], *statement.args.kwonlyargs)]
            params = [name for name in names if name not in ("prepare", "checking")]
            return None if statement.args.kwarg or statement.decorator_list else params
    if not re.search(rb"\bsetup\b", source):
        raise node.error(
            f"{path.name} has no setup(device) function",
            f"time it as it is, by its own steps, with loop:{node.text() or path.name}, "
            f"or time the whole script with script:{node.text() or path.name}",
        )
    return None
