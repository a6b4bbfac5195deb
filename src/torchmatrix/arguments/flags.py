"""How a request's field appears on the command line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

_UNSET = object()


@dataclass(frozen=True)
class Flag:
    """A Flag says how a field appears on the command line, and goes in its `Annotated` type.

    A bool field is a switch, and the flag of a tuple field may be repeated.
    """

    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str  # It raises ValueError with the cause.
    name: str | None = None  # This is set if the flag is not named after the field.
    positional: bool = False
    when_bare: object = _UNSET  # the value of a flag that may be given without one
    remembered: bool = False  # whether a stored result keeps it, for --resume

    def spelling(self, field: str) -> str:
        return self.name or f"--{field.replace('_', '-')}"

    @property
    def may_be_bare(self) -> bool:
        return self.when_bare is not _UNSET


def flags_of(request_type: type) -> dict[str, tuple[Any, Flag]]:
    """Return each field's type and flag, the class's own fields before the inherited ones."""
    hints = get_type_hints(request_type, include_extras=True)
    names = [
        name for base in request_type.__mro__ for name in vars(base).get("__annotations__", ())
    ]
    annotated = {name: get_args(hints[name]) for name in names}
    return {
        name: (parts[0], parts[1])
        for name, parts in annotated.items()
        if parts and isinstance(parts[-1], Flag)
    }
