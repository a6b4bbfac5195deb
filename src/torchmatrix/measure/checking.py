"""A case's outputs, from fresh children: a step that has been timed has changed its state.

The builds go step by step together, and send digests. Only pieces that differ are fetched.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from torchmatrix.analysis.outputs.checked_runs import CheckedRun, Key
from torchmatrix.analysis.outputs.values import TOLERANCES
from torchmatrix.measure.first_steps import Rerun, agreements
from torchmatrix.measure.messages import new_warnings
from torchmatrix.measure.spool import Piece, Spool, open_spool
from torchmatrix.measure.worker import Worker, close_cases, outcome_of, require_own_fault
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import CheckedStep, CheckStep, Failure, Leaf, Reply
from torchmatrix.model.run import Agreement, Outcome
from torchmatrix.system.secrets import scrubbed

_REFERENCE = {"dtype": "float64", "autocast": "off", "mode": "eager"}
_LEAST_STEPS = 3
_MOST_STEPS = 24  # TorchScript and CUDA graphs change their kernels after some calls.
_MOST_TRAINING_STEPS = 5  # After more steps, accumulated rounding would hide a real difference.
_SECONDS = 0.5  # Steps beyond _LEAST_STEPS are taken only within this time.
# These limits apply instead while an optimizer has not stepped yet.
_MOST_WAITED_STEPS, _WAITED_SECONDS = 120, 20.0
_SCALE_ROOM = 4  # The common loss scale is this factor below the least that a build has needed.
_CHOOSE_PRECISION = ("dtype", "autocast")

Wanted = Callable[[Key], bool]


def check_outputs(
    case: Case,
    workers: Sequence[Worker],
    baseline: str,
    accepted: Sequence[str],
    *,
    at_once: bool = True,
) -> tuple[list[Agreement], list[Outcome]]:
    """Compare the builds' first steps on a case, and return the agreements and the failures.

    A build that fails here has failed the case, because nobody knows what it computes.
    """
    if not case.workload.kind.has_steps:
        return [], []
    by_name = {worker.name: worker for worker in workers}
    with open_spool() as spool:
        checker = _Checker(case, spool, steps=1 if len(workers) == 1 else None)
        runs_or_failures = checker.take_all(workers, at_once)
        if at_once and any(
            isinstance(result, Failure) and result.out_of_gpu_memory
            for result in runs_or_failures.values()
        ):
            at_once = False
            runs_or_failures = checker.take_all(workers, at_once)
        scales = {
            run.loss_scales for run in runs_or_failures.values() if isinstance(run, CheckedRun)
        }
        if len(scales) > 1 and all(scales):
            # The builds' loss scalers skipped different updates, so their steps saw different
            # batches. Run them again with one fixed scale.
            checker.loss_scale = min(map(min, scales)) / _SCALE_ROOM
            runs_or_failures = checker.take_all(workers, at_once)
        runs = {name: run for name, run in runs_or_failures.items() if isinstance(run, CheckedRun)}

        def rerun(build: str, variant: Rerun, keys: Collection[Key]) -> CheckedRun | None:
            again = checker.take([by_name[build]], variant, keys.__contains__).get(build)
            return again if isinstance(again, CheckedRun) else None

        judged = agreements(case, runs, baseline, rerun, spool.read, accepted)
    judged = [_scrubbed(_with_new_warnings(agreement, runs, baseline)) for agreement in judged]
    failures = [
        (by_name[name], result)
        for name, result in runs_or_failures.items()
        if isinstance(result, Failure)
    ]
    return judged, [_outcome(failure, worker, case) for worker, failure in failures]


def _with_new_warnings(
    agreement: Agreement, runs: Mapping[str, CheckedRun], baseline: str
) -> Agreement:
    if baseline not in runs:
        return agreement
    ours, theirs = (runs[name].steps[-1].warnings for name in (agreement.build, baseline))
    return replace(agreement, new_warnings=new_warnings(ours, theirs))


def _scrubbed(agreement: Agreement) -> Agreement:
    """Return the agreement with its texts scrubbed, since they quote what the workload returned."""
    return replace(
        agreement,
        reason=scrubbed(agreement.reason),
        notes=tuple(map(scrubbed, agreement.notes)),
        figures=agreement.figures
        and replace(agreement.figures, worst=scrubbed(agreement.figures.worst)),
    )


def _outcome(failure: Failure, worker: Worker, case: Case) -> Outcome:
    if failure.kind in ("skipped", "error"):
        reason = f"{failure.reason} (in the check of its outputs)"
        failure = replace(failure, kind="error", reason=reason)
    return outcome_of(failure, worker, case, "the check of its outputs")


class _Checker:
    def __init__(self, case: Case, spool: Spool, steps: int | None) -> None:
        self._case, self._spool = case, spool
        self._steps = steps  # The first run settles the number of steps for all later ones.
        self.loss_scale: float | None = None

    def take_all(self, workers: Sequence[Worker], at_once: bool) -> dict[str, CheckedRun | Failure]:
        if at_once:
            return self.take(workers, Rerun())
        # What will differ is not known yet, so every piece is kept.
        batches = (self.take([worker], Rerun(), lambda _: True) for worker in workers)
        return {name: run for batch in batches for name, run in batch.items()}

    def take(
        self, workers: Sequence[Worker], variant: Rerun, wanted: Wanted | None = None
    ) -> dict[str, CheckedRun | Failure]:
        """Run the first steps in each worker, and return their results or failures by build.

        Fetch the `wanted` leaves, or else the pieces in which the workers differ.
        """
        case, options = self._case, _REFERENCE if variant.in_float64 else {}
        # Allow as much time for a step's digests as for the step itself.
        limits = {worker: 2 * worker.time_limit(case) for worker in workers}
        running = [worker for worker in workers if worker.is_running]
        opened, failures = _replies(
            {
                worker: worker.open(
                    case,
                    checking=True,
                    recording=False,
                    cold=False,
                    watches_tf32=variant.watches_tf32,
                    is_altered=bool(variant.nudge or self.loss_scale),
                    is_full_run=False,
                    is_followed=False,
                    is_reference=False,
                    is_sampled=False,
                    alteration=variant.alteration,
                    **options,
                )
                for worker in running
            }
        )
        steps: dict[Worker, list[CheckedStep]] = {worker: [] for worker in opened}
        started, number, is_last = time.monotonic(), 0, False
        while steps and not is_last:
            number += 1
            is_last = self._is_last(number, next(iter(steps.values())), time.monotonic() - started)
            request = CheckStep(is_last, variant.nudge, self.loss_scale)
            # Ask one worker at a time, since the threads of several builds would spin on shared
            # cores.
            replies, failed = _replies(
                {worker: partial(worker.ask, request, limits[worker]) for worker in steps}
            )
            if (
                number > 1
                and not replies
                and all(fault.kind == "error" for fault in failed.values())
            ):
                # Every build has failed alike, as when the data runs out, so keep the earlier
                # steps.
                break
            failed |= self._spool.fetch_each(dict(_pieces_to_fetch(replies, number, wanted)))
            failures |= failed
            steps = {
                worker: [*steps[worker], replies[worker]]
                for worker in steps
                if worker not in failed
            }
        for failed_worker, failure in failures.items():
            require_own_fault(
                failure, case, (worker for worker in running if worker is not failed_worker)
            )
        close_cases(workers)
        self._steps = self._steps or (number if steps else None)
        runs = {worker: self._take(worker, taken, options) for worker, taken in steps.items()}
        return {worker.name: runs.get(worker) or failures[worker] for worker in running}

    def _is_last(self, number: int, earlier: Sequence[CheckedStep], seconds: float) -> bool:
        if self._steps or number == self._case.workload.steps:
            return number >= (self._steps or number)
        if number < _LEAST_STEPS:
            return False
        if earlier[-1].idle_optimizers:
            return number >= _MOST_WAITED_STEPS or seconds > _WAITED_SECONDS
        has_gradients = any(leaf.role == "gradient" for leaf in earlier[0].leaves)
        most = _MOST_TRAINING_STEPS if has_gradients else _MOST_STEPS
        return number >= most or seconds > _SECONDS

    def _take(
        self, worker: Worker, steps: list[CheckedStep], options: Mapping[str, str]
    ) -> CheckedRun:
        chosen = {**worker.spec.options, **self._case.options, **options}
        names = {str(chosen.get("dtype")), str(chosen.get("autocast")), *steps[0].precisions}
        settings = {(name, str(chosen[name])) for name in _CHOOSE_PRECISION if name in chosen}
        settings |= {("env", value) for value in worker.spec.precision_env}
        precisions = frozenset(names & TOLERANCES.keys() - {"float32"})
        return CheckedRun(tuple(steps), precisions, frozenset(settings))


def _replies(
    pending: Mapping[Worker, Callable[[], Reply]],
) -> tuple[dict[Worker, Reply], dict[Worker, Failure]]:
    replies, failures = {}, {}
    for worker, wait in pending.items():
        try:
            replies[worker] = wait()
        except Failure as failure:
            failures[worker] = failure
    return replies, failures


def _pieces_to_fetch(
    replies: Mapping[Worker, CheckedStep], step: int, wanted: Wanted | None
) -> Iterator[tuple[Worker, list[Piece]]]:
    # For each piece, this has the digest from every worker that has it.
    digests = defaultdict(list)
    for reply in replies.values():
        for leaf in reply.leaves:
            for number, digest in enumerate(leaf.pieces):
                digests[leaf.role, leaf.name, number].append(digest)

    def is_needed(leaf: Leaf, number: int) -> bool:
        if wanted:
            return wanted((step, leaf.role, leaf.name))
        piece_digests = digests[leaf.role, leaf.name, number]
        return len(set(piece_digests)) > 1 or len(piece_digests) < len(replies)

    for worker, reply in replies.items():
        places = ((leaf, number) for leaf in reply.leaves for number in range(len(leaf.pieces)))
        yield (
            worker,
            [(leaf, leaf.pieces[index]) for leaf, index in places if is_needed(leaf, index)],
        )
