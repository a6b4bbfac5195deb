"""Gathers the evidence about the results in which two runs differ, as the controls come in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from torchmatrix.analysis.outputs.difference import Difference, Key
from torchmatrix.analysis.outputs.quoting import Mask
from torchmatrix.method.judge import is_within, judged, may_depend_on_seeds
from torchmatrix.model.results import Control, ControlKind, Distance, Result, ResultState

# A run stores this many results in each state. One more then stands for all the rest.
_MOST_STORED = 40
_MOST_SOURCES = 200  # This many of the sources that are the same are listed by name.


class Inquiry:
    def __init__(
        self,
        differences: Mapping[Key, Difference],
        tolerance: float,
        accepted: Sequence[str],
        mask: Mask,
    ) -> None:
        self._found, self._tolerance = dict(differences), tolerance
        self._accepted = accepted
        self._controls: list[tuple[ControlKind, Mapping[Key, Distance], bool]] = []
        self._common: Mapping[Key, Distance] | None = None
        self._drew_alike = True
        # These sources have other wording in the other build or in the latest control.
        self._reworded = _reworded(differences)
        self._masked = cache(mask)
        self._describe = cache(lambda difference: difference.describe(mask))
        # Faults are quoted from these differences, which tell more than those of the first runs.
        self._quoted: Mapping[Key, Difference] = {}

    @property
    def is_open(self) -> bool:
        """Return whether a result stands in the way that a further control might explain."""
        return any(_is_disputed(result) and not result.problem for _, result in self._judged())

    @property
    def wants_seeds(self) -> bool:
        return any(may_depend_on_seeds(result) for _, result in self._judged())

    @property
    def has_controls(self) -> bool:
        return bool(self._controls)

    @property
    def has_noise(self) -> bool:
        """Return whether a nudge has moved a result that is still in dispute."""
        return any(
            control.kind == "nudged" and not is_within(control.distance, [], result.tolerance)
            for _, result in self._judged()
            if result.state == "changed"
            for control in result.controls
        )

    def result(self, key: Key) -> Result | None:
        return self._result(key) if key in self._found else None

    def add_control(
        self, kind: ControlKind, differences: Mapping[Key, Difference], *, is_steady: bool = False
    ) -> None:
        self._controls.append((kind, _distances(differences), is_steady))
        self._reworded = _reworded(self._found) | _reworded(differences)

    def add_common(self, differences: Mapping[Key, Difference], *, drew_alike: bool) -> None:
        """Add how the builds differ with common random numbers, after the baseline's own such run.

        Where that run has other words than the first ones, its values have other keys. They then
        become results of their own, or a fault in them would pass for agreement.
        """
        self._common, self._drew_alike = _distances(differences), drew_alike
        for key, difference in differences.items():
            if difference.source in self._reworded and not difference.bookkeeping:
                self._found.setdefault(key, difference)

    def quote_from(self, common: Mapping[Key, Difference]) -> None:
        """Describe faults from the runs with common random numbers, where nothing else differs."""
        self._quoted = {
            key: difference
            for key, difference in common.items()
            if not is_within(difference.distance, [], self._tolerance)
        }

    def changed(self) -> list[Key]:
        return [key for key, result in self._judged() if result.state == "changed"]

    def give_up(self, keys: Iterable[Key], problem: str) -> None:
        """Say why these results could not be compared after all."""
        for key in keys:
            self._found[key] = replace(self._found[key], problem=problem)

    def withdraw(self, keys: Iterable[Key]) -> None:
        for key in keys:
            del self._found[key]

    def results(self, sources: Iterable[str]) -> tuple[Result, ...]:
        """Return the results that a run stores.

        The unchanged ones of each source are joined into one.
        """
        same = {source: Result(source, source) for source in map(self._masked, sources)}
        others: dict[ResultState, list[tuple[Key, Result]]] = defaultdict(list)
        for key, result in self._judged():
            if result.state != "same":
                others[result.state].append((key, result))
                continue
            assert result.difference
            earlier = same.get(result.source, result).difference or Distance()
            error = Distance(values=max(earlier.values, result.difference.values))
            same[result.source] = Result(result.source, result.source, "", error, result.tolerance)
        stored = [result for entries in others.values() for result in self._stored(entries)]
        for result in stored:
            same.pop(result.source, None)
        return (*stored, *_folded(list(same.values())))

    def _stored(self, entries: Sequence[tuple[Key, Result]]) -> Iterator[Result]:
        for key, result in entries[:_MOST_STORED]:
            yield self._named(key, result)
        if rest := entries[_MOST_STORED:]:
            first = self._named(*rest[0])
            if first.state != "accepted":  # Accepting the first must not waive the others.
                sources = {result.source for _, result in rest}
                source = first.source if len(sources) == 1 else "several sources"
                first = replace(first, source=source, name=f"{source}: {len(rest):,} more results")
            text = f"{first.text} (the first of {len(rest):,} results)"
            yield replace(first, text=text, count=len(rest))

    def _judged(self) -> Iterator[tuple[Key, Result]]:
        return ((key, self._result(key)) for key in self._found)

    def _result(self, key: Key) -> Result:
        difference = self._found[key]
        tolerance = self._tolerance if difference.tolerance is None else difference.tolerance
        source = self._masked(difference.source)
        result = Result(source, source, "", difference.distance, tolerance, difference.is_tensor)
        if not difference.problem and is_within(difference.distance, [], tolerance):
            return result
        result = replace(
            result,
            bookkeeping=difference.bookkeeping,
            problem=self._masked(difference.problem),
            controls=tuple(
                Control(kind, shown.get(key, Distance()), is_steady)
                for kind, shown, is_steady in self._controls
                if not difference.bookkeeping
            ),
            common=None if self._common is None else self._common.get(key, Distance()),
            drew_alike=self._drew_alike,
        )
        result = judged(result, ())
        # Naming a result is slow, so do it this early only if the user may have accepted the result
        # by its name.
        if self._accepted and _is_disputed(result):
            result = judged(self._named(key, result), self._accepted)
        return result

    def _named(self, key: Key, result: Result) -> Result:
        part, text = self._describe(self._found[key])
        if result.state == "changed" and key in self._quoted:
            text = f"{self._describe(self._quoted[key])[1]}, given the same random numbers"
        return replace(result, name=result.source + part, text=text)


def _is_disputed(result: Result) -> bool:
    return result.state in ("changed", "not compared")


def _reworded(differences: Mapping[Key, Difference]) -> set[str]:
    return {difference.source for difference in differences.values() if difference.is_wording}


def _distances(differences: Mapping[Key, Difference]) -> dict[Key, Distance]:
    """Return the distance of each difference, except for those with a problem.

    A file that could not be read in a control shows nothing about the noise.
    """
    return {
        key: difference.distance
        for key, difference in differences.items()
        if not difference.problem
    }


def _folded(same: list[Result]) -> list[Result]:
    if len(same) <= _MOST_SOURCES:
        return same
    rest = same[_MOST_SOURCES:]
    worst = max(rest, key=lambda result: result.difference.values if result.difference else -1)
    return [
        *same[:_MOST_SOURCES],
        replace(worst, name=f"{len(rest):,} more files", count=len(rest)),
    ]
