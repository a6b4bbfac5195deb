"""`bisect --base`: which of the changed packages, or the code, and which release of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from torchmatrix.analysis.safety import safety
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.bisect.mixes import CODE, TORCH, Mix, Mixes
from torchmatrix.commands.bisect.page import what_happened
from torchmatrix.commands.bisect.points import Point, release_points
from torchmatrix.commands.bisect.search import BisectSearch
from torchmatrix.commands.bisect.smallest import smallest
from torchmatrix.commands.bisect.state import Change, Side
from torchmatrix.model.build import Build
from torchmatrix.model.case import Case
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.errors import InputError
from torchmatrix.model.explanation import OUTSIDE
from torchmatrix.model.run import Run
from torchmatrix.project.code import reach_of
from torchmatrix.report.upgrade import cause_of
from torchmatrix.runner.sides.pair import Sides
from torchmatrix.runner.upgrade import measure_upgrade
from torchmatrix.sources.upstream.package_files import PUBLIC, releases_on
from torchmatrix.store.runs import load_run
from torchmatrix.system import console

_STAGE = "packages"


def find_cause(search: BisectSearch, sides: Sides) -> str | None:
    """Find the cause of the change and return the conclusion, or None if both sides act alike."""
    search.dependencies.update(sides.packages)
    old, new = search.builder.prepare_all([sides.old, sides.new])
    cases = search.runner.cases_for(search.matrix, [old, new])
    change = search.change_between(_STAGE, old, new, cases, search.metric)
    if change is None:
        return None
    [case] = [case for case in cases if case.name == change.case]
    mixes = Mixes(old, new, search.builder.lookup)
    if not mixes.changes:
        return f"{what_happened(change)}, though both sides have the same packages and code."
    return _Hunt(search, sides, mixes, case, change).conclusion()


@dataclass(frozen=True)
class _Hunt:
    search: BisectSearch
    sides: Sides
    mixes: Mixes
    case: Case
    change: Change

    def conclusion(self) -> str:
        mixes = self.mixes
        suspects = self._suspects(load_run(self.search.folder_of(self.sides.new)))
        units, suspected = mixes.units(suspects), mixes.closed(suspects)
        suspect_count = sum(bool(unit & suspected) for unit in units)
        console.say(f"{len(mixes.changes)} changes, of which {len(units)} can be made one by one.")
        cause = smallest(
            units, suspect_count, lambda subset: self._side_of(self._joined(subset))[0]
        )
        leads = [mixes.lead(unit) for unit in cause.changes]
        mix = self._side_of(self._joined(cause.changes))[1]
        if CODE in mix and CODE not in leads:  # The old code does not run with these packages.
            leads.append(CODE)
        causes = (" together with " if cause.is_exact else " or ").join(map(mixes.described, leads))
        parts = [f"{what_happened(self.change)}. The cause is {causes}."]
        if not cause.is_exact:
            parts.append("They could not be tried apart.")
        if along := sorted({name for unit in cause.changes for name in unit} - set(leads)):
            parts.append(f"It can only move along with {', '.join(along)}.")
        last_good = None
        if len(leads) == 1 and (points := self._releases(leads[0], mix)):
            last_good, text = self._first_bad(leads[0], points)
            parts.append(text)
        if cause.is_exact:
            parts.append(self._checked_pin(leads[0], last_good))
        return " ".join(filter(None, parts))

    def _joined(self, units: Sequence[Mix]) -> Mix:
        return self.mixes.closed(name for unit in units for name in unit)

    def _suspects(self, run: Run) -> list[str]:
        """Return the changed packages that the traceback or the profile points at.

        If there are none, return those that the code imports.
        """
        analysis = analyse(run)
        cells = [cell for cell in analysis.cells if cell.case == self.case.name]
        words = re.findall(r"\w+", " ".join(cell.detail or "" for cell in cells).lower())
        by_module = {name.replace("-", "_"): name for name in sorted(self.mixes.changes)}
        # The innermost frame is the last.
        pointed = [by_module[word] for word in reversed(words) if word in by_module]
        parts = [gap.operators[0] for gap in analysis.gaps if gap.operators]
        if TORCH in self.mixes.changes and any(part.operator != OUTSIDE for part in parts):
            pointed.append(TORCH)
        sampled = (split.function.package for split in analysis.splits if split.function)
        pointed += [by_module[package] for package in sampled if package in by_module]
        modules = reach_of(self.case.workload).modules
        imported = [name for module, name in by_module.items() if module in modules]
        return list(dict.fromkeys(pointed or imported))

    def _side_of(self, mix: Mix) -> tuple[Side, Mix]:
        """Return which side of the change a mix is on, and the mix that shows it.

        A mix that cannot be judged is tried with the new code, which may be there to cope with
        these packages.
        """
        if mix == self.mixes.changes:
            return "changed", mix
        side = self.search.step_at(self._point(mix), self.mixes.old, self.case, self.change).side
        if side == "skipped" and CODE in self.mixes.changes - mix:
            return self._side_of(self.mixes.closed([*mix, CODE]))
        return side, mix

    def _point(self, mix: Mix, name: str | None = None, release: str | None = None) -> Point:
        build, wanted = self.mixes.build(mix)
        if name and release:
            build = replace(_at_release(build, name, release), name=f"{name}-{release}")
        return Point(self._registered(build, wanted), ())

    def _registered(self, build: Build, wanted: Dependencies) -> Build:
        self.search.dependencies[build.name] = wanted
        return build

    def _releases(self, name: str, mix: Mix) -> list[tuple[str, Point]]:
        """Return a package's releases from the old side's to the new side's.

        Return an empty list for something that has no releases.
        """
        ends = [self.mixes.versions(end).get(name, "") for end in ((), mix)]
        pins = [pin for end in ((), mix) if (pin := self.mixes.pin(name, end))]
        if not all(ends) or ends[0] == ends[1] or any(pin.is_direct for pin in pins):
            return []
        lookup = self.search.builder.lookup
        if name == TORCH:
            try:
                between = [
                    point.name for point in release_points(self.sides.new, ends[0], ends[1], lookup)
                ][1:-1]
            except InputError:  # This source lists no releases.
                between = []
        else:
            low, high = sorted(map(Version, ends))
            pinned_index = pins[-1].index if pins else PUBLIC
            indexes = (
                [pinned_index]
                if pinned_index
                else [index for index in self.mixes.new.wanted.indexes if index.url]
            )
            if not (
                listed := next(
                    filter(None, (releases_on(index, name, lookup) for index in indexes)), None
                )
            ):
                return []
            inner = [
                version for version in listed if low < version < high and not version.is_prerelease
            ]
            between = list(map(str, sorted(inner, reverse=Version(ends[0]) == high)))
        return [
            (release, self._point(mix, name, release)) for release in (ends[0], *between, ends[1])
        ]

    def _first_bad(self, name: str, releases: list[tuple[str, Point]]) -> tuple[str, str]:
        points = [point for _, point in releases]
        low, high = self.search.narrow(points, self.mixes.old, self.case, self.change)
        good, bad = releases[low][0], releases[high][0]
        if skipped := [release for release, _ in releases[low + 1 : high]]:
            return good, (
                f"It began after {name} {good} and by {bad}, "
                f"with no result for {', '.join(skipped)}."
            )
        return good, f"Its first bad release is {name} {bad}, the one after {good}."

    def _checked_pin(self, name: str, release: str | None) -> str:
        mixes, search = self.mixes, self.search
        held = {change for change in mixes.changes if name in mixes.closed([change])}
        rest = mixes.changes - held
        is_later = release not in (None, mixes.versions(()).get(name))
        if not (rest or is_later):
            return "Nothing else has changed."
        build, wanted = mixes.build(rest)
        build = _at_release(build, name, release) if release and is_later else build
        build = self._registered(replace(build, name="pinned"), wanted)
        console.say(f"Now checking the rest of the upgrade, with {name} held back.")
        [pinned] = search.builder.prepare([build], fresh_probe=True)
        if not isinstance(pinned, ReadyBuild):
            return f"With {name} held back, the rest cannot be installed: {pinned.error.cause}."
        sides, folder = [mixes.old, pinned], search.emptied_folder(build)
        arguments = search.state.arguments
        run = measure_upgrade(
            search.runner, search.matrix, sides, self.sides.asked, arguments, folder, search.budget
        )
        # A package that the upgrade removed needs no pin, because it comes back with the package
        # that needs it.
        named = {
            change for change in held if change in (name, CODE, *mixes.versions(mixes.changes))
        }
        pins, analysis = _pins(named, name, pinned), analyse(run)
        if not (check := (verdict := safety(analysis)).check):
            return f"With {pins}, the rest of the upgrade is safe, as a last run has shown."
        cause = cause_of(run, check).rstrip(".")
        advice = " Pin that, and bisect again." if verdict.state == "not safe" else ""
        return f"With {pins}, the rest of the upgrade is still {verdict.state}: {cause}.{advice}"


def _at_release(build: Build, name: str, release: str) -> Build:
    if name == TORCH:
        return replace(build, torch=release)
    return replace(build, packages=(*build.packages, f"{name}=={release}"))


def _pins(held: set[str], lead: str, ready: ReadyBuild) -> str:
    versions = {**ready.base.versions, **{pin.name: pin.version for pin in ready.pins}}

    def pin(name: str) -> str:
        if versions.get(name):
            return f"{name}=={versions[name]}"
        return f"{name} as it was" if name == CODE or name in versions else f"no {name}"

    return " and ".join(map(pin, sorted(held, key=lambda name: (name != lead, name))))
