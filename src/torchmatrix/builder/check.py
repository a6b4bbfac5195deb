"""Holds what the harness found in a build against what was asked for."""

from collections.abc import Iterator

from torchmatrix.model.build import LATEST, Resolved
from torchmatrix.model.preloads import ALLOCATORS, RUNTIMES
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import matches, numbers
from torchmatrix.sources import source_of
from torchmatrix.sources.source import Mismatch


def mismatches(resolved: Resolved, found: Fingerprint) -> list[str]:
    checks = (_versions, _cuda, _libraries, source_of(resolved.build).mismatches, _preloads)
    return [
        f"asked for {asked}, but {got}" for check in checks for asked, got in check(resolved, found)
    ]


def _versions(resolved: Resolved, found: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    torch = resolved.torch or (build.torch if build.torch != LATEST else None)
    if torch and (build.tree.ref or build.tree.archive):
        torch = ".".join(map(str, numbers(torch)[:2]))  # a tree's version.txt lags its patches
    if torch and not matches(torch, found.torch):
        yield f"torch {torch}", f"it is {found.torch}"
    python = resolved.python
    if python and python != "system" and not matches(python, found.python):
        yield f"Python {python}", f"it is {found.python}"
    if build.blas and build.blas != found.blas:
        yield build.blas, f"it runs on {found.blas or 'no BLAS that we know'}"


def _cuda(resolved: Resolved, found: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    cuda = resolved.cuda or build.cuda
    if cuda and not matches(cuda, found.cuda or ""):
        yield f"CUDA {cuda}", f"it has CUDA {found.cuda}" if found.cuda else "it is a CPU build"
    if not cuda and found.cuda and not (source_of(build).is_custom(build) or resolved.substitution):
        yield "a CPU build", f"it has CUDA {found.cuda}"


def _libraries(resolved: Resolved, found: Fingerprint) -> Iterator[Mismatch]:
    for library in resolved.build.libraries:
        if library not in found.libraries:
            yield library, f"it does not import: {found.library_errors.get(library, 'missing')}"


def _preloads(resolved: Resolved, found: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    if build.allocator in ALLOCATORS and build.allocator != found.allocator:
        yield build.allocator, f"it allocates with {found.allocator}"
    if build.openmp in RUNTIMES and build.openmp not in found.openmp:
        yield f"{build.openmp} OpenMP", f"it loaded {', '.join(found.openmp) or 'none'}"
