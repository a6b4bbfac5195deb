"""A run's reports, from its JSON alone."""

import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from torchmatrix.analysis.verdicts import analyse
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run
from torchmatrix.report.drawing import can_draw, script
from torchmatrix.report.formats import data_files, pages
from torchmatrix.report.machines import machines
from torchmatrix.report.page import Block, as_markdown, as_text
from torchmatrix.report.terminal import summary
from torchmatrix.store.atomic_files import save_files
from torchmatrix.store.runs import load_run, machine_folders
from torchmatrix.system import console
from torchmatrix.system.paths import cache, write_atomically

UPGRADE_PAGE = "upgrade.md"


def write_report(folder: Path) -> None:
    """Print the answer, and write the report's files."""
    if (parts := machine_folders(folder)) != [folder]:
        page = machines({str(part.relative_to(folder)): write_files(part) for part in parts})
        save_files(folder, {"report.md": as_markdown(page)})
        show(page)
        print(f"\nReport: {folder / 'report.md'}", flush=True)
    else:
        write_files(folder, lambda run, analysis: show(summary(run, analysis, str(folder))))
        print(f"\nReport: {folder / 'report.md'}, and report.html beside it", flush=True)


def write_files(
    folder: Path, answer: Callable[[Run, Analysis], object] | None = None
) -> tuple[Run, Analysis]:
    """Write a run's report files, and return the run with its analysis.

    `answer` is called before the charts are drawn, because drawing them takes seconds.
    """
    run = load_run(folder)
    analysis = analyse(run)
    save_files(folder, data_files(run, analysis))
    if answer:
        answer(run, analysis)
    save_files(folder, pages(run, analysis, _library()))
    return run, analysis


def _library() -> str:
    """Return the script that draws the charts. It is cached, since bundling it takes a second."""
    if not can_draw():
        console.say("The report has no charts, since vl-convert-python is not installed.")
        return ""
    path = cache("scripts", f"vega-{version('vl-convert-python')}.js")
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    text = script()
    with suppress(OSError):
        if text:
            write_atomically(path, text)
    return text


def show(page: Sequence[Block], file: Path | None = None) -> None:
    """Print a page, and save it to any `file`. Its last paragraph stays the last thing printed."""
    if file:
        save_files(file.parent, {file.name: as_markdown(page)})
        print(f"Wrote {file}", file=sys.stderr)
    width = min(shutil.get_terminal_size((100, 0)).columns, 120)
    print(f"\n{as_text(page, width)}", flush=True)
