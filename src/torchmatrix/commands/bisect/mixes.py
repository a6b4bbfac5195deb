"""Environments between the two sides of an upgrade, in which only some of the changes are made."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from torchmatrix.builder.needs import Need, needs_of
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.model.build import Build
from torchmatrix.model.dependencies import (
    Dependencies,
    Dependency,
    comes_with_torch,
    companions_among,
)
from torchmatrix.model.names import digest, first_few
from torchmatrix.runner.sides import content_of
from torchmatrix.sources.upstream.lookup import Lookup

TORCH = "torch"  # This change includes torch's companion packages and its Python.
CODE = "the code"
Mix = frozenset[str]  # the changes that are made
_MOST_NAMED = 3


class Mixes:
    def __init__(self, old: ReadyBuild, new: ReadyBuild, lookup: Lookup) -> None:
        self.old, self.new, self._lookup = old, new, lookup
        self._pins = [{pin.name: pin for pin in side.pins} for side in (old, new)]

    @cached_property
    def changes(self) -> Mix:
        def content(pin: Dependency | None) -> object:
            return pin and (content_of(pin) if pin.is_direct else pin.version)

        old, new = self._pins
        changed = {
            name for name in {*old, *new} if content(old.get(name)) != content(new.get(name))
        }
        changed = {_change_of(name) for name in changed}
        if self.old.recipe != self.new.recipe:
            changed.add(TORCH)
        return frozenset(changed | ({CODE} if self.old.build.code else set()))

    def pin(self, name: str, mix: Collection[str]) -> Dependency | None:
        return self._pins[_change_of(name) in mix].get(name)

    def versions(self, mix: Collection[str]) -> dict[str, str]:
        base = (self.new if TORCH in mix else self.old).base
        return {**base.versions, **{pin.name: pin.version for pin in self._pins_of(mix)}}

    def described(self, change: str) -> str:
        if change == CODE:
            return change
        before, after = (self.versions(mix).get(change) for mix in ((), self.changes))
        if before and after and before != after:
            return f"{change} {before} → {after}"
        return f"the {'new' if after else 'removed'} {change}"

    def closed(self, changes: Iterable[str]) -> Mix:
        """Return the changes, plus all that must move with them for every requirement to hold."""
        mix = set(changes)
        if CODE in mix:  # The new code may import the packages that were added.
            mix |= {name for name in self.changes if name not in self._pins[0]} - {TORCH}
        while more := set(self._must_move(mix)) - mix:
            mix |= more
        return frozenset(mix)

    def _must_move(self, mix: Collection[str]) -> Iterable[str]:
        versions, pins = self.versions(mix), self._pins_of(mix)
        old, new = self.versions(()), self.versions(self.changes)
        for need in (need for need in self._needs if need.of in pins):
            needy, needed = need.of.name, _change_of(need.name)
            is_moved = needy in mix or needy not in self.changes
            # A requirement that its own side leaves unmet, through an override, does not force
            # anything to move.
            is_binding = need.is_met_by(new if is_moved else old)
            if needed in self.changes and not need.is_met_by(versions) and is_binding:
                yield needed if is_moved else needy

    def units(self, suspects: Sequence[str]) -> list[Mix]:
        """Group the changes that can only be made together.

        Each group comes after those it needs.
        """
        closures = {change: self.closed([change]) for change in self.changes}
        by_name = sorted(self.changes, key=lambda change: (change == CODE, change))
        groups: list[Mix] = []
        for change in (*suspects, *by_name):
            for member in sorted(closures[change], key=lambda name: (len(closures[name]), name)):
                groups.append(
                    frozenset(peer for peer in closures[member] if member in closures[peer])
                )
        return list(dict.fromkeys(groups))

    def lead(self, unit: Mix) -> str:
        """Return the change that brings in the others of its group."""
        needed = {_change_of(need.name) for need in self._needs if need.of.name in unit}
        return TORCH if TORCH in unit else min(unit, key=lambda name: (name in needed, name))

    def build(self, mix: Mix) -> tuple[Build, Dependencies]:
        side = self.new if TORCH in mix else self.old
        names = sorted(mix)
        build = replace(
            side.build,
            name=f"mix-{digest(names)[:4]} ({first_few(names, _MOST_NAMED)})",
            python=side.build.python or side.base.target.series,
            # The pins already include the packages that `--to` moved.
            packages=companions_among(side.build.packages),
            earlier_packages=(),
            code=None if CODE in mix else self.old.build.code,
        )
        limits = [package for package in side.wanted.packages if package.role == "override"]
        return build, replace(side.wanted, packages=(*self._pins_of(mix), *limits))

    def _pins_of(self, mix: Collection[str]) -> list[Dependency]:
        names = sorted({*self._pins[0], *self._pins[1]})
        return [pin for name in names if (pin := self.pin(name, mix))]

    @cached_property
    def _needs(self) -> list[Need]:
        sides = self.old, self.new
        return [
            need for side in sides for need in needs_of(side.pins, side.base.target, self._lookup)
        ]


def _change_of(package: str) -> str:
    return TORCH if comes_with_torch(package) else package
