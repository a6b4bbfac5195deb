"""Finds the first operator that gives two builds different results from identical inputs."""

import base64
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import zip_longest

from torchmatrix.analysis.outputs.values import TOLERANCES, Deviation, deviation
from torchmatrix.measure.spool import Spool
from torchmatrix.measure.worker import SETUP_LIMIT, Worker
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import (
    Alteration,
    CallDetails,
    Event,
    Failure,
    Leaf,
    PutPiece,
    ReadCall,
    RecordStep,
    Replay,
    Replayed,
)

_FAR_NEARER = 10
_MOST_REPLAYS = 200
_RIGHT_SLOPE = 1e-3  # A finite difference in float64 can confirm a gradient to within this error.
_SLOWED_BY_RECORDING = 10

Results = tuple[Replayed, Replayed]  # of the first build and the second
Pair = tuple[Event | None, Event | None]  # None beside a call that the other build does not make


@dataclass(frozen=True)
class Culprit:
    """A culprit is an operator that makes a difference of its own."""

    step: int
    events: tuple[Event, Event]
    calls: tuple[CallDetails, CallDetails]
    results: Results  # from the first build's inputs
    found: Deviation  # the first build's against the second's
    right: int | None = None  # the side that float64 bears out
    is_other_in_float64: bool = False

    @property
    def is_random(self) -> bool:
        return any(result.is_random for result in self.results)


@dataclass(frozen=True)
class FirstDifference:
    """This says where the results first differ, when no operator's replay shows a difference."""

    step: int
    event: Event | None  # the first whose results differ
    extra: tuple[int, Event] | None  # the last call before it that one side alone makes


