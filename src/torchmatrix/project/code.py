"""What a workload's code imports and names, read without running it."""

import ast
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.model.case import Workload
from torchmatrix.project.files import Size, files_in, is_generated, size_of
from torchmatrix.project.manifests import declared
from torchmatrix.project.notebooks import is_notebook, script_of

# A larger file or folder is copied to the workers only if the workload lists it.
_NAMED = Size(bytes=2 << 30, files=20_000)
_CODE = (".py", ".ipynb", ".yaml", ".yml", ".toml", ".json")
_COMPILING = re.compile(rb"(?<!\bre\.)compile|dynamo|inductor|cpp_extension")
_DISTRIBUTED = re.compile(rb"distributed|ddp|fsdp", re.I)
_GIT = re.compile(rb"""["'`(]git\b|\b(import|from) (git|pygit2|setuptools_scm)\b""")
_FIXED_TIME = ("blocked_autorange", "adaptive_autorange", "autorange", "do_bench")
_CLOCKS = ("time", "perf_counter", "monotonic", "time_ns", "perf_counter_ns", "default_timer")


@dataclass
class CodeReach:
    # These are the workload's file, the modules that it imports, and the paths that they name.
    paths: set[Path] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # Those files import these top-level modules.


def import_folders(project: Path) -> list[Path]:
    named = declared(project / "pyproject.toml").code_folders
    folders = [Path(os.path.normpath(project / name)) for name in (*named, "src", ".")]
    return [
        folder
        for folder in dict.fromkeys(folders)
        if folder.is_dir() and folder.is_relative_to(project)
    ]


def reach_of(workload: Workload) -> CodeReach:
    reach = CodeReach()
    shell_scripts = [path for path in workload.files if path.suffix in (".sh", ".bash")]
    if not (first := workload.file or next(iter(shell_scripts), None)) or workload.root is None:
        return reach
    file = Path(os.path.normpath(first))
    folders = [
        file if file.is_dir() else file.parent,
        *(import_folders(workload.root) if workload.project else ()),
    ]
    # A folder of tests may be the project itself, with a virtual environment in it.
    waiting = (
        [member for member in files_in(file) if member.suffix == ".py"] if file.is_dir() else [file]
    )
    if workload.kind.is_script:
        words = shlex.split(_command_line(workload))
        values = [word.rpartition("=")[2] for word in words]
        waiting += _existing(values, [workload.start or file.parent])
    for script in shell_scripts:
        names = re.findall(r"[\w./-]+\.py\b", script.read_text(errors="replace"))
        waiting += _existing(names, [workload.start or script.parent, script.parent])
    seen = set()
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path in seen or not path.is_relative_to(workload.root):
            continue
        seen.add(path)
        if not (_exists(path) and size_of(path, _NAMED).fits(_NAMED)):
            continue
        reach.paths.add(path)
        if path.is_dir():
            waiting += path.rglob("*.py")
        elif path.suffix == ".py" or (is_notebook(path) and path == file):
            waiting += _mentioned(path, folders, reach.modules)
    return reach


def speaks_of_compiling(workload: Workload) -> bool:
    return _speaks_of(_COMPILING, workload)


def speaks_of_git(workload: Workload) -> bool:
    return _speaks_of(_GIT, workload)


def speaks_of_ranks(workload: Workload) -> bool:
    return "launcher" in workload.arguments or _speaks_of(_DISTRIBUTED, workload)


def _command_line(workload: Workload) -> str:
    return " ".join(workload.arguments.get(part, "") for part in ("launcher", "command"))


def _speaks_of(pattern: re.Pattern[bytes], workload: Workload) -> bool:
    """Return whether the pattern occurs in the workload's code, settings or flags.

    Settings and flags count too, since a library may do the thing on the workload's behalf.
    """
    files = [path for path in reach_of(workload).paths if path.suffix in _CODE and path.is_file()]
    texts = (path.read_bytes() for path in files)
    return any(map(pattern.search, (_command_line(workload).encode(), *texts)))


def fixed_time_timer(file: Path) -> str | None:
    """Name what a script uses to repeat its work for a fixed time, or return None."""
    for node in ast.walk(_parsed(file) or ast.Pass()):
        if (name := _called(node)) in _FIXED_TIME:
            return name
        if isinstance(node, ast.While) and any(
            _called(part) in _CLOCKS for part in ast.walk(node.test)
        ):
            return f"the loop on line {node.lineno}"
        if isinstance(node, ast.Import) and any(alias.name == "pyperf" for alias in node.names):
            return "pyperf"
    return None


def _called(node: ast.AST) -> str | None:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _parsed(file: Path) -> ast.AST | None:
    try:
        return ast.parse(script_of(file) if is_notebook(file) else file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # The build's Python may be newer than ours.
        return None


def _texts(tree: ast.AST | None) -> Iterator[str]:
    for node in ast.walk(tree or ast.Pass()):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def _mentioned(file: Path, folders: Sequence[Path], modules: set[str]) -> list[Path]:
    """Return the paths that a file imports or names, and add its imports to `modules`."""
    tree = _parsed(file)
    if tree is None:
        return list(folders[0].glob("*.py"))
    imported, packages = set(), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add((node.module or "").partition(".")[0])
            names = (
                [node.module.partition(".")[0]]
                if node.module
                else [alias.name for alias in node.names]
            )
            if 0 < node.level <= len(file.parents):
                packages += _existing(names, [file.parents[node.level - 1]])
    modules |= imported
    return [*packages, *_existing([*imported, *_texts(tree)], folders)]


def _existing(names: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    inside = [name for name in set(names) if 0 < len(name) < 200 and name.isprintable()]
    inside = [name for name in inside if name.strip("./") and name[0] != "/" and ".." not in name]
    paths = [
        folder / candidate
        for folder in folders
        for name in inside
        for candidate in (name, f"{name}.py")
    ]
    return [path for path in paths if _exists(path) and not is_generated(path)]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, UnicodeError):  # The text cannot be a file's name on this host.
        return False
