"""The flags of `bench`. A run stores this value, and Ray sends it to its nodes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments import values
from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import (
    Resume,
    Rounds,
    Selectors,
    VersionsRequest,
    budget_flag,
    out_flag,
)


@dataclass(frozen=True, kw_only=True)
class BenchRequest(VersionsRequest):
    selectors: Selectors = ()
    baseline: Annotated[
        str | None, Flag("the selected build to compare with", "BUILD", remembered=True)
    ] = None
    budget: Annotated[float | None, budget_flag("150, more for a large run")] = None
    rounds: Rounds = None
    margin: Annotated[
        float | None, Flag("what counts as the same; default 5%", "PERCENT", values.percent)
    ] = None
    precision: Annotated[
        float | None, Flag("go on until the intervals are this narrow", "PERCENT", values.percent)
    ] = None
    out: Annotated[Path | None, out_flag("results/DATE-TIME")] = None
    resume: Resume = False
    shard: Annotated[
        str | None, Flag("time only this share of the cases", "I/N", values.shard, remembered=True)
    ] = None
    ray: Annotated[str | None, Flag("spread the cases over a Ray cluster", "ADDRESS")] = None
    require_gpu: Annotated[bool, Flag("exit 3 instead of skipping CUDA cases")] = False
    ref: Annotated[
        str | None,
        Flag("compile this branch and its merge base, and compare them", "BRANCH", remembered=True),
    ] = None
    repo: Annotated[
        str | None,
        Flag("with --ref: a URL or a path; default PyTorch's own", "URL", remembered=True),
    ] = None
    base: Annotated[
        str | None,
        Flag("with --ref: the branch it started from; default main", "BRANCH", remembered=True),
    ] = None
