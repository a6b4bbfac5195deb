"""`gate`: whether a stored run may pass. The checks themselves are in analysis/checks.py."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, RunFolder
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Gate, Run
from torchmatrix.report.figures import confidence, plural
from torchmatrix.report.junit import junit
from torchmatrix.report.page import Block, Bullets
from torchmatrix.report.write import show
from torchmatrix.store.atomic_files import save_files
from torchmatrix.store.runs import latest_folder, load_run, machine_folders

TRIPPED = 4


@dataclass(frozen=True, kw_only=True)
class GateRequest(BaseRequest):
    folder: RunFolder = None
    threshold: Annotated[
        float | None, Flag("the extra time that trips it; default 10%", "PERCENT", values.percent)
    ] = None
    memory: Annotated[
        float | None, Flag("the extra memory that trips it; default 25%", "PERCENT", values.percent)
    ] = None
    p99: Annotated[
        float | None, Flag("the extra time at p99 that trips it", "PERCENT", values.percent)
    ] = None
    unsure: Annotated[
        Literal["pass", "fail"] | None,
        Flag(
            "what an unsure check does; default: pass, with a warning",
            "pass|fail",
            values.one_of("action", ("pass", "fail")),
        ),
    ] = None


def gate(request: GateRequest) -> int:
    """Exit 4 if a build is too slow, gives other outputs, takes too much memory, or fails."""
    rules_in_file = request.load_matrix().gate
    status = 0
    for folder in machine_folders(request.folder or latest_folder()):
        run = load_run(folder)
        rules = _with_flags(rules_in_file or run.plan.gate or Gate(), request)
        run = replace(run, plan=replace(run.plan, gate=rules))
        analysis = analyse(run)
        save_files(folder, {"junit.xml": junit(run, analysis)})
        workloads = {case.workload for case in run.cases}
        show(
            _page(run, analysis, unused=[name for name in rules.workloads if name not in workloads])
        )
        if any(check.state == "tripped" for check in analysis.checks):
            status = TRIPPED
    return status


def _with_flags(rules: Gate, request: GateRequest) -> Gate:
    return replace(
        rules,
        threshold=request.threshold or rules.threshold,
        memory=request.memory or rules.memory,
        p99=request.p99 or rules.p99,
        unsure=request.unsure or rules.unsure,
    )


def _page(run: Run, analysis: Analysis, unused: Sequence[str]) -> list[Block]:
    counts = Counter(check.state for check in analysis.checks)
    labels = {"skipped": "skipped", "unsure": "warning", "tripped": "TRIPPED"}
    lines = [f'warning: the threshold for "{name}" fits no workload here' for name in unused]
    lines += [
        f"{label}: {check.build}, {check.case}: {check.text}"
        for state, label in labels.items()
        for check in analysis.checks
        if check.state == state
    ]
    if run.ended == "interrupted":
        lines.insert(0, "warning: the run was interrupted")
    parts = [
        f"{counts[state]} {state}" for state in ("tripped", "unsure", "skipped") if counts[state]
    ]
    if counts["passed"]:
        confidence_text = confidence(run.plan)
        parts.insert(
            0, f"{plural(counts['passed'], 'check')} passed with {confidence_text} confidence"
        )
    tally = ", ".join(parts)
    result = "passed" if counts["passed"] else "is unsure, which the rules allow,"
    if counts["tripped"]:
        result = "tripped"
    return [Bullets(lines), f"The gate {result} on {run.machine}: {tally}."]
