"""`explain --outputs`: at which operator the results of two builds part."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.explain import outputs_page
from torchmatrix.commands.explain.parting import PartingSearch
from torchmatrix.commands.explain.reproducer import reproducer
from torchmatrix.measure.checking import check_outputs
from torchmatrix.measure.controls import Rules
from torchmatrix.measure.following import Following
from torchmatrix.measure.spool import open_spool
from torchmatrix.measure.worker import Worker, close_cases
from torchmatrix.method.agreements import merged_agreements
from torchmatrix.model.case import Case
from torchmatrix.model.devices import is_on_gpu
from torchmatrix.model.errors import TorchmatrixError
from torchmatrix.model.protocol import Alteration, Failure
from torchmatrix.model.run import Agreement
from torchmatrix.report.page import Block, Code
from torchmatrix.report.write import show
from torchmatrix.runner.runner import Runner
from torchmatrix.store.atomic_files import save_files
from torchmatrix.system import console, locks

_SCRIPT = "reproduce.py"
_SCRIPT_SECONDS, _FUNCTION_SECONDS = 75.0, 2.0  # The baseline's program runs for this long.
# Only this many steps are searched if the check found nothing beyond rounding.
_MOST_STEPS_THAT_AGREE = 1


def explain_outputs(
    runner: Runner, ready: Sequence[ReadyBuild], cases: Sequence[Case], folder: Path
) -> int:
    names = ready[0].build.name, ready[1].build.name
    # Nothing is timed here, but this work must not disturb another run's timing.
    with locks.timing(), ExitStack() as stack:
        first, second = (
            stack.enter_context(closing(Worker(runner.worker_spec(build)))) for build in ready
        )
        workers = first, second
        checked: dict[str, list[Agreement]] = {}
        rules = Rules(fingerprints={build.build.name: build.fingerprint for build in ready})
        for case in _shared(cases, workers):
            console.say(f"Comparing the outputs of {case.name}.")
            _start(workers)
            checked[case.name], failures = check_outputs(case, workers, names[0], ())
            if failures:
                failed = failures[0]
                ending = f"{failed.build} cannot run {case.name}: {failed.reason}"
                details = [Code(failed.detail)] if failed.detail else []
                show([*details, ending], folder / "explanation.md")
                return 1
            checked[case.name] = _with_whole_run(case, workers, checked[case.name], rules)
        page = outputs_page.checks(checked)
        ending_blocks = _follow_up(workers, ready, cases, checked, folder)
    show([*page, *ending_blocks], folder / "explanation.md")
    return 0


def _shared(cases: Sequence[Case], workers: Sequence[Worker]) -> list[Case]:
    def runs(worker: Worker, case: Case) -> bool:
        lacks_gpu = is_on_gpu(case) and worker.spec.gpu_problem
        return case.device in worker.spec.devices and not lacks_gpu

    return [case for case in cases if all(runs(worker, case) for worker in workers)]


def _with_whole_run(
    case: Case, workers: Sequence[Worker], first_steps: list[Agreement], rules: Rules
) -> list[Agreement]:
    """Follow the user's program as far as `upgrade` does, if its first steps show no fault."""
    kind, baseline = case.workload.kind, workers[0].name
    if _is_at_fault(first_steps) or not (case.workload.root and kind.is_timed):
        return first_steps
    following = Following(
        case, workers, baseline, {agreement.build: agreement for agreement in first_steps}, rules
    )
    seconds = _SCRIPT_SECONDS if kind.is_script or case.workload.steps else _FUNCTION_SECONDS
    if kind.is_server:  # It answers each of its requests once, as its results are read.
        seconds = 0
    whole = following.compare_new_runs(seconds).agreements
    return list(merged_agreements([*first_steps, *whole], ()).values())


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
    """Search the cases, the most suspect first, until one has something to report."""
    names = workers[0].name, workers[1].name
    suspects = [case for case in cases if not all(map(_is_identical, checked.get(case.name, [])))]
    if not suspects:
        return [outputs_page.nothing_differs(names, checked)]
    if any(worker.spec.frontend != "python" for worker in workers):
        return ["The operators of a C++ build cannot be recorded; name its Python twin."]
    compared = 0
    for case in sorted(suspects, key=lambda case: not _is_at_fault(checked[case.name])):
        agreement = max(checked[case.name], key=lambda candidate: candidate.build == names[1])
        is_at_fault = _is_at_fault(checked[case.name])
        is_late = is_at_fault and agreement.stage != "first steps"
        if is_late and (not agreement.parting or agreement.parting.cause == "mode"):
            return [outputs_page.late_difference(agreement, case)]
        if not agreement.figures:  # It is a command, whose operators cannot be recorded.
            continue
        steps = range(1, 1 + (agreement.figures.steps if is_at_fault else _MOST_STEPS_THAT_AGREE))
        if is_late and agreement.parting:
            steps = range(agreement.parting.step, agreement.parting.step + 1)
        console.say(f"Recording the operators of {case.name}.")
        with open_spool() as spool:
            search = PartingSearch(case, workers, spool)
            try:
                _start(workers)
                culprit = search.run(steps, Alteration(has_common_draws=is_late))
            except Failure as failure:
                raise TorchmatrixError(
                    f"the operators of {case.name} could not be recorded: {failure.reason}"
                ) from None
            close_cases(workers)
            if culprit:
                script = reproducer(culprit, ready, spool.read)
                if outputs_page.is_made_of_other_data(culprit):
                    script = None
                if script:
                    save_files(folder, {_SCRIPT: script})
                path = folder / _SCRIPT if script else None
                return outputs_page.culprit(culprit, names, case, path, is_at_fault=is_at_fault)
        if is_late:
            conclusion = outputs_page.no_culprit(search.parting, names, case)
            return [f"{outputs_page.late_difference(agreement, case)} {conclusion}"]
        if is_at_fault:
            return [outputs_page.no_culprit(search.parting, names, case)]
        compared += search.compared
    return [outputs_page.only_rounding(names, compared, checked)]


def _is_identical(agreement: Agreement) -> bool:
    return agreement.is_identical or not (
        agreement.figures or agreement.results or agreement.disqualifies
    )


def _is_at_fault(agreements: Sequence[Agreement]) -> bool:
    return any(agreement.kind != "agree" for agreement in agreements)
