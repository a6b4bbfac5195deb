"""Builds and settings ranked together, for each sweep."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from torchmatrix.analysis.comparer import Comparer
from torchmatrix.model.case import spelled
from torchmatrix.model.comparison import Choice, Comparison, Entry, Sweep
from torchmatrix.model.options import Value
from torchmatrix.model.run import CaseRecord
from torchmatrix.model.sweeps import Place, is_lossy, sweeps_of, swept_settings


class Sweeps:
    def __init__(self, comparer: Comparer) -> None:
        self._comparer, self._times = comparer, comparer.times
        self._run = run = comparer.run
        self._cases = sweeps_of(run)
        self._places: dict[tuple[str, str], Place] = {}  # by subject and label
        self._agreements = {
            (agreement.build, agreement.case): agreement
            for finished in run.rounds
            for agreement in finished.sweep_agreements
        }

    @cached_property
    def judged(self) -> list[Sweep]:
        return [sweep for cases in self._cases if (sweep := self._sweep(cases))]

    def against_eager(self, build: str, case: str) -> tuple[Entry, Comparison] | None:
        """Return the entry that differs from this cell only in not compiling, and their comparison.

        Return None if no sweep has such an entry.
        """
        for sweep in self.judged:
            own_entries = [entry for entry in sweep.entries if entry.build == build]
            for ours in (entry for entry in own_entries if entry.case == case):
                for candidate in own_entries:
                    is_twin = candidate is not ours and _eager(candidate) == _eager(ours)
                    if is_twin and (
                        comparison := self._compare(sweep.subject, ours.label, candidate.label)
                    ):
                        return candidate, comparison
        return None

    def _sweep(self, cases: Sequence[CaseRecord]) -> Sweep | None:
        device = cases[0].device
        baseline = self._run.baselines[device]
        builds = sorted(self._comparer.builds[device], key=lambda build: build != baseline)
        cells = {
            _label(build, swept_settings(case, cases)): (build, case)
            for build in builds
            for case in cases
            if self._times.seconds((build, case.name))
        }
        if len({case.name for _, case in cells.values()}) < 2:
            return None
        reference, subject = next(iter(cells)), _subject(cases)
        places = {label: (build, case.name) for label, (build, case) in cells.items()}
        self._places |= {(subject, label): place for label, place in places.items()}
        entries = []
        for label, (build, case) in cells.items():
            settings, place = swept_settings(case, cases), places[label]
            checks = self._agreements.get(place), self._times.agreements.get(place)
            entry = Entry(
                build=build,
                case=case.name,
                settings=settings,
                label=label,
                seconds=self._times.mean_seconds(place),
                is_lossy=is_lossy(swept_settings(case, [cells[reference][1]])),
                against=self._compare(subject, label, reference),
                agreement=checks[0],
                is_sound=not any(check and check.disqualifies for check in checks),
            )
            entries.append(entry)
        entries.sort(key=lambda entry: entry.seconds)
        sound = [entry for entry in entries if entry.is_sound]
        exact = self._choice(subject, [entry for entry in sound if not entry.is_lossy])
        lossy = self._choice(subject, sound) if sound and sound[0].is_lossy else None
        return Sweep(subject, device, reference, tuple(entries), exact, lossy)

    def _choice(self, subject: str, ranked: Sequence[Entry]) -> Choice | None:
        if not ranked:
            return None
        leads = (self._compare(subject, ranked[0].label, rival.label) for rival in ranked[1:])
        return Choice(ranked[0].label, tuple(filter(None, leads)))

    def _compare(self, subject: str, label: str, other_label: str) -> Comparison | None:
        pair = self._places[subject, label], self._places[subject, other_label]
        names, error = (label, other_label, subject), self._comparer.errors.setting
        return self._comparer.compare(names, [pair], error) if label != other_label else None


def _eager(entry: Entry) -> dict[str, Value]:
    return {**entry.settings, "mode": "eager"}


def _label(build: str, settings: Mapping[str, Value]) -> str:
    return f"{build} with {', '.join(_pairs(settings)) or 'no setting'}"


def _subject(cases: Sequence[CaseRecord]) -> str:
    swept = swept_settings(cases[0], cases)
    shared = {key: value for key, value in cases[0].values.items() if key not in swept}
    return f"{cases[0].workload}[{','.join(_pairs(shared))}]"


def _pairs(values: Mapping[str, Value]) -> Iterator[str]:
    return (f"{key}={spelled(value)}" for key, value in sorted(values.items()))
