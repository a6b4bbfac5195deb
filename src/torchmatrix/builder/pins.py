"""The exact packages that go on top of a build, and any conflict between them and it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchmatrix.builder.needs import Need, needs_of
from torchmatrix.builder.resolver import Problem, UnresolvableError, solve
from torchmatrix.model.build import Build, Platform, Resolved
from torchmatrix.model.dependencies import Dependencies, Dependency, Target, comes_with_torch, fits
from torchmatrix.model.errors import BuildError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import TORCH_AND_LIBRARIES
from torchmatrix.project.lines import dependency, name_pattern, shown
from torchmatrix.sources.upstream.lookup import FRESH_SECONDS, Lookup
from torchmatrix.sources.upstream.package_files import (
    PUBLIC,
    located,
    releases_on,
    search_order,
    wheel_of,
)

_MOST_NAMED = 3


@dataclass(frozen=True)
class Base:
    """A base is a build without the packages that go on top of it."""

    target: Target
    versions: Mapping[str, str]  # Each package has its version here, or "" if that is not known.
    # These are the specifiers that the base's torch requires, by package name.
    needs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def expected(cls, resolved: Resolved, platform: Platform) -> "Base | None":
        """Predict the base before it is installed, or return None if only installing can tell."""
        if not (resolved.torch and re.fullmatch(r"3\.\d+", resolved.python or "")):
            return None
        versions = {name: resolved.libraries.get(name, "") for name in resolved.build.libraries}
        versions["torch"] = resolved.torch
        return cls(Target(resolved.python or "", platform), _as_released(versions))

    @classmethod
    def found(cls, fingerprint: Fingerprint, platform: Platform) -> "Base":
        target = Target(re.findall(r"[\d.]+", fingerprint.python)[0], platform)
        packages = {
            str(canonicalize_name(package)): version
            for package, version in fingerprint.packages.items()
            if ":" not in package
        }
        versions = _as_released({"torch": fingerprint.torch, **packages})
        needs: dict[str, str] = {}
        for need in map(Requirement, fingerprint.requires):
            name, specifier = canonicalize_name(need.name), str(need.specifier)
            # conda's torch may run with another version than its metadata asks for.
            if target.takes(str(need.marker or "")) and fits(versions.get(name), specifier):
                needs[name] = specifier
        return cls(target, versions, needs)

    def has(self, package: Dependency) -> bool:
        is_public = package.index == PUBLIC or not (package.index or package.files)
        is_plain = is_public and not (package.is_direct or package.extras)
        return is_plain and fits(self.versions.get(package.name), package.specifier)


def _as_released(versions: Mapping[str, str]) -> dict[str, str]:
    """A torch that was compiled here, such as 2.6.0a0+git1234, counts as that release."""
    released = {}
    for name, text in versions.items():
        try:
            released[name] = (
                Version(text).base_version if name in TORCH_AND_LIBRARIES else str(Version(text))
            )
        except InvalidVersion:
            released[name] = ""
    return released


def pins_for(wanted: Dependencies, build: Build, base: Base, lookup: Lookup) -> list[Dependency]:
    """Return the exact packages that go on top of a build, without downloading any.

    Raise BuildError if there is a conflict.
    """
    listed = [package for package in wanted.on(base.target) if _torch_runs_with(package, base)]
    # A workload may itself list torch or a companion of it, and the build must then match.
    for entry in (package for package in listed if comes_with_torch(package.name)):
        if (version := base.versions.get(entry.name)) and not fits(version, entry.specifier):
            raise BuildError(f"{entry.origin} needs {entry.text}, and this build has {version}")
    locked = [
        located(package, wanted.indexes, lookup) for package in listed if package.role == "pin"
    ]
    before = _with_asked(
        locked, [package for package in listed if package.role != "pin"], wanted, base, lookup
    )
    pins = before
    for texts in (build.earlier_packages, build.packages):
        asked = (dependency(text, '"packages"', Path.cwd()) for text in texts)
        moved = [
            package
            for package in asked
            if base.target.takes(package.marker) and not comes_with_torch(package.name)
        ]
        pins = _with_moved(pins, moved, listed, wanted, base, lookup) if moved else pins
    if not pins:
        return []
    needs = needs_of(pins, base.target, lookup)
    overridden = {
        package.name for package in (*listed, *wanted.with_torch) if package.role == "override"
    }
    torch_pins = {
        package.name: package
        for package in wanted.with_torch_on(base.target)
        if package.role == "pin"
    }
    # A requirement that the lock itself leaves unmet is no conflict: its tool accepted that.
    as_locked = {
        package.name: package.version.partition("+")[0]
        for package in (*before, *torch_pins.values())
    }
    versions = {**base.versions, **{pin.name: pin.version for pin in pins}}
    conflicts = [
        need
        for need in needs
        if (need.name in TORCH_AND_LIBRARIES or need.name in as_locked)
        and need.name not in overridden
        if need.name in versions and not need.is_met_by(versions)
        if need.name not in as_locked or need.is_met_by(as_locked)
        if need.name in TORCH_AND_LIBRARIES or not comes_with_torch(need.name)
    ]
    if conflicts:
        raise _conflict(conflicts, versions)
    # Another package may need triton, say, which a CPU build lacks.
    lacking = {need.name for need in needs} & torch_pins.keys() - versions.keys() - set(
        TORCH_AND_LIBRARIES
    )
    return pins + [located(torch_pins[name], wanted.indexes, lookup) for name in sorted(lacking)]


def _conflict(conflicts: Sequence[Need], versions: Mapping[str, str]) -> BuildError:
    named = (f"{need}, not {versions[need.name]}" for need in conflicts[:_MOST_NAMED])
    movers = " and ".join(dict.fromkeys(need.of.name for need in conflicts[:_MOST_NAMED]))
    return BuildError("; ".join(named), f"{movers} would have to move too")


def _torch_runs_with(package: Dependency, base: Base) -> bool:
    """Return whether this build's torch accepts the package's pinned version, if it has one.

    A lock pins sympy, say, for the torch that it was made for, which may not be this one.
    """
    return not package.version or fits(package.version, base.needs.get(package.name, ""))


def _with_asked(
    locked: list[Dependency],
    others: list[Dependency],
    wanted: Dependencies,
    base: Base,
    lookup: Lookup,
) -> list[Dependency]:
    """Add pins for the packages that are asked for but not locked.

    The locked pins are not resolved again.
    """
    held = {pin.name: pin.version for pin in locked}
    with_locked = replace(base, versions={**base.versions, **held})
    limits = [
        package
        for package in others
        if package.role == "constraint" and package.name in with_locked.versions
    ]
    asked = [package for package in others if package.is_wanted]
    if not asked or all(map(with_locked.has, [*asked, *limits])):
        return locked
    packages = [
        _as_limit(package, base, lookup) if not package.is_wanted else package for package in others
    ]
    return locked + _solved(packages, held, base.versions, wanted, base, lookup)


def _as_limit(limit: Dependency, base: Base, lookup: Lookup) -> Dependency:
    """Point a constraint on a package from a private index at that index's file.

    A constraint cannot name an index, so it has to name the file.
    """
    if not (limit.index and limit.version):
        return limit
    pin = located(limit, (), lookup)
    if pin.index == PUBLIC:
        return pin
    return replace(pin, url=wheel_of(pin, base.target, lookup) or pin.files[-1])


def _with_moved(
    pins: list[Dependency],
    moved: list[Dependency],
    listed: list[Dependency],
    wanted: Dependencies,
    base: Base,
    lookup: Lookup,
) -> list[Dependency]:
    """Return the pins as they would be after `pip install` of the `moved` packages.

    The other packages change only where the moved ones need them to.
    """
    earlier, names = {pin.name: pin for pin in pins}, {request.name for request in moved}
    packages = [
        override
        for override in listed
        if override.role == "override" and override.name not in names
    ]
    for package in moved:
        earlier_pin = (
            Dependency("") if package.is_direct else earlier.get(package.name, Dependency(""))
        )
        if (
            earlier_pin.path
            or earlier_pin.tree
            or _is_unplaced(earlier_pin, wanted, lookup)
            or package.name in wanted.own
        ):
            raise BuildError(
                f"{package.name} is a package of your own, and PyPI may have a stranger's",
                f'name the new one as "{package.name} @ URL"',
            )
        packages.append(
            replace(package, index=None if earlier_pin.index == PUBLIC else earlier_pin.index)
        )
    others = [pin for pin in pins if pin.name not in names]
    private = {pin.name: pin.version for pin in others if pin.index != PUBLIC}
    preferred = {**base.versions, **{pin.name: pin.version for pin in others}}
    preferred = {name: version for name, version in preferred.items() if name not in names}
    base = replace(
        base, needs={name: specifier for name, specifier in base.needs.items() if name not in names}
    )
    fresh_for = math.inf if all(request.version for request in moved) else FRESH_SECONDS
    # A package that the user has not pinned may move too, within the range that they give.
    pinned = {entry.name for entry in listed if entry.version or entry.is_direct} | private.keys()
    while True:
        current = dict(earlier)
        for pin in _solved(packages, private, preferred, wanted, base, lookup, fresh_for):
            if pin.name not in earlier or pin.is_direct or earlier[pin.name].version != pin.version:
                current[pin.name] = pin
        free = [
            pin
            for pin in others
            if pin.name not in {*pinned, *(included.name for included in packages)}
        ]
        if not (broken := _broken_by(current, earlier, free, base, lookup)):
            return list(current.values())
        packages += [Dependency(name) for name in broken]
        packages += [entry for entry in listed if entry.name in broken]


def _broken_by(
    current: Mapping[str, Dependency],
    earlier: Mapping[str, Dependency],
    pins: Sequence[Dependency],
    base: Base,
    lookup: Lookup,
) -> list[str]:
    """Return those of the pins that have stayed, although they need what has moved."""
    before, after = (
        {name: pin.version for name, pin in pins_by_name.items()}
        for pins_by_name in (earlier, current)
    )
    needs = needs_of([pin for pin in pins if current[pin.name] == pin], base.target, lookup)
    return sorted(
        {need.of.name for need in needs if need.is_met_by(before) and not need.is_met_by(after)}
    )


def _is_unplaced(pin: Dependency, wanted: Dependencies, lookup: Lookup) -> bool:
    """Return whether this is a private package whose other releases are on no known index."""
    if pin.index or not pin.files:
        return False
    searched = search_order(wanted.indexes, lookup.settings.mirrors.pypi)
    return not any(releases_on(index, pin.name, lookup) for index in searched if index != PUBLIC)


def _solved(
    packages: list[Dependency],
    held: Mapping[str, str],
    preferred: Mapping[str, str],
    wanted: Dependencies,
    base: Base,
    lookup: Lookup,
    fresh_for: float = math.inf,
) -> list[Dependency]:
    of_torch = {name: version for name, version in base.versions.items() if comes_with_torch(name)}
    present = {**dict.fromkeys(filter(None, wanted.own), ""), **of_torch, **held}
    strict = {
        name: version
        for name, version in present.items()
        if version and (name in held or name in TORCH_AND_LIBRARIES)
    }
    forced = {name: version or "0" for name, version in present.items() if name not in strict}
    packages = [
        package for package in packages if package.name not in present or not package.is_direct
    ]
    needs = [Dependency(name, text, role="constraint") for name, text in base.needs.items()]
    problem = Problem(
        (*packages, *(need for need in needs if need.specifier and need.name not in present)),
        base.target,
        wanted.indexes,
        wanted.prereleases,
        strict,
        forced,
        {name: version for name, version in preferred.items() if version and name not in present},
    )
    try:
        pins = solve(problem, lookup, fresh_for=fresh_for)
    except UnresolvableError as error:
        # Try again without holding torch. If torch was the obstacle, the metadata of these pins
        # lets `pins_for` name the package that conflicts with it.
        without_torch = replace(
            problem,
            held={
                name: version for name, version in strict.items() if name not in TORCH_AND_LIBRARIES
            },
            forced=forced
            | {name: version for name, version in strict.items() if name in TORCH_AND_LIBRARIES},
        )
        try:
            pins = solve(without_torch, lookup, fresh_for=fresh_for)
        except UnresolvableError:
            cause = f"cannot install {culprits(packages, error.cause, wanted)}: {error.cause}"
            raise BuildError(cause, error.fix) from None
    return [located(pin, wanted.indexes, lookup) for pin in pins]


def culprits(packages: Sequence[Dependency], printed: str, wanted: Dependencies) -> str:
    """Name the user's own files and lines that ask for the packages that an error mentions."""
    mentions = [
        f"{package.origin} ({package.name})" if package.origin else package.name
        for package in packages
        if package.name and package.is_wanted
        if re.search(rf"(?<![\w.-]){name_pattern(package.name)} ?[=<>~!@\[]", printed, re.I)
    ]
    files = " and ".join(map(shown, wanted.files)) or "the requirements"
    return ", ".join(list(dict.fromkeys(mentions))[:_MOST_NAMED]) or files
