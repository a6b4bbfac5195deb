"""The comparison for programs and spreadsheets."""

import csv
import io
import json
from dataclasses import asdict, replace

from torchmatrix.analysis.safety import safety
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import FORMAT, Run
from torchmatrix.report.findings import findings
from torchmatrix.report.recommendation import answer, recommendations

_JUDGED = ("baseline", "speedup", "low", "high", "verdict", "rounds")
_TIMED = ("seconds", "first_call", "p50", "p99", "peak_memory", "peak_gpu_memory")
# These columns come last, so that no column of an earlier release moves.
_LATER = ("own_memory", "steps_seen")


def comparison_json(run: Run, analysis: Analysis) -> str:
    parts = asdict(replace(analysis, series=()))
    del parts["series"]
    for coverage in (coverage for cell in parts["cells"] for coverage in cell["coverage"]):
        del coverage["curve"], coverage["step_seconds"]
    for gap in parts["gaps"]:
        gap["slow"], gap["fast"] = gap["slow"]["build"], gap["fast"]["build"]
    first, *others = recommendations(run, analysis)
    data = {
        "format": FORMAT,
        "recommendation": {
            **first.as_data(),
            "other_devices": [recommendation.as_data() for recommendation in others],
        },
        "answer": answer(run, analysis),
        "upgrade": safety(analysis).state if run.upgrade else None,
        "findings": findings(run, analysis),
        "comparisons": parts.pop("comparisons"),
        **parts,
    }
    return json.dumps(data, indent=1, ensure_ascii=False) + "\n"


def comparison_csv(_run: Run, analysis: Analysis) -> str:
    compared = {
        (comparison.build, comparison.case): comparison for comparison in analysis.comparisons
    }
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        (
            "case",
            "build",
            *_JUDGED,
            *_TIMED,
            "outputs",
            "output_error",
            "outcome",
            "reason",
            *_LATER,
        )
    )
    for cell in analysis.cells:
        row = (
            *(cell.case, cell.build),
            *(getattr(compared.get((cell.build, cell.case)), name, None) for name in _JUDGED),
            *(getattr(cell.timing, name, None) for name in _TIMED),
            *(getattr(cell.agreement, name, None) for name in ("kind", "error")),
            *(getattr(cell.outcome, name, None) for name in ("kind", "reason")),
            *(getattr(cell.timing, name, None) for name in _LATER),
        )
        writer.writerow(map(_inert, row))
    return text.getvalue()


def _inert(value: object) -> object:
    """Put a quote before a text that starts like a formula, which a spreadsheet would run."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
