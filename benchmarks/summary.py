"""The journal of a calibration as tables."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from peers import PEERS
from scipy.special import digamma, polygamma
from tabulate import tabulate
from trials import EXTRA, LOW_NOISE, STEPS

Entry = dict[str, Any]


def _where(entries: Sequence[Entry], **wanted: Any) -> list[Entry]:
    return [e for e in entries if all(e.get(key) == value for key, value in wanted.items())]


def _count(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}" if hits else "not run"


def _covers(entry: Entry) -> bool:
    truth = 1 / EXTRA if entry["planted"] else 1
    return bool(entry["low"] and entry["low"] <= truth <= entry["high"])


def _log_cost(entries: Sequence[Entry]) -> tuple[float, float] | None:
    """log(variance of the log-ratio × wall time) as a mean over steps, and its own variance."""
    means, variances = [], []
    for step in STEPS:
        squares, freedom = 0.0, 0
        for noisy in (False, True):
            group = _where(entries, step=step, noisy=noisy)
            logs = [math.log(e["speedup"]) for e in group if "speedup" in e]
            # A ratio of two of a peer's runs has twice the variance of one.
            logs += [math.sqrt(2) * math.log(s) for e in group for s in e.get("seconds", ())]
            if len(logs) > 1:
                squares += statistics.variance(logs) * (len(logs) - 1)
                freedom += len(logs) - 1
        if not freedom:
            return None
        wall = statistics.fmean(entry["wall"] for entry in _where(entries, step=step))
        # The log of a variance from few repeats is too low by a known amount.
        bias = digamma(freedom / 2) - math.log(freedom / 2)
        means.append(math.log(squares / freedom * wall) - bias)
        variances.append(polygamma(1, freedom / 2))
    return statistics.fmean(means), statistics.fmean(variances) / len(STEPS)


def _times_ours(theirs: Sequence[Entry], ours: Sequence[Entry]) -> tuple[float, str]:
    peer, own = _log_cost(theirs), _log_cost(ours)
    if not (peer and own):
        return math.inf, "not run"
    ratio, spread = math.exp(peer[0] - own[0]), math.exp(1.96 * math.sqrt(peer[1] + own[1]))
    return ratio, f"{ratio:,.1f}× ({ratio / spread:,.1f} to {ratio * spread:,.1f})"


def _peers(entries: Sequence[Entry]) -> list[tuple[str, list[Entry]]]:
    return [
        (name + ", steady allocator" * steady, _where(entries, tool=name, steady=steady))
        for name in PEERS
        for steady in (False, True)
    ]


def _targets(entries: Sequence[Entry]) -> Iterator[tuple[str, str, str]]:
    ours = _where(entries, tool="torchmatrix")
    identical, planted = _where(ours, planted=False), _where(ours, planted=True)
    steady = [e for e in _where(identical, until_same=True) if e["noise"] < LOW_NOISE]
    yield (
        "Reports on identical builds with any `faster` or `slower`",
        "at most 5%",
        _count([e["any_difference"] for e in identical]),
    )
    yield (
        "Identical builds called `same`, where a round's SD is under 3%",
        "at least 80%",
        _count([e["verdict"] == "same" for e in steady]),
    )
    yield "10% of extra work found", "95%", _count([e["verdict"] == "slower" for e in planted])
    yield "Intervals that contain the known ratio", "95%", _count(list(map(_covers, ours)))
    peers = [(*_times_ours(own, identical), name) for name, own in _peers(entries)]
    best = "{1}, {2}".format(*min(peers)) if max(peers)[0] < math.inf else "not run"
    yield "The best peer's cost of precision ÷ ours", "at least 20×", best
    for what, target, tool, form in (
        ("Share of a warm default run in timed steps", "at least 60%", "share", "{value:.0%}"),
        ("Memory that comparing 1 GB adds ÷ 1 GB", "at most 1", "large output", "{value:.2f}"),
        ("Harness overhead on a 100 µs step", "under 1%", "overhead", "{value:.2%}"),
        ("Watching a script's step of 1 ms", "under 2%", "watching", "{value:.2%}"),
        (
            "A matmul in a container ÷ on the local engine",
            "within 2%",
            "container",
            "{value:.3f} ({low:.3f} to {high:.3f})",
        ),
        *(
            (
                f"A {what} under the throwaway layer ÷ without it, {engine}",
                target,
                f"protected {what}, {engine}",
                "{value:.3f} ({low:.3f} to {high:.3f})",
            )
            for what, target in (("step", "under 1.01"), ("loader", "under 1.05"))
            for engine in ("local", "docker")
        ),
        (
            "A cold build ÷ plain Dockerfiles",
            "at most 0.7",
            "cold build",
            "{value:.2f} ({ours:.0f} s ÷ {plain:.0f} s)",
        ),
        ("`list` ÷ importing torch", "at most 0.3", "start-up", "{list:.2f}"),
        ("`build` with nothing to do ÷ importing torch", "at most 1", "start-up", "{build:.2f}"),
    ):
        found = _where(entries, tool=tool)
        yield what, target, form.format(**found[0]) if found else "not run"
    checks = [entry["phases"].get("outputs") for entry in _where(entries, tool="share")]
    added = f"{checks[0] / (1 - checks[0]):.1%}" if checks and checks[0] else "not run"
    yield "What the check of outputs adds to a default run", "under 10%", added
    yield "This benchmark", "at most 90 min", f"{sum(e['took'] for e in entries) / 60:.0f} min"


def _tools(entries: Sequence[Entry]) -> Iterator[list[str]]:
    ours = _where(entries, tool="torchmatrix", planted=False)
    for name, own in [("torchmatrix", ours), *_peers(entries)]:
        if own:
            wrong = [hit for e in own for hit in e.get("differs", [e.get("any_difference")])]
            costs = [
                "1" if own is ours else _times_ours(_where(own, **w), _where(ours, **w))[1]
                for w in ({}, {"noisy": False}, {"noisy": True})
            ]
            yield [name, _count(wrong), f"{statistics.fmean(e['wall'] for e in own):.0f} s", *costs]


def _noise(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for step in STEPS:
        groups = [_where(entries, tool="torchmatrix", step=step, noisy=n) for n in (False, True)]
        if all(groups):
            yield [step, *(f"{statistics.median(e['noise'] for e in g):.1%}" for g in groups)]


def _phases(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry in _where(entries, tool="share"):
        shares = {"timed steps": entry["value"], **entry["phases"]}
        shares["rewarming, turn-taking and exits"] = 1 - sum(shares.values())
        yield from ([phase, f"{share:.0%}"] for phase, share in shares.items())


def _layers(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry in _where(entries, tool="cold build"):
        for build, layers in entry["layers"].items():
            scripts = ", ".join(f"{script} {seconds:.0f} s" for script, seconds in layers.items())
            yield [build, scripts, f"{entry['each'][build]:.0f} s"]


def summary(entries: Sequence[Entry]) -> str:
    tools = ("Tool", "Called a build different from itself", "Time", "Cost ÷ ours")
    tables = (
        (_targets(entries), ("What", "Target", "Measured")),
        (_tools(entries), (*tools, "Quiet", "With the neighbour")),
        (_noise(entries), ("Step", "A round's SD, quiet", "With the neighbour")),
        (_phases(entries), ("A warm default run", "Share")),
        (_layers(entries), ("A cold build", "Ours, all at once", "Plain, one by one")),
    )
    return "\n\n".join(
        tabulate(list(rows), headers, "github", disable_numparse=True) for rows, headers in tables
    )
