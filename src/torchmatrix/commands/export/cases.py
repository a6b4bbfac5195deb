"""The options that the measured cases had, which a deployment needs as well."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.matrix.cases import is_selected
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.options import OPTIONS, Value
from torchmatrix.model.run import CaseRecord, Run
from torchmatrix.model.sweeps import sweeps_of
from torchmatrix.store.runs import load_run
from torchmatrix.system import console


@dataclass(frozen=True)
class Needs:
    options: Mapping[str, Value]  # All the cases share these.
    compiles: bool  # This is set if any of the cases uses torch.compile.


def needs_of(cases: Sequence[CaseRecord], selectors: Sequence[str]) -> Needs:
    chosen = [case.values for case in cases if is_selected(case.name, selectors)]
    if not chosen:
        raise InputError(f"--case: {unknown('case', selectors[0], (case.name for case in cases))}")
    names = [
        name for name in OPTIONS if name != "device" and any(name in values for values in chosen)
    ]
    shared = [name for name in names if len({values.get(name) for values in chosen}) == 1]
    if differing := [name for name in names if name not in shared]:
        console.say(f"The cases differ in {', '.join(differing)}; --case takes one's settings.")
    compiles = any(values.get("mode") == "compile" for values in chosen)
    return Needs({name: chosen[0][name] for name in shared}, compiles)


def fastest_case(build: str, run: Run, folder: Path) -> list[str]:
    """Return a selector for the build's fastest case, which is never a lossy one.

    Return an empty list unless the whole run is one sweep and has intervals.
    """
    if [len(sweep) for sweep in sweeps_of(run)] != [len(run.cases)]:
        return []
    for sweep in analyse(load_run(folder)).sweeps:
        eligible = [
            entry
            for entry in sweep.entries
            if entry.build == build and entry.is_sound and not entry.is_lossy
        ]
        if eligible and all(entry.against.low for entry in sweep.entries if entry.against):
            console.say(
                f"Taking the fastest settings, of {eligible[0].case}; --case takes another's."
            )
            return [eligible[0].case]
    return []
