"""The report in short, with the answer last, where a terminal's reader is looking."""

from dataclasses import replace

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report import recommendation, sweeps, tables, why
from torchmatrix.report.findings import findings
from torchmatrix.report.page import Block, Bullets, Code, Table, plain_table


def summary(run: Run, analysis: Analysis, folder: str | None = None) -> list[Block]:
    speed, settings = tables.speed(run, analysis), sweeps.table(analysis)
    compiling = sweeps.compiling_table(analysis)
    # With one build, the table of settings already says all about the swept cases.
    if len(run.builds) == 1:
        swept = {entry.case for sweep in analysis.sweeps for entry in sweep.entries}
        speed = replace(speed, rows=[row for row in speed.rows if row[0] not in swept])
    # The same mistake in a workload fails every build alike, and is shown once.
    details = dict.fromkeys(cell.detail for cell in analysis.cells if cell.detail)
    return [
        *([Code(_by_case(speed))] if run.rounds and speed.rows else []),
        *([Code(_by_case(servers))] if (servers := tables.servers(run, analysis)).rows else []),
        *([Code(_by_case(settings))] if settings.rows else []),
        *([Code(_by_case(compiling))] if compiling.rows else []),
        *map(Code, details),
        Bullets(findings(run, analysis)),
        Bullets(list(why.causes(analysis).values())[:1]),
        *recommendation.blocks(recommendation.recommendations(run, analysis, folder)),
        *why.next_step(run, analysis),
    ]


def _by_case(table: Table) -> str:
    """Return the table as text in which each case heads its builds' rows, which keeps it narrow."""
    header, *lines = plain_table(table.without("Case")).splitlines()
    shown, case = [f"  {header}"], None
    for row, line in zip(table.rows, lines, strict=True):
        if row[0] != case:
            shown.append(case := row[0])
        shown.append(f"  {line}")
    return "\n".join(shown)
