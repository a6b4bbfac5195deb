"""`list`: the builds of a matrix. It needs no engine and no network."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.shared import BaseRequest, Selectors
from torchmatrix.matrix.cases import expand
from torchmatrix.matrix.selection import listed
from torchmatrix.model.build import Build
from torchmatrix.model.devices import CPU
from torchmatrix.sources import source_of, why_not, with_blas
from torchmatrix.system.platform import local_platform


@dataclass(frozen=True, kw_only=True)
class ListRequest(BaseRequest):
    selectors: Selectors = ()
    json: Annotated[bool, Flag("print JSON")] = False

    @property
    def prints_json(self) -> bool:
        return self.json


def list_builds(request: ListRequest) -> int:
    """Show every build, or why it cannot exist."""
    matrix = request.load_matrix()
    # This raises if the matrix has more cases than are allowed.
    expand(matrix.workloads, matrix.devices or [CPU])
    defaults = {build.name for build in listed(matrix, matrix.default)}
    rows = [_row(build, build.name in defaults) for build in listed(matrix, request.selectors)]
    if request.json:
        print(json.dumps(rows, indent=1))
        return 0
    width = max(len(row["name"]) for row in rows)
    for row in sorted(rows, key=lambda row: not row["available"]):
        state = "available" if row["available"] else "cannot exist"
        if row["default"]:
            state = "default"
        print(f"{row['name']:{width}}  {state:12}  {row['reason'] or row['note'] or ''}".rstrip())
    return 0


def _row(build: Build, is_default: bool) -> dict[str, Any]:
    reason = why_not(build, local_platform())
    build = with_blas(build, local_platform())
    return {
        "name": build.name,
        "available": reason is None,
        "reason": reason,
        "note": None if reason else source_of(build).remark(),
        "default": is_default and reason is None,
        **{axis: getattr(build, axis) for axis in ("source", "cuda", "blas", "torch", "python")},
    }
