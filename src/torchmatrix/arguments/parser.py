"""Parses a command's words into its request.

With argparse: typer and cyclopts slow every start, and neither takes a flag like `--resume [DIR]`.
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from itertools import pairwise
from typing import Any, NoReturn, TypeVar, get_origin

from torchmatrix.arguments.flags import Flag, flags_of
from torchmatrix.arguments.shared import WorkloadRequest
from torchmatrix.arguments.typed import split_command
from torchmatrix.model.errors import InputError

R = TypeVar("R")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see `{self.prog} --help`")


def parse_request(
    request_type: type[R], words: Sequence[str], prog: str, description: str, example: str = ""
) -> R:
    epilog = f"Example: {prog} {example}"
    takes_command = issubclass(request_type, WorkloadRequest)
    if takes_command:
        epilog = f"Your own command can follow `--`, as you would type it. {epilog}"
    parser = _Parser(prog=prog, description=description, epilog=epilog, allow_abbrev=False)
    defaults = {field.name: field.default for field in fields(request_type)}  # type: ignore[arg-type]
    flags = flags_of(request_type)
    for name, (kind, flag) in flags.items():
        _add(parser, name, kind, flag, is_required=defaults[name] is MISSING)
    words, command = split_command(words, flags) if takes_command else (words, [])
    namespace, extra = parser.parse_known_args(_with_bare_values(words, flags))

    arguments = vars(namespace)
    # argparse cannot take selectors on both sides of a flag, and leaves the later ones over.
    end_of_flags = extra.index("--") if "--" in extra else len(extra)
    names = extra[:end_of_flags] + extra[end_of_flags + 1 :]
    if names:
        if "selectors" not in flags or any(word.startswith("-") for word in extra[:end_of_flags]):
            parser.error(f"unknown argument {' '.join(names)}")
        arguments["selectors"] = [*arguments["selectors"], *names]
    values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in arguments.items()
    }
    request: Any = request_type(**values)
    parsed: R = request.with_command(command) if command else request
    return parsed


def _with_bare_values(words: Sequence[str], flags: Mapping[str, tuple[Any, Flag]]) -> list[str]:
    """Keep argparse from taking the build in `--network cpu-conda` for the flag's value."""
    optional = {
        flag.spelling(name): flag
        for name, (_, flag) in flags.items()
        if isinstance(flag.when_bare, str)
    }
    spelled = list(words)
    for index, (word, following) in enumerate(pairwise(words)):
        if flag := optional.get(word):
            try:
                flag.parse(following)
            except ValueError:
                spelled[index] = f"{word}={flag.when_bare}"
    return spelled


def _add(
    parser: argparse.ArgumentParser, name: str, kind: Any, flag: Flag, *, is_required: bool
) -> None:
    is_repeated = get_origin(kind) is tuple
    help_text = flag.help.replace("%", "%%")
    options: dict[str, Any] = {"metavar": flag.metavar, "type": _reporting(flag.parse)}
    if flag.positional:
        if is_repeated:
            options["nargs"] = "+" if is_required else "*"
        elif not is_required:
            options["nargs"] = "?"
        parser.add_argument(name, help=help_text, **options)
        return
    if kind is bool:
        options = {"action": "store_true"}
    elif is_repeated:
        options["action"] = "append"
        help_text += "; may be repeated"
    elif flag.may_be_bare:
        options |= {"nargs": "?", "const": flag.when_bare}
    # A flag that is not given is left out, so that the request's own default holds.
    parser.add_argument(
        flag.spelling(name),
        dest=name,
        help=help_text,
        required=is_required,
        default=argparse.SUPPRESS,
        **options,
    )


def _reporting(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parser so that its ValueError's message is shown, which argparse would drop."""

    def parse_value(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_value
