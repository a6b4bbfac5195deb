"""Sweeps: cases that differ only in their options, and so do the same work."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from torchmatrix.model.options import OPTIONS, Value
from torchmatrix.model.run import CaseRecord, Run

Place = tuple[str, str]  # a build and a case


def sweeps_of(run: Run) -> list[list[CaseRecord]]:
    """Return the run's sweeps, each as a list of cases.

    The cases are in the order in which they serve as the reference, with plain settings first.
    """
    if not run.plan.ranks_settings:
        return []
    cases_by_program = defaultdict(list)
    for case in run.cases:
        cases_by_program[case.program, case.device].append(case)
    return [sorted(cases, key=_oddness) for cases in cases_by_program.values() if len(cases) > 1]


def peers_of(run: Run) -> dict[str, tuple[str, ...]]:
    """Return, by case, the cases that are timed together with it, itself among them."""
    peers: dict[str, tuple[str, ...]] = {case.name: (case.name,) for case in run.cases}
    for sweep in sweeps_of(run):
        names = tuple(case.name for case in sweep)
        peers |= dict.fromkeys(names, names)
    return peers


def swept_settings(case: CaseRecord, sweep: Sequence[CaseRecord]) -> dict[str, Value]:
    """Return those of the case's options that not all cases of the sweep share."""
    return {
        key: value
        for key, value in case.values.items()
        if any(peer.values.get(key) != value for peer in sweep)
    }


def is_lossy(options: Mapping[str, Value]) -> bool:
    return any(options.get(name) in option.lossy for name, option in OPTIONS.items())


def _oddness(case: CaseRecord) -> tuple[bool, bool]:
    return is_lossy(case.values), case.values.get("mode") == "compile"
