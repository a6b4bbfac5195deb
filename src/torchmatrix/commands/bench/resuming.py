"""--resume: the flags and builds with which a stored run began."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from torchmatrix.arguments.sides import open_sides
from torchmatrix.arguments.stored import folder_to_resume, restored
from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.commands.bench.selection import BuildSelection, select_builds
from torchmatrix.runner.versions import pin_to_run
from torchmatrix.store.runs import latest_folder, load_header


@contextmanager
def reopened(request: BenchRequest) -> Iterator[tuple[BenchRequest, BuildSelection]]:
    """Yield the request with the stored run's folder and flags, and that run's builds."""
    folder = folder_to_resume(request.resume, request.out) or latest_folder()
    stored = load_header(folder)
    request = restored(replace(request, resume=folder), stored.arguments)
    if stored.upgrade:
        with open_sides(request, stored.upgrade.as_asked) as opened:
            builds = pin_to_run(opened.sides.builds, stored)
            yield (
                request,
                BuildSelection(opened.matrix, builds, opened.builder, opened.sides.checkout),
            )
    else:
        matrix, builds = select_builds(request)
        builds = pin_to_run(builds, stored)
        matrix = replace(matrix, allocator=matrix.allocator or stored.plan.allocator)
        yield request, BuildSelection(matrix, builds, request.open_builder(matrix, builds))
