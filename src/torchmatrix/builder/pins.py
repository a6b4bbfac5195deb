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
    versions: Mapping[str, str]  # by package; empty where it is not known
    needs: Mapping[str, str] = field(default_factory=dict)  # its torch's, as specifiers

    @classmethod
    def expected(cls, resolved: Resolved, platform: Platform) -> "Base | None":
        """Predict the base before it is installed, or return None if only installing can tell."""
        if not (resolved.torch and re.fullmatch(r"3\.\d+", resolved.python or "")):
            return None
        versions = {name: resolved.libraries.get(name, "") for name in resolved.build.libraries}
        versions["torch"] = resolved.torch
        return cls(Target(resolved.python or "", platform), _as_released(versions))

    @classmethod
    def found(cls, found: Fingerprint, platform: Platform) -> "Base":
        target = Target(re.findall(r"[\d.]+", found.python)[0], platform)
        packages = {str(canonicalize_name(n)): v for n, v in found.packages.items() if ":" not in n}
        versions = _as_released({"torch": found.torch, **packages})
        needs: dict[str, str] = {}
        for need in map(Requirement, found.requires):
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
    found = {}
    for name, text in versions.items():
        try:
            found[name] = (
                Version(text).base_version if name in TORCH_AND_LIBRARIES else str(Version(text))
            )
        except InvalidVersion:
            found[name] = ""
    return found


def pins_for(wanted: Dependencies, build: Build, base: Base, lookup: Lookup) -> list[Dependency]:
    """Return the exact packages that go on top of a build, without downloading any.

    Raise BuildError if there is a conflict.
    """
    listed = [each for each in wanted.on(base.target) if _torch_runs_with(each, base)]
    for each in (p for p in listed if comes_with_torch(p.name)):  # as a workload itself lists them
        if (version := base.versions.get(each.name)) and not fits(version, each.specifier):
            raise BuildError(f"{each.origin} needs {each.text}, and this build has {version}")
    locked = [located(each, wanted.indexes, lookup) for each in listed if each.role == "pin"]
    before = _with_asked(locked, [p for p in listed if p.role != "pin"], wanted, base, lookup)
    pins = before
    for texts in (build.earlier_packages, build.packages):
        asked = (dependency(text, '"packages"', Path.cwd()) for text in texts)
        moved = [x for x in asked if base.target.takes(x.marker) and not comes_with_torch(x.name)]
        pins = _with_moved(pins, moved, listed, wanted, base, lookup) if moved else pins
    if not pins:
        return []
    needs = needs_of(pins, base.target, lookup)
    overridden = {p.name for p in (*listed, *wanted.with_torch) if p.role == "override"}
    own = {each.name: each for each in wanted.with_torch_on(base.target) if each.role == "pin"}
    # A lock's tool has had its reasons for whatever the lock itself leaves unmet.
    as_locked = {p.name: p.version.partition("+")[0] for p in (*before, *own.values())}
    now = {**base.versions, **{pin.name: pin.version for pin in pins}}
    conflicts = [
        need
        for need in needs
        if (need.name in TORCH_AND_LIBRARIES or need.name in as_locked)
        and need.name not in overridden
        if need.name in now and not need.is_met_by(now)
        if need.name not in as_locked or need.is_met_by(as_locked)
        if need.name in TORCH_AND_LIBRARIES or not comes_with_torch(need.name)
    ]
    if conflicts:
        raise _conflict(conflicts, now)
    # Another package may need triton, say, which a CPU build lacks.
    lacking = {need.name for need in needs} & own.keys() - now.keys() - set(TORCH_AND_LIBRARIES)
    return pins + [located(own[name], wanted.indexes, lookup) for name in sorted(lacking)]


def _conflict(conflicts: Sequence[Need], versions: Mapping[str, str]) -> BuildError:
    named = (f"{need}, not {versions[need.name]}" for need in conflicts[:_MOST_NAMED])
    movers = " and ".join(dict.fromkeys(need.of.name for need in conflicts[:_MOST_NAMED]))
    return BuildError("; ".join(named), f"{movers} would have to move too")


