"""A change to how a build runs that needs no new install of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from torchmatrix.model.build import Build
from torchmatrix.model.options import Value


@dataclass(frozen=True)
class Variation:
    env: Mapping[str, str | None] = field(default_factory=dict)  # None unsets a variable.
    options: Mapping[str, Value | None] = field(default_factory=dict)  # None removes an option.
    allocator: str | None = None
    openmp: str | None = None

    def __or__(self, other: "Variation") -> "Variation":
        return Variation(
            {**self.env, **other.env},
            {**self.options, **other.options},
            other.allocator or self.allocator,
            other.openmp or self.openmp,
        )

    def applied(self, build: Build, name: str) -> Build:
        options = {**build.options, **self.options}
        return replace(
            build,
            name=name,
            env={**build.env, **self.env},
            options={key: value for key, value in options.items() if value is not None},
            allocator=self.allocator or build.allocator,
            openmp=self.openmp or build.openmp,
        )


def combined(variations: Iterable[Variation]) -> Variation:
    return reduce(or_, variations, Variation())
