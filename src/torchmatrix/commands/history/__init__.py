"""The stored runs over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, Cases, Selectors, out_flag
from torchmatrix.commands.history.page import history_page
from torchmatrix.commands.history.tracks import Track, tracks
from torchmatrix.matrix.cases import is_selected
from torchmatrix.matrix.selection import is_named
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import Run
from torchmatrix.report.drawing import svg_files
from torchmatrix.report.write import show
from torchmatrix.store.atomic_files import save_files
from torchmatrix.store.runs import RESULTS, load_run, machine_folders, run_folders
from torchmatrix.system import console


@dataclass(frozen=True, kw_only=True)
class HistoryRequest(BaseRequest):
    selectors: Selectors = ()
    case: Cases = ()
    results: Annotated[Path, Flag("a folder of runs", "DIR", Path)] = RESULTS
    out: Annotated[Path | None, out_flag("RESULTS/history")] = None


def history(request: HistoryRequest) -> int:
    """Show each case over the stored runs, and mark where it changed."""
    results = request.results
    shown_tracks = tracks(_runs(results))
    if not shown_tracks:
        raise InputError(f"no run under {results}/ compares two builds", "name another --results")
    shown_tracks = [track for track in shown_tracks if _is_wanted(track, request)]
    if not shown_tracks:
        raise InputError(f"no run under {results}/ compares those builds on those cases")
    page, charts = history_page(shown_tracks)
    folder = request.out or results / "history"
    save_files(folder, svg_files(charts))
    show(page, folder / "history.md")
    return 0


def _is_wanted(track: Track, request: HistoryRequest) -> bool:
    has_build = any(is_named(track.build, selector) for selector in request.selectors or ["*"])
    return has_build and is_selected(track.case, request.case)


def _runs(results: Path) -> Iterator[tuple[str, Run]]:
    for folder in run_folders(results):
        for part in machine_folders(folder):
            try:
                yield folder.name, load_run(part)
            except InputError as error:
                console.say(f"warning: left out, since {error}")