def _torch_runs_with(package: Dependency, base: Base) -> bool:
    """A lock pins sympy, say, for the torch that it was made for."""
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
    there = replace(base, versions={**base.versions, **held})
    limits = [each for each in others if each.role == "constraint" and each.name in there.versions]
    asked = [each for each in others if each.is_wanted]
    if not asked or all(map(there.has, [*asked, *limits])):
        return locked
    packages = [_as_limit(each, base, lookup) if not each.is_wanted else each for each in others]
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
    earlier, names = {pin.name: pin for pin in pins}, {each.name for each in moved}
    packages = [each for each in listed if each.role == "override" and each.name not in names]
    for each in moved:
        was = Dependency("") if each.is_direct else earlier.get(each.name, Dependency(""))
        if was.path or was.tree or _is_unplaced(was, wanted, lookup) or each.name in wanted.own:
            raise BuildError(
                f"{each.name} is a package of your own, and PyPI may have a stranger's",
                f'name the new one as "{each.name} @ URL"',
            )
        packages.append(replace(each, index=None if was.index == PUBLIC else was.index))
    others = [pin for pin in pins if pin.name not in names]
    private = {pin.name: pin.version for pin in others if pin.index != PUBLIC}
    preferred = {**base.versions, **{pin.name: pin.version for pin in others}}
    preferred = {name: version for name, version in preferred.items() if name not in names}
    base = replace(base, needs={k: v for k, v in base.needs.items() if k not in names})
    fresh_for = math.inf if all(each.version for each in moved) else FRESH_SECONDS
    # What the user has not pinned follows, within the range that the user gives.
    pinned = {each.name for each in listed if each.version or each.is_direct} | private.keys()
    while True:
        now = dict(earlier)
        for pin in _solved(packages, private, preferred, wanted, base, lookup, fresh_for):
            if pin.name not in earlier or pin.is_direct or earlier[pin.name].version != pin.version:
                now[pin.name] = pin
        free = [pin for pin in others if pin.name not in {*pinned, *(x.name for x in packages)}]
        if not (broken := _broken_by(now, earlier, free, base, lookup)):
            return list(now.values())
        packages += [Dependency(name) for name in broken]
        packages += [each for each in listed if each.name in broken]


def _broken_by(
    now: Mapping[str, Dependency],
    earlier: Mapping[str, Dependency],
    pins: Sequence[Dependency],
    base: Base,
    lookup: Lookup,
) -> list[str]:
    """Return those of the pins that have stayed, although they need what has moved."""
    before, after = ({name: pin.version for name, pin in x.items()} for x in (earlier, now))
    needs = needs_of([pin for pin in pins if now[pin.name] == pin], base.target, lookup)
    return sorted({x.of.name for x in needs if x.is_met_by(before) and not x.is_met_by(after)})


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
    of_torch = {name: v for name, v in base.versions.items() if comes_with_torch(name)}
    there = {**dict.fromkeys(filter(None, wanted.own), ""), **of_torch, **held}
    strict = {
        name: v for name, v in there.items() if v and (name in held or name in TORCH_AND_LIBRARIES)
    }
    forced = {name: v or "0" for name, v in there.items() if name not in strict}
    packages = [each for each in packages if each.name not in there or not each.is_direct]
    needs = [Dependency(name, text, role="constraint") for name, text in base.needs.items()]
    problem = Problem(
        (*packages, *(need for need in needs if need.specifier and need.name not in there)),
        base.target,
        wanted.indexes,
        wanted.prereleases,
        strict,
        forced,
        {name: version for name, version in preferred.items() if version and name not in there},
    )
    try:
        pins = solve(problem, lookup, fresh_for=fresh_for)
    except UnresolvableError as error:
        # If torch is the obstacle, the metadata of what is found without it names the package.
        free = replace(
            problem,
            held={name: v for name, v in strict.items() if name not in TORCH_AND_LIBRARIES},
            forced=forced | {name: v for name, v in strict.items() if name in TORCH_AND_LIBRARIES},
        )
        try:
            pins = solve(free, lookup, fresh_for=fresh_for)
        except UnresolvableError:
            cause = f"cannot install {culprits(packages, error.cause, wanted)}: {error.cause}"
            raise BuildError(cause, error.fix) from None
    return [located(pin, wanted.indexes, lookup) for pin in pins]


def culprits(packages: Sequence[Dependency], printed: str, wanted: Dependencies) -> str:
    """Name the user's own files and lines that ask for the packages that an error mentions."""
    found = [
        f"{each.origin} ({each.name})" if each.origin else each.name
        for each in packages
        if each.name and each.is_wanted
        if re.search(rf"(?<![\w.-]){name_pattern(each.name)} ?[=<>~!@\[]", printed, re.I)
    ]
    files = " and ".join(map(shown, wanted.files)) or "the requirements"
    return ", ".join(list(dict.fromkeys(found))[:_MOST_NAMED]) or files
