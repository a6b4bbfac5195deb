"""Workloads and their sweeps to cases."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from torchmatrix.model.build import Build
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.devices import GPU, devices_with
from torchmatrix.model.errors import InputError, unknown
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.options import OPTIONS, Value
from torchmatrix.system import console

MAX_CASES = 5000


def expand(workloads: Sequence[Workload], devices: Sequence[str]) -> list[Case]:
    """Return every case, on each of `devices` unless its workload names its own devices."""
    cases: dict[str, Case] = {}
    for workload in workloads:
        sweeps = {**workload.params, "device": tuple(devices), **workload.options}
        if len(cases) + math.prod(map(len, sweeps.values())) > MAX_CASES:
            raise InputError(f"with {workload.name} there are over {MAX_CASES} cases", "sweep less")
        for case in _cases_of(workload, sweeps):
            earlier = cases.setdefault(case.name, case).workload
            if (earlier.file, earlier.arguments) != (workload.file, workload.arguments):
                raise InputError(
                    f'two different workloads are both called "{workload.name}"',
                    'give one a "name" in the matrix file',
                )
    return list(cases.values())


def _cases_of(workload: Workload, sweeps: Mapping[str, Sequence[Value]]) -> Iterator[Case]:
    for row in itertools.product(*sweeps.values()):
        options = dict(zip(sweeps, row, strict=True))
        params = {key: options.pop(key) for key in workload.params}
        if options["device"] != GPU:
            options = {key: value for key, value in options.items() if not OPTIONS[key].cuda_only}
        yield Case(workload, params, options)
        if options["device"] == GPU and workload.cuda_params:
            yield Case(workload, {**params, **workload.cuda_params}, options)


def cases_on(matrix: Matrix, devices: Collection[str]) -> list[Case]:
    """Return the selected cases that builds with these devices can run."""
    cases = expand(matrix.workloads, matrix.devices or sorted(devices))
    possible = [case for case in cases if case.device in devices]
    if not possible:
        raise InputError("every case is for cuda, and no selected build has CUDA", "select one")
    if len(possible) < len(cases):
        console.say("The cases for cuda are left out, since no selected build has CUDA.")
    return selected_cases(possible, matrix.cases)


def planned_cases(matrix: Matrix, builds: Sequence[Build]) -> list[Case]:
    """Return the cases from the file alone, so every machine of a fleet counts the same ones."""
    return cases_on(matrix, devices_with(gpu=any(build.cuda for build in builds)))


def selected_cases(cases: Sequence[Case], selectors: Sequence[str]) -> list[Case]:
    names = [case.name for case in cases]
    for selector in selectors:
        if not any(is_selected(name, [selector]) for name in names):
            raise InputError(f"--case: {unknown('case', selector, names)}")
    return [case for case in cases if is_selected(case.name, selectors)]


def is_selected(case: str, selectors: Sequence[str]) -> bool:
    """Return whether a selector matches the case's name or its workload's, or there is none.

    Only * is special in a selector, since names contain brackets.
    """
    patterns = (
        ".*".join(map(re.escape, selector.split("*"))) + r"(\[.*)?" for selector in selectors
    )
    return not selectors or any(re.fullmatch(pattern, case) for pattern in patterns)


def shard_of(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Return one shard of the cases. They are sorted by device, so that few shards need a GPU."""
    if count > len(cases):
        raise InputError(
            f"--shard: there are only {len(cases)} cases", "use at most that many shards"
        )
    ordered = sorted(cases, key=lambda case: case.device)
    return ordered[(index - 1) * len(cases) // count : index * len(cases) // count]
