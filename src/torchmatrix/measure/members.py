"""Combines the replies of a case's ranks or replicas into one."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise, zip_longest
from typing import Any

from torchmatrix.model.protocol import (
    STARTER,
    CheckedStep,
    Profiled,
    Recorded,
    Replies,
    Results,
    Timed,
)


def as_one(reply: Any) -> Any:
    """Combine the replies of a case's ranks or replicas into one reply.

    Where they have nothing to add to each other, the first reply stands for all.
    """
    if not isinstance(reply, Replies):
        return reply
    members = {number: as_one(member) for number, member in reply.members.items()}
    first = next(iter(members.values()))
    if len(members) == 1:
        return first
    if isinstance(first, Timed):
        times = _of_ranks if reply.noun == "rank" else _of_replicas
        return times(list(members.values()))
    joins: dict[type, Any] = {
        CheckedStep: _checked,
        Results: _results,
        Profiled: _profiled,
        Recorded: _recorded,
    }
    return joins[type(first)](members) if reply.noun == "rank" and type(first) in joins else first


def _of_ranks(ranks: list[Timed]) -> Timed:
    """Combine the timings of the ranks. A step has ended when its slowest rank has ended."""
    ends = map(max, zip(*(accumulate(rank.nanoseconds) for rank in ranks), strict=True))
    nanoseconds = [end - start for start, end in pairwise([0, *ends])]
    return replace(_together(ranks), nanoseconds=nanoseconds, ranks=len(ranks), shareable=())


def _of_replicas(copies: list[Timed]) -> Timed:
    steps = zip(*(replica.nanoseconds for replica in copies), strict=True)
    return replace(
        _together(copies),
        nanoseconds=[sum(times) // len(times) for times in steps],
        latencies=[time for replica in copies for time in latencies_of(replica)],
        replicas=len(copies),
        # Replicas share one card, unlike ranks, so their GPU memory adds up.
        peak_gpu_memory=sum(replica.peak_gpu_memory or 0 for replica in copies) or None,
        reserved_gpu_memory=sum(replica.reserved_gpu_memory or 0 for replica in copies) or None,
    )


def latencies_of(turn: Timed) -> list[int]:
    """Return the latencies that a turn reports, or else the times of its steps.

    The first of several steps is left out, since it finds the CPU's cache filled by another build.
    """
    return turn.latencies or turn.nanoseconds[1:] or turn.nanoseconds


def _together(members: list[Timed]) -> Timed:
    own = [member.own_memory for member in members if member.own_memory is not None]
    return replace(
        members[0],
        faults=sum(member.faults for member in members),
        waited=max(member.waited for member in members),
        peak_memory=sum(member.peak_memory for member in members),
        own_memory=sum(own) if own else None,
        peak_gpu_memory=max(member.peak_gpu_memory or 0 for member in members) or None,
        reserved_gpu_memory=max(member.reserved_gpu_memory or 0 for member in members) or None,
        is_nan=any(member.is_nan for member in members),
        tokens=sum(member.tokens for member in members),
        first_tokens=[time for member in members for time in member.first_tokens],
    )


def _checked(ranks: Mapping[int, CheckedStep]) -> CheckedStep:
    def every(name: str) -> tuple[Any, ...]:
        return tuple(value for step in ranks.values() for value in getattr(step, name))

    return CheckedStep(
        leaves=tuple(
            replace(leaf, name=f"{leaf.name} on rank {rank}")
            for rank, step in ranks.items()
            for leaf in step.leaves
        ),
        inputs={
            f"{name} on rank {rank}": values
            for rank, step in ranks.items()
            for name, values in step.inputs.items()
        },
        **{
            field: tuple(dict.fromkeys(every(field)))
            for field in ("unread", "inner", "precisions", "warnings")
        },
        stream=" ".join(step.stream for step in ranks.values()),
        seeds=next(iter(ranks.values())).seeds,
        idle_optimizers=max(step.idle_optimizers for step in ranks.values()),
        loss_scales=every("loss_scales"),
        ran_tf32=any(step.ran_tf32 for step in ranks.values()),
    )


def _results(members: Mapping[int, Results]) -> Results:
    ranks = {number: results for number, results in members.items() if number != STARTER}
    first, reader = next(iter(ranks.values())), next(iter(members.values()))
    # Interleave the ranks' points, so that runs of different lengths still line up from their
    # start.
    rows = zip_longest(
        *([(rank, point) for point in results.curve] for rank, results in ranks.items())
    )
    points = [point for row in rows for point in row if point]

    generated = [
        (first.steps + 1, text) if rank == STARTER else (step, f"rank {rank}: {text}")
        for rank, results in members.items()
        for step, text in results.generated
    ]
    return replace(
        first,
        steps=max(results.steps for results in ranks.values()),
        curve=[point for _, point in points],
        curve_ranks=[rank for rank, _ in points] if len(ranks) > 1 else [],
        generated=sorted(generated, key=lambda entry: entry[0]),
        printed=reader.printed,
        files=reader.files,
        has_real_writes=reader.has_real_writes,
        read_back=reader.read_back,
        looked_for=reader.looked_for,
        seeds=reader.seeds,
        stream=" ".join(results.stream for results in members.values()),
        warnings=tuple(
            dict.fromkeys(warning for results in members.values() for warning in results.warnings)
        ),
    )


def _profiled(ranks: Mapping[int, Profiled]) -> Profiled:
    """Return the profile of the rank that waits least, since the others wait for that rank."""
    communication = tuple(sum(profile.communication) for profile in ranks.values())
    lagging = min(ranks.values(), key=lambda profile: sum(profile.communication))
    return replace(lagging, communication=communication)


def _recorded(ranks: Mapping[int, Recorded]) -> Recorded:
    events = (
        replace(event, rank=rank) for rank, recorded in ranks.items() for event in recorded.events
    )
    return Recorded(tuple(events))
