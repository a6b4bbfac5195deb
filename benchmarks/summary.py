"""The journal of a calibration as tables."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from peers import PEERS
from tabulate import tabulate
from trials import GAPS, STEPS, UNITS

Entry = dict[str, Any]


def _where(entries: Sequence[Entry], **wanted: Any) -> list[Entry]:
    return [e for e in entries if all(e.get(key) == value for key, value in wanted.items())]


def _count(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}" if hits else "not run"


def _covers(entry: Entry) -> bool:
    return bool(entry["low"] and entry["low"] <= UNITS / GAPS[entry["gap"]] <= entry["high"])


def _said(entries: Sequence[Entry], *verdicts: str) -> str:
    return _count([entry["verdict"] in verdicts for entry in entries])


def _targets(entries: Sequence[Entry]) -> Iterator[tuple[str, str, str]]:
    for noisy, host in ((False, "idle host"), (True, "with a neighbour")):
        ours = _where(entries, tool="torchmatrix", noisy=noisy)
        identical, planted = _where(ours, gap="identical"), _where(ours, gap="10%")
        yield f"False verdicts, {host}", "at most 5%", _said(identical, "faster", "slower")
        yield f"Identical builds called `same`, {host}", "95%", _said(identical, "same")
        yield f"10% of extra work found, {host}", "95%", _said(planted, "slower")
        yield f"Right intervals, {host}", "95%", _count(list(map(_covers, identical + planted)))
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
        *(
            (
                f"One more variant ÷ a cold build, {engine}",
                "under 0.2",
                f"variant, {engine}",
                "{value:.2f}",
            )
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
    yield "This benchmark", "–", f"{sum(e['took'] for e in entries) / 60:.0f} min"


def _tools(entries: Sequence[Entry]) -> Iterator[list[str]]:
    """The time to a right answer is that of all tries ÷ the right ones."""
    tools = {"torchmatrix": _where(entries, tool="torchmatrix", noisy=False)}
    tools |= {
        name: [c for e in _where(entries, tool=name) for c in e["compared"]] for name in PEERS
    }
    for name, own in tools.items():
        row = [name, _said(_where(own, gap="identical"), "faster", "slower")]
        for tries in (_where(own, gap=gap) for gap in ("10%", "3×")):
            right = len(_where(tries, verdict="slower"))
            seconds = f"{sum(entry['wall'] for entry in tries) / right:.0f} s" if right else "–"
            row += [_said(tries, "slower"), seconds]
        yield row


def _noise(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for step in STEPS:
        groups = [_where(entries, tool="torchmatrix", step=step, noisy=n) for n in (False, True)]
        noises = [[entry["noise"] for entry in group] for group in groups]
        yield [step, *(f"{statistics.median(each):.1%}" if each else "not run" for each in noises)]


def _phases(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry in _where(entries, tool="share"):
        shares = {"timed steps": entry["value"], **entry["phases"]}
        shares["warm-up, turn-taking and exits"] = 1 - sum(shares.values())
        yield from ([phase, f"{share:.0%}"] for phase, share in shares.items())


def _layers(entries: Sequence[Entry]) -> Iterator[list[str]]:
    for entry in _where(entries, tool="cold build"):
        for build, layers in entry["layers"].items():
            scripts = ", ".join(f"{script} {seconds:.0f} s" for script, seconds in layers.items())
            yield [build, scripts, f"{entry['each'][build]:.0f} s"]


def summary(entries: Sequence[Entry]) -> str:
    tools = ("Tool", "Called a build different from itself", "10% found", "Time to it")
    tables = (
        (_targets(entries), ("What", "Target", "Measured")),
        (_tools(entries), (*tools, "3× found", "Time to it")),
        (_noise(entries), ("Step", "A round's SD, quiet", "With the neighbour")),
        (_phases(entries), ("A warm default run", "Share")),
        (_layers(entries), ("A cold build", "Ours, all at once", "Plain, one by one")),
    )
    return "\n\n".join(
        tabulate(list(rows), headers, "github", disable_numparse=True) for rows, headers in tables
    )
