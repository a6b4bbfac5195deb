"""The files that are made from a run."""

from collections.abc import Callable

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report.charts import charts
from torchmatrix.report.data import comparison_csv, comparison_json
from torchmatrix.report.drawing import svg_files
from torchmatrix.report.html import html
from torchmatrix.report.junit import junit
from torchmatrix.report.markdown import markdown

_FORMATS: dict[str, Callable[[Run, Analysis], str]] = {
    "comparison.json": comparison_json,
    "comparison.csv": comparison_csv,
    "junit.xml": junit,
}


def data_files(run: Run, analysis: Analysis) -> dict[str, str]:
    return {name: write(run, analysis) for name, write in _FORMATS.items()}


def pages(run: Run, analysis: Analysis, library: str) -> dict[str, str]:
    """Return the report's pages and pictures by file name.

    `library` is the script that draws the charts in report.html.
    """
    pictures = svg_files(charts(run, analysis))
    return {
        "report.md": markdown(run, analysis, with_charts=bool(pictures)),
        "report.html": html(run, analysis, library),
        **pictures,
    }
