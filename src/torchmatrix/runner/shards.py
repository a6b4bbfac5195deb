"""Shards' folders to one run, or to one for each kind of machine."""

from collections.abc import Sequence
from pathlib import Path

from torchmatrix.analysis.merge import merged
from torchmatrix.model.errors import InputError
from torchmatrix.model.names import slug
from torchmatrix.model.run import Run
from torchmatrix.report.write import write_report
from torchmatrix.store.runs import MACHINES, is_a_run, load_run, new_folder, save_round, save_run


def merge_shards(sources: Sequence[Path], out: Path | None) -> int:
    """Merge the shards and write the report. Return 1 if a shard is missing or had a failure.

    Each source is a shard, or a folder of shards.
    """
    folders = []
    for source in sources:
        is_shard = (source / "run.json").exists()
        shard_folders = [source] if is_shard else sorted(filter(is_a_run, source.glob("*")))
        if not shard_folders:
            raise InputError(f"{source} holds no run", "name the folders of `bench --shard`")
        folders += shard_folders
    runs = merged({str(folder): load_run(folder) for folder in folders})
    folder = new_folder(out)
    for run in runs:
        run_folder = folder if len(runs) == 1 else folder / MACHINES / slug(run.machine)
        for finished in run.rounds:
            save_round(run_folder, finished)
        # This comes last, so that an unfinished merge is not taken for a run.
        save_run(run_folder, run)
    write_report(folder)
    return int(any(map(_is_incomplete, runs)))


def _is_incomplete(run: Run) -> bool:
    lacks_a_shard = bool(run.shards and run.shards.missing)
    return lacks_a_shard or run.has_failure or any(build.failure for build in run.builds)
