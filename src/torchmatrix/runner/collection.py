"""The tests of a pytest workload, which only pytest can list, and only inside a build."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from torchmatrix.measure.worker import Worker, WorkerSpec
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.devices import CPU
from torchmatrix.model.errors import InputError, TorchmatrixError, unknown
from torchmatrix.model.protocol import Failure


def with_tests(workload: Workload, specs: Sequence[WorkerSpec]) -> Workload:
    """Return a pytest workload with each of its tests as a value of the param `test`.

    The tests are listed by the first build that is able to list them.
    """
    if not (workload.kind.is_run_by_pytest and workload.kind.is_timed):
        return workload
    failures = []
    for spec in specs:
        with closing(Worker(spec)) as worker:
            try:
                worker.restart()()
                tests = worker.open(Case(workload, {}, {"device": CPU}), checking=False)().tests
            except Failure as failure:
                failures.append(f"{failure.reason}\n{failure.detail}".strip())
                continue
        return replace(workload, params={"test": _chosen(tests, workload.arguments.get("only"))})
    raise TorchmatrixError(f"cannot list the tests of {workload.name}: {failures[0]}")


def _chosen(tests: tuple[str, ...], only: str | None) -> tuple[str, ...]:
    if only is None:
        return tests
    chosen = tuple(
        test for test in tests if test == only or test.startswith((f"{only}[", f"{only}::"))
    )
    if not chosen:
        raise InputError(unknown("test", only, tests))
    return chosen
