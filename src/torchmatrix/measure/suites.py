"""An ordinary pytest suite: the tests that pass in the baseline and fail in another build."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from torchmatrix.analysis.outputs.wording import Names
from torchmatrix.measure.blame import network_advice
from torchmatrix.measure.followed import StageRecords
from torchmatrix.measure.messages import new_warnings
from torchmatrix.measure.worker import Worker, close_cases, outcome_of
from torchmatrix.model.case import Case
from torchmatrix.model.protocol import Failure, RunTests, Tested
from torchmatrix.model.run import Agreement, Coverage
from torchmatrix.system import console
from torchmatrix.system.secrets import end_of, scrubbed, start_of

_MOST_NAMED = 10
_ERROR, _TRACEBACK = 200, 4000  # characters
# It runs the named tests in a build, or all tests if none are named.
Run = Callable[[str, Sequence[str]], Tested]


def run_suite(case: Case, workers: Sequence[Worker], baseline: str) -> StageRecords:
    by_name, records = {worker.name: worker for worker in workers}, StageRecords()
    advice: dict[str, str] = {}  # This has the fix for each test that has lacked a network.

    def run(build: str, only: Sequence[str] = ()) -> Tested:
        console.say(f"{build}: running the {'failed tests again' if only else 'tests'}.")
        worker = by_name[build]
        worker.open(case, checking=False, is_full_run=True)()
        tested = worker.ask(RunTests(list(only)), worker.time_limit(case))
        assert worker.launch
        for test, traceback in tested.tracebacks.items():
            blame, fix = network_advice(traceback, worker.launch)
            if blame == "surely" or (blame and build == baseline):
                advice[test] = fix
        close_cases([worker])
        return tested

    base = None
    for build in sorted(by_name, key=lambda name: name != baseline):
        try:
            tested = run(build)
            records.coverage.append(Coverage(build, case.name, "tests", len(tested.passed), "end"))
            if build == baseline:
                base = tested
            elif base:
                warnings = new_warnings(tested.warnings, base.warnings)
                names = build, baseline
                agreement = _judged(case.name, names, tested, base, run, advice)
                records.agreements.append(replace(agreement, new_warnings=warnings))
        except Failure as failure:
            records.outcomes.append(outcome_of(failure, by_name[build], case, "the tests"))
    return records


def _judged(
    case: str, names: Names, ours: Tested, theirs: Tested, run: Run, advice: Mapping[str, str]
) -> Agreement:
    build, baseline = names
    suspects = [test for test in ours.failed if test not in theirs.failed]
    failing = _failing_again(build, suspects, run)
    if tests := [test for test in failing if test in theirs.passed]:
        unsteady = run(baseline, tests).failed
        if unsteady:  # They may only lack the tests before them, so run the whole suite.
            unsteady = run(baseline, ()).failed
        failing = [test for test in failing if test not in unsteady]
    offline = [test for test in ours.failed if test in advice]
    failing = [test for test in failing if test not in offline]
    flaky = [test for test in suspects if test not in (*failing, *offline)]
    in_both = [test for test in ours.failed if test in theirs.failed and test not in offline]
    ran = {*ours.passed, *ours.failed}
    lost = [test for test in theirs.passed if not {test, test.partition("::")[0]} & ran]
    points = {
        f"fails in {baseline} too": in_both,
        f"passes in {baseline}, and does not run in {build}": lost,
    }
    unseen = [f"{_listed(tests)} {what}" for what, tests in points.items() if tests]
    if offline:
        unseen.append(f"{_listed(offline)} needs a network ({advice[offline[0]]})")
    notes = (f"{_listed(flaky)} fails only now and then",) if flaky else ()
    agreement = Agreement(build, case, "agree", notes=notes, stage="tests")
    if failing:
        error = start_of(ours.failed[failing[0]], _ERROR)
        return replace(
            agreement,
            kind="differs",
            reason=f"{_listed(failing)} newly fails ({error.rstrip('. ')})",
            notes=(*unseen, *notes),
            detail=end_of(ours.tracebacks[failing[0]], _TRACEBACK),
        )
    if unseen or not theirs.passed:
        reason = "; ".join(unseen) or "every test was skipped"
        return replace(agreement, kind="not comparable", reason=reason, is_unseen=True)
    return agreement


def _failing_again(build: str, tests: list[str], run: Run) -> list[str]:
    """Rerun the failed tests, and return those that fail again.

    A test that passes on its own may depend on others, so the whole suite is then run once more.
    """
    if not tests:
        return []
    failed = set(run(build, tests).failed)
    if not failed.issuperset(tests):
        failed |= set(run(build, ()).failed)
    return [test for test in tests if test in failed]


def _listed(tests: Sequence[str]) -> str:
    more = f" and {len(tests) - _MOST_NAMED:,} more" if len(tests) > _MOST_NAMED else ""
    names = scrubbed(", ".join(tests[:_MOST_NAMED])) + more
    return names if len(tests) == 1 else f"each of {names}"
