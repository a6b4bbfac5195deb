"""Shards to one run for each kind of machine, all under one error budget."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torchmatrix.model.errors import InputError
from torchmatrix.model.run import BuildRecord, Ending, Plan, Round, Run, Shards


def merged(parts: Mapping[str, Run]) -> list[Run]:
    """Merge the shards into one run for each kind of machine.

    `parts` is keyed by the names of their folders. An unsplit run counts as its own single shard.
    """
    machines: dict[str, dict[str, Run]] = defaultdict(dict)
    for name, run in parts.items():
        machines[run.machine][name] = run
    held = [
        {index for run in runs.values() for index in _shards(run).held}
        for runs in machines.values()
    ]
    # Either each kind of machine ran every shard, or one set of shards was spread over them.
    anywhere = set[int]().union(*held)
    is_one_split = len({_shards(run).count for run in parts.values()}) == 1
    is_spread = is_one_split and sum(map(len, held)) == len(anywhere)
    elsewhere = anywhere if is_spread else set()
    error = Plan.error / len(machines)
    return [_joined(machines[machine], elsewhere, error) for machine in sorted(machines)]


def _shards(run: Run) -> Shards:
    return run.shards or Shards(1, (1,), tuple(case.name for case in run.cases))


def _joined(parts: Mapping[str, Run], elsewhere: set[int], error: float) -> Run:
    (first_name, first), *others = parts.items()
    split = _shards(first)
    if len(unsplit := [name for name, run in parts.items() if not run.shards]) > 1:
        raise InputError(
            f"{unsplit[0]} and {unsplit[1]} are whole runs of one kind of machine, and not shards",
            "`history` shows runs side by side, and `bench --resume` adds rounds to one",
        )
    for name, run in others:
        if cause := next(_conflicts(first, run), None):
            raise InputError(f"{first_name} and {name} are not shards of one run: {cause}")
    counts = Counter(index for run in parts.values() for index in _shards(run).held)
    kept: list[Run] = []
    # Where a shard was given twice, prefer a copy that ran to its end, and then the earlier one.
    # The choice never looks at a result.
    for run in sorted(parts.values(), key=lambda run: (run.ended == "interrupted", run.started)):
        if run.rounds and not any(
            set(_shards(run).held) & set(_shards(kept_run).held) for kept_run in kept
        ):
            kept.append(run)
    kept.sort(key=lambda run: _shards(run).held)
    rounds: list[Round] = []
    closings: list[int] = []
    for run in kept:
        before = rounds[-1].number if rounds else 0
        closings += [before + number for number in run.closing_rounds]
        rounds += [replace(finished, number=before + finished.number) for finished in run.rounds]
    held = sorted(index for run in kept for index in _shards(run).held)
    missing = sorted(set(range(1, split.count + 1)) - set(held) - (elsewhere - set(counts)))
    doubled = sorted(index for index, count in counts.items() if count > 1)
    cases = {case.name: case for run in kept for case in run.cases}
    return replace(
        first,
        started=min(run.started for run in parts.values()),
        plan=replace(first.plan, error=error, budget=sum(run.plan.budget for run in kept)),
        builds=tuple(_record(build.name, list(parts.values())) for build in first.builds),
        cases=tuple(cases[name] for name in split.cases if name in cases),
        baselines={device: name for run in kept for device, name in run.baselines.items()},
        ended=_worst_ending(kept),
        arguments={key: value for key, value in first.arguments.items() if key != "shard"},
        gpu_missing=next((run.gpu_missing for run in kept if run.gpu_missing), None),
        resumed=max(run.resumed for run in parts.values()),
        profiles=tuple(profile for run in kept for profile in run.profiles),
        shards=replace(
            split,
            held=tuple(held),
            missing=tuple(missing),
            doubled=tuple(doubled),
            closings=tuple(closings),
            last_started=max(_shards(run).last_started or run.started for run in parts.values()),
        ),
        lost_rounds=(1,) if any(run.lacks_output_check for run in kept) else (),
        rounds=tuple(rounds),
    )


def _worst_ending(runs: Sequence[Run]) -> Ending:
    endings = {run.ended for run in runs}
    if "interrupted" in endings:
        return "interrupted"
    return "budget" if "budget" in endings else "settled"


def _record(name: str, runs: Sequence[Run]) -> BuildRecord:
    """Return one record of a build for all the shards, preferring a record of failure.

    A build that failed in one shard has failed, because its other cases alone would flatter it.
    """
    records = [build for run in runs for build in run.builds if build.name == name]
    return max(
        records,
        key=lambda record: (
            bool(record.failure),
            bool(record.gpu_problem),
            record.build_seconds or 0,
        ),
    )


def _conflicts(first: Run, second: Run) -> Iterator[str]:
    ours, theirs = _shards(first), _shards(second)
    if ours.count != theirs.count:
        yield f"one was split in {ours.count} and the other in {theirs.count}"
    if ours.cases != theirs.cases:
        yield "they have other workloads"
    codes = {case.workload: case.code for case in first.cases}
    if any(codes.get(case.workload, case.code) != case.code for case in second.cases):
        yield "a workload's files differ"
    if [build.name for build in first.builds] != [build.name for build in second.builds]:
        yield "they have other builds"
    for our_build, their_build in zip(first.builds, second.builds, strict=False):
        if (
            our_build.fingerprint
            and their_build.fingerprint
            and _content(our_build) != _content(their_build)
        ):
            yield (
                f"{our_build.name} is not the same build in both; "
                "pin its torch, or share a registry"
            )
    if any(first.baselines.get(device, name) != name for device, name in second.baselines.items()):
        yield "they have other baselines"
    if (first.plan.margin, first.migrated_from) != (second.plan.margin, second.migrated_from):
        yield "they have other margins, or come from other versions of torchmatrix"


def _content(build: BuildRecord) -> object:
    fingerprint = build.fingerprint
    assert fingerprint
    return (
        fingerprint.torch,
        fingerprint.commit,
        fingerprint.blas,
        build.recipe,
        build.env,
        build.options,
        build.allocator,
    )
