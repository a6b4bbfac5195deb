"""Runs over time. Only ratios within a run are compared, and only on one kind of machine."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from torchmatrix.analysis.differences import differences
from torchmatrix.analysis.verdicts import analyse
from torchmatrix.model.comparison import Comparison
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.run import NEW, OLD, Run


@dataclass(frozen=True)
class TrackPoint:
    run: str
    started: str
    comparison: Comparison
    change: float | None = None  # the factor by which it moved, where it clearly did
    since: str = ""  # the run that it moved from
    causes: tuple[str, ...] = ()  # what was different by then


@dataclass(frozen=True)
class Track:
    machine: str
    case: str
    build: str
    baseline: str
    points: tuple[TrackPoint, ...]


_Entry = tuple[TrackPoint, Run]


def tracks(runs: Iterable[tuple[str, Run]]) -> list[Track]:
    """Return each comparison's course over the runs, by kind of machine, case and pair of builds.

    `runs` may be a generator, since the rounds of only one run are held at a time.
    """
    entries_by_track: dict[tuple[str, str, str, str], dict[float | str, _Entry]] = defaultdict(dict)
    for name, run in runs:
        on_gpu = {case.name for case in run.cases if is_on_gpu(case)}
        header = replace(run, rounds=(), profiles=())
        for comparison in analyse(run).comparisons:
            machine = run.machine if comparison.case in on_gpu else run.host.kind
            # A shard and its merge are one measurement, and have one speedup.
            build, baseline = (
                _lasting_name(run, name) for name in (comparison.build, comparison.baseline)
            )
            entries = entries_by_track[machine, comparison.case, build, baseline]
            entries[comparison.speedup if run.shards else name] = (
                TrackPoint(name, run.started, comparison),
                header,
            )
    return [
        Track(
            *key,
            tuple(
                _marked(
                    sorted(entries.values(), key=lambda entry: (entry[0].started, entry[0].run))
                )
            ),
        )
        for key, entries in sorted(entries_by_track.items())
    ]


def _lasting_name(run: Run, build: str) -> str:
    """Return a name for the build that means the same in every run.

    Every upgrade has an old and a new side, and only their versions tell two upgrades apart.
    """
    if not (run.upgrade and build in (OLD, NEW)):
        return build
    torch = run.upgrade.old_torch if build == OLD else run.upgrade.new_torch
    return f"{run.upgrade.build or build}-torch{torch}"


def _marked(entries: Sequence[_Entry]) -> Iterator[TrackPoint]:
    """Yield the points, marking those at which the speedup has changed.

    Each point is compared with all since the last change, which also catches a slow drift.
    """
    since_change: list[_Entry] = []
    for point, run in entries:
        apart = [
            entry
            for entry in since_change
            if _is_apart(entry[0].comparison, point.comparison, run.plan.margin)
        ]
        if apart:
            before, earlier_run = apart[-1]
            change = point.comparison.speedup / before.comparison.speedup
            causes = tuple(_causes(earlier_run, run, before.comparison, point.comparison))
            point, since_change = replace(point, change=change, since=before.run, causes=causes), []
        since_change.append((point, run))
        yield point


def _is_apart(old: Comparison, new: Comparison, margin: float) -> bool:
    if old.low is None or old.high is None or new.low is None or new.high is None:
        return False
    is_large = abs(math.log(new.speedup / old.speedup)) > math.log1p(margin)
    return is_large and (new.low > old.high or new.high < old.low)


def _causes(old: Run, new: Run, earlier: Comparison, comparison: Comparison) -> Iterator[str]:
    # An upgrade and a run of `bench` have other names for the same build.
    names = (earlier.build, comparison.build), (earlier.baseline, comparison.baseline)
    for earlier_name, name in names:
        was = next(build for build in old.builds if build.name == earlier_name)
        now = next(build for build in new.builds if build.name == name)
        changes = differences(was, now)
        yield from (f"{name}: {change.what} {change.ours} → {change.theirs}" for change in changes)
        if not changes and was.recipe != now.recipe:
            yield f"{name}: its recipe"
    if (
        len({case.code for run in (old, new) for case in run.cases if case.name == comparison.case})
        > 1
    ):
        yield "the workload's files"
    if old.version != new.version:
        yield f"torchmatrix: {old.version} → {new.version}"
    for what in ("kernel", "engine"):
        if getattr(old.host, what) != getattr(new.host, what):
            yield f"the host's {what}: {getattr(old.host, what)} → {getattr(new.host, what)}"