class PartingSearch:
    def __init__(self, case: Case, workers: tuple[Worker, Worker], spool: Spool) -> None:
        self._case, self._workers, self._spool = case, workers, spool
        self._limit = max(SETUP_LIMIT, _SLOWED_BY_RECORDING * case.time_limit)
        chosen = [{**worker.spec.options, **case.options} for worker in workers]
        names = {str(options.get(key)) for options in chosen for key in ("dtype", "autocast")}
        self._precisions = names & TOLERANCES.keys()
        self.compared = self.passed_on = 0  # operators
        self.parting: FirstDifference | None = None

    def run(self, steps: range, alteration: Alteration) -> Culprit | None:
        # What torch.compile has fused cannot be looked into.
        opening = [
            worker.open(
                self._case, checking=True, recording=True, alteration=alteration, mode="eager"
            )
            for worker in self._workers
        ]
        for wait in opening:
            wait()
        for worker in self._workers:
            for _ in range(1, steps.start):
                worker.ask(RecordStep(), self._limit)
        for step in steps:
            if culprit := self._search_step(step):
                return culprit
        return None

    def _search_step(self, step: int) -> Culprit | None:
        recorded = [worker.ask(RecordStep(), self._limit).events for worker in self._workers]
        extra: tuple[int, Event] | None = None
        for first, second in _of_all_ranks(*recorded):
            if not (first and second):
                [extra] = [(side, event) for side, event in enumerate((first, second)) if event]
                continue
            self.compared += 1
            events = first, second
            results = self._replay(events, fetch_all=False)
            if results is None or self._worst(results, events) is None:
                continue
            may_replay = self.passed_on < _MOST_REPLAYS
            if may_replay and (culprit := self._on_identical_inputs(step, events)):
                return culprit
            self.passed_on += 1
            self.parting = self.parting or FirstDifference(step, first, extra)
        if extra and not self.parting:
            self.parting = FirstDifference(step, None, extra)
        return None

    def _on_identical_inputs(self, step: int, events: tuple[Event, Event]) -> Culprit | None:
        first, second = self._workers
        first_call = first.ask(ReadCall(events[0].number, events[0].rank), self._limit)
        self._spool.fetch_leaves(first, first_call.inputs or ())
        second_call = second.ask(ReadCall(events[1].number, events[1].rank), self._limit)
        if (
            first_call.inputs is None
            or second_call.inputs is None
            or _forms(first_call) != _forms(second_call)
        ):
            return None
        digests = [list(leaf.pieces) for leaf in first_call.inputs]
        for worker in self._workers:
            for digest in dict.fromkeys(digest for leaf in digests for digest in leaf):
                data = base64.b64encode(self._spool.read(digest) or b"").decode()
                worker.ask(PutPiece(digest, data), self._limit)
        results = self._replay(events, digests)
        worst = self._worst(results, events) if results else None
        if results is None or worst is None:
            return None
        culprit = Culprit(step, events, (first_call, second_call), results, worst)
        references = self._replay(events, digests, in_float64=True)
        if culprit.is_random or references is None:
            return culprit
        return self._judged(culprit, references)

    def _judged(self, culprit: Culprit, references: Results) -> Culprit | None:
        """Return the culprit with the side that float64 bears out, if there is one.

        Return None if both builds are about as far from float64, because that is rounding.
        """
        name = culprit.found.leaf.name

        def distance(first: Replayed, second: Replayed) -> float:
            first_leaf, second_leaf = _named(first, name), _named(second, name)
            return deviation(
                first_leaf, second_leaf, read=self._spool.read, any_float=True
            ).distance

        apart = distance(*references)
        if math.isinf(apart) or _FAR_NEARER * apart > culprit.found.distance:
            slopes = [reference.finite_difference_error for reference in references]
            right = [
                side
                for side, error in enumerate(slopes)
                if error is not None and error < _RIGHT_SLOPE
            ]
            only = right[0] if len(right) == 1 else None
            return replace(culprit, right=only, is_other_in_float64=True)
        errors = [distance(result, references[0]) for result in culprit.results]
        if max(errors) <= _FAR_NEARER * min(errors):
            return None
        return replace(culprit, right=errors.index(min(errors)))

    def _replay(
        self,
        events: tuple[Event, Event],
        inputs: list[list[str]] | None = None,
        *,
        in_float64: bool = False,
        fetch_all: bool = True,
    ) -> Results | None:
        """Replay a call in both builds, and return the two results.

        Return None if either build cannot replay it, as for an operator that has no float64 form.
        """
        replies = []
        for worker, event in zip(self._workers, events, strict=True):
            request = Replay(event.number, inputs, in_float64, event.rank)
            try:
                replies.append(worker.ask(request, self._limit))
            except Failure as failure:
                if failure.kind in ("crashed", "timeout"):
                    raise
                return None
        if fetch_all or replies[0].leaves != replies[1].leaves:
            for worker, reply in zip(self._workers, replies, strict=True):
                self._spool.fetch_leaves(worker, reply.leaves)
        return replies[0], replies[1]

    def _worst(self, results: Results, events: tuple[Event, Event]) -> Deviation | None:
        """Return the largest deviation of the results, or None if they differ only by rounding."""
        first, second = results
        precisions = self._precisions | {"tf32" for event in events if event.is_tf32}
        names = dict.fromkeys(leaf.name for leaf in (*first.leaves, *second.leaves))
        deviations = [
            deviation(_named(first, name), _named(second, name), self._spool.read, precisions)
            for name in names
        ]
        parted = [
            leaf_deviation
            for leaf_deviation in deviations
            if leaf_deviation.off or leaf_deviation.has_many_tiny
        ]
        return max(parted, key=lambda leaf_deviation: leaf_deviation.distance, default=None)


def _of_all_ranks(first: Sequence[Event], second: Sequence[Event]) -> Iterator[Pair]:
    """Pair up the two builds' events. The ranks take turns, since one's fault soon reaches all."""
    by_rank = []
    for rank in dict.fromkeys(event.rank for event in (*first, *second)):
        of_rank = [[event for event in events if event.rank == rank] for events in (first, second)]
        by_rank.append(_lined_up(*of_rank))
    return (pair for row in zip_longest(*by_rank) for pair in row if pair)


def _lined_up(first: Sequence[Event], second: Sequence[Event]) -> Iterator[Pair]:
    keys = [
        [(event.name, event.is_backward, event.module) for event in events]
        for events in (first, second)
    ]
    matcher = SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    blocks = [("equal", 0, len(first), 0, len(second))] if keys[0] == keys[1] else None
    for _, first_start, first_stop, second_start, second_stop in blocks or matcher.get_opcodes():
        first_block, second_block = first[first_start:first_stop], second[second_start:second_stop]
        if len(first_block) == len(second_block):
            # These are the same calls, or other calls that take their place.
            yield from zip(first_block, second_block, strict=True)
        else:
            yield from ((event, None) for event in first_block)
            yield from ((None, event) for event in second_block)


def _named(result: Replayed, name: str) -> Leaf | None:
    return next((leaf for leaf in result.leaves if leaf.name == name), None)


def _forms(call: CallDetails) -> list[tuple[str, tuple[int, ...]]]:
    return [(leaf.dtype, leaf.shape) for leaf in call.inputs or ()]
