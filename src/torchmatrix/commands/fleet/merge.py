"""`merge`: shards to one run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, out_flag
from torchmatrix.runner.shards import merge_shards


@dataclass(frozen=True, kw_only=True)
class MergeRequest(BaseRequest):
    folders: Annotated[
        tuple[Path, ...], Flag("a shard, or a folder of them", "RUN_DIR", Path, positional=True)
    ]
    out: Annotated[Path | None, out_flag("results/DATE-TIME")] = None


def merge(request: MergeRequest) -> int:
    """Join the shards of a run, keeping unlike machines side by side."""
    return merge_shards(request.folders, request.out)
