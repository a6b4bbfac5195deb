"""`explain --outputs`: at which operator the results of two builds part."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.explain import outputs_page
from torchmatrix.commands.explain.parting import Search
from torchmatrix.commands.explain.reproducer import reproducer
from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.spool import open_spool
from torchmatrix.measure.worker import Worker, close_cases
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.errors import TorchmatrixError
from torchmatrix.model.protocol import Failure
from torchmatrix.model.run import Agreement
from torchmatrix.report.page import Block, Code
from torchmatrix.report.write import show
from torchmatrix.runner.runner import Runner
from torchmatrix.store.files import save_files
from torchmatrix.system import console, locks

_SCRIPT = "reproduce.py"
_MOST_STEPS_THAT_AGREE = 1  # to search, where the check found nothing beyond rounding


def explain_outputs(
    runner: Runner, ready: Sequence[ReadyBuild], cases: Sequence[Case], folder: Path
) -> int:
    names = ready[0].build.name, ready[1].build.name
    with locks.timing(), ExitStack() as stack:  # nothing is timed here, but another run may be
        first, second = (stack.enter_context(closing(Worker(runner.worker_spec(r)))) for r in ready)
        workers = first, second
        checked: dict[str, list[Agreement]] = {}
        for case in _shared(cases, workers):
            console.say(f"Comparing the outputs of {case.name}.")
            _start(workers)
            checked[case.name], failures = check_outputs(case, workers, names[0])
            if failures:
                failed = failures[0]
                ending = f"{failed.build} cannot run {case.name}: {failed.reason}"
                details = [Code(failed.detail)] if failed.detail else []
                show([*details, ending], folder / "explanation.md")
                return 1
        page = outputs_page.checks(checked)
        ending_blocks = _follow_up(workers, ready, cases, checked, folder)
    show([*page, *ending_blocks], folder / "explanation.md")
    return 0


def _shared(cases: Sequence[Case], workers: Sequence[Worker]) -> list[Case]:
    def runs(worker: Worker, case: Case) -> bool:
        lacks_gpu = is_on_gpu(case) and worker.spec.gpu_problem
        return case.device in worker.spec.devices and not lacks_gpu

    has_outputs = [case for case in cases if not case.workload.kind.is_whole_process]
    return [case for case in has_outputs if all(runs(worker, case) for worker in workers)]


def _start(workers: Sequence[Worker]) -> None:
    for worker in workers:
        try:
            if not worker.is_running:
                worker.restart()()
        except Failure as failure:
            raise TorchmatrixError(f"{worker.name} cannot start: {failure.reason}") from None


def _follow_up(
    workers: tuple[Worker, Worker],
    ready: Sequence[ReadyBuild],
    cases: Sequence[Case],
    checked: dict[str, list[Agreement]],
    folder: Path,
) -> list[Block]:
    """Searches the cases, the most suspect first, until one has something to say."""
    names = workers[0].name, workers[1].name
    suspects = [case for case in cases if not all(map(_is_identical, checked.get(case.name, [])))]
    if not suspects:
        return [outputs_page.nothing_differs(names, checked)]
    if any(worker.spec.frontend != "python" for worker in workers):
        return ["The operators of a C++ build cannot be recorded; name its Python twin."]
    compared = 0
    for case in sorted(suspects, key=lambda case: not _is_at_fault(checked[case.name])):
        console.say(f"Recording the operators of {case.name}.")
        is_at_fault = _is_at_fault(checked[case.name])
        [figures] = [each.figures for each in checked[case.name] if each.figures]
        with open_spool() as spool:
            search = Search(case, workers, spool)
            try:
                _start(workers)
                culprit = search.run(figures.steps if is_at_fault else _MOST_STEPS_THAT_AGREE)
            except Failure as failure:
                raise TorchmatrixError(
                    f"the operators of {case.name} could not be recorded: {failure.reason}"
                ) from None
            close_cases(workers)
            if culprit:
                script = reproducer(culprit, ready, spool.read)
                if script:
                    save_files(folder, {_SCRIPT: script})
                path = folder / _SCRIPT if script else None
                return outputs_page.culprit(culprit, names, case, path, is_at_fault=is_at_fault)
        if is_at_fault:
            return [outputs_page.no_culprit(search.parting, names, case)]
        compared += search.compared
    return [outputs_page.only_rounding(names, compared, checked)]


def _is_identical(found: Agreement) -> bool:
    return found.figures is None or found.figures.identical


def _is_at_fault(found: Sequence[Agreement]) -> bool:
    return any(each.kind != "agree" for each in found)
