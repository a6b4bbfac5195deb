"""A run's folder: run.json, a file for each round, and the reports made from them."""

import gc
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime, timezone
from pathlib import Path

from pydantic import TypeAdapter

from torchmatrix.model.errors import InputError
from torchmatrix.model.run import Round, Run
from torchmatrix.store.atomic_files import has_keys, load_from, load_json, save_json
from torchmatrix.system import console

RESULTS = Path("results")
_ROUND = TypeAdapter(Round)
_ROUND_FILES = "rounds/[0-9][0-9][0-9][0-9].json"
# What the commands write beside a run.
_OWN_NAMES = (
    *("report.md", "report.html", "comparison.json", "comparison.csv", "junit.xml", "charts"),
    *("upgrade.md", "explanation.md", "reproduce.py", "tuning.md", "settings.json", "bisection.md"),
)
MACHINES = "machines"  # In a merge of unlike machines, this folder has a run for each.


def new_folder(wanted: Path | None, kind: str = "") -> Path:
    """Return the folder for a new run, or for another `kind` of result.

    A stored one is never overwritten.
    """
    if wanted is None:
        stamp = time.strftime(f"{kind}-%Y%m%d-%H%M%S" if kind else "%Y%m%d-%H%M%S")
        names = (
            RESULTS / (f"{stamp}-{number}" if number > 1 else stamp) for number in range(1, 1000)
        )
        return next(name for name in names if not name.exists())
    is_taken = (wanted / "run.json").exists() or (wanted / MACHINES).exists()
    if is_taken or (kind and any(wanted.glob("*/run.json"))):
        raise InputError(f"{wanted} already holds a run", "give --out a new folder")
    if name := next((name for name in _OWN_NAMES if os.path.lexists(wanted / name)), None):
        raise InputError(f"{wanted / name} would be overwritten", "give --out a new folder")
    if any(path.is_file() for path in (wanted, *wanted.parents)):
        raise InputError(f"{wanted} cannot be a folder", "give --out a new one")
    return wanted


def run_folders(parent: Path = RESULTS) -> list[Path]:
    """Return the folders of the runs by their recorded starts, oldest first.

    A file's time would not do, since it changes with every copy and checkout.
    """
    folders = (path for path in parent.glob("*") if any(map(is_a_run, machine_folders(path))))
    return sorted(folders, key=_age)


def is_a_run(folder: Path) -> bool:
    """Return whether the folder holds a run of ours, though perhaps a damaged one.

    Sacred and other tools write a run.json too.
    """
    has_rounds = os.access(folder / "run.json", os.F_OK) and any(folder.glob(_ROUND_FILES))
    return has_rounds or has_keys(folder / "run.json", "plan", "builds")


def _age(folder: Path) -> tuple[str, bool, str]:
    """Return a key that sorts runs by their start.

    A merge comes after its shards. A damaged run has only its folder's time to go by.
    """
    try:
        runs = [load_header(part) for part in machine_folders(folder)]
    except InputError:
        changed = datetime.fromtimestamp(folder.stat().st_mtime, timezone.utc)
        return changed.isoformat(timespec="seconds"), False, folder.name
    started = max((run.shards and run.shards.last_started) or run.started for run in runs)
    return started, runs[0].is_merge, folder.name


def machine_folders(folder: Path) -> list[Path]:
    """Return the folders of the runs in a merge of unlike machines, or else the folder itself."""
    return sorted(path.parent for path in folder.glob(f"{MACHINES}/*/run.json")) or [folder]


def latest_folder() -> Path:
    if not (folders := run_folders()):
        raise InputError(
            f"no run under {RESULTS}/", "run `torchmatrix bench`, or name a run's folder"
        )
    console.say(f"Taking the latest run, {folders[-1]}, which started at {_age(folders[-1])[0]}.")
    return folders[-1]


def save_run(folder: Path, run: Run) -> None:
    header = asdict(replace(run, rounds=()))
    del header["rounds"]
    save_json(folder / "run.json", header, indent=1)


def save_round(folder: Path, finished: Round) -> None:
    save_json(folder / f"rounds/{finished.number:04}.json", _ROUND.dump_python(finished))


def load_header(folder: Path) -> Run:
    """Load a run without its rounds."""
    return load_from(folder, "run.json", Run, "that `torchmatrix bench` made")


def load_run(folder: Path) -> Run:
    run, rounds = load_header(folder), list[Round]()
    if cause := next(_faults(run), None):
        raise InputError(f"{folder / 'run.json'} is damaged: {cause}", "restore it")
    paths = sorted(folder.glob(_ROUND_FILES))
    for path in paths:
        try:
            rounds.append(_load_round(path, run))
        except InputError as error:
            console.say(f"warning: {error.cause}, so that round is left out")
        gc.freeze()  # Otherwise the collector would walk all the earlier rounds again and again.
    numbers = range(1, int(paths[-1].stem) + 1 if paths else 1)
    lost = set(numbers) - {finished.number for finished in rounds}
    if run.is_merge:
        lost |= set(run.lost_rounds)
    return replace(run, rounds=tuple(rounds), lost_rounds=tuple(sorted(lost)))


def _load_round(path: Path, run: Run) -> Round:
    finished = load_json(path, _ROUND)
    if cause := next(_round_faults(run, finished, int(path.stem)), None):
        raise InputError(f"{path} does not fit this run: {cause}")
    return finished


def _faults(run: Run) -> Iterator[str]:
    names = {build.name for build in run.builds}
    if any(run.baselines.get(case.device) not in names for case in run.cases):
        yield "a case has no baseline"
    if not (0 < run.plan.error < 1 and run.plan.margin > 0):
        yield "its plan is impossible"


def _round_faults(run: Run, finished: Round, number: int) -> Iterator[str]:
    builds, cases = {build.name for build in run.builds}, {case.name for case in run.cases}
    if finished.number != number:
        yield f"it holds round {finished.number}"
    for sample in finished.samples:
        if sample.build not in builds or sample.case not in cases:
            yield f"it has {sample.build} on {sample.case}"
        if not sample.turns or any(
            min(turn.nanoseconds, default=0) <= 0 for turn in sample.all_turns
        ):
            yield "a time is not above 0"
        if any(turn.steps < len(turn.nanoseconds) for turn in sample.all_turns):
            yield "its steps do not fit its turns"
    for fork in finished.forks:
        if len({tuple(turn.steps for turn in sample.turns) for sample in fork.samples}) > 1:
            yield "its builds took other steps"
