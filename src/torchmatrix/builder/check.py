"""Holds what the harness found in a build against what was asked for."""

from collections.abc import Iterator

from torchmatrix.model.build import LATEST, Resolved
from torchmatrix.model.preloads import ALLOCATORS, RUNTIMES
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import matches, numbers
from torchmatrix.sources import source_of
from torchmatrix.sources.source import Mismatch


def mismatches(resolved: Resolved, fingerprint: Fingerprint) -> list[str]:
    checks = (_versions, _cuda, _libraries, source_of(resolved.build).mismatches, _preloads)
    return [
        f"asked for {asked}, but {actual}"
        for check in checks
        for asked, actual in check(resolved, fingerprint)
    ]


def _versions(resolved: Resolved, fingerprint: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    torch = resolved.torch or (build.torch if build.torch != LATEST else None)
    if torch and (build.tree.ref or build.tree.archive):
        # Compare only the series, because a tree's version.txt lags behind its patch releases.
        torch = ".".join(map(str, numbers(torch)[:2]))
    if torch and not matches(torch, fingerprint.torch):
        yield f"torch {torch}", f"it is {fingerprint.torch}"
    python = resolved.python
    if python and python != "system" and not matches(python, fingerprint.python):
        yield f"Python {python}", f"it is {fingerprint.python}"
    if build.blas and build.blas != fingerprint.blas:
        yield build.blas, f"it runs on {fingerprint.blas or 'no BLAS that we know'}"


def _cuda(resolved: Resolved, fingerprint: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    cuda = resolved.cuda or build.cuda
    if cuda and not matches(cuda, fingerprint.cuda or ""):
        yield (
            f"CUDA {cuda}",
            f"it has CUDA {fingerprint.cuda}" if fingerprint.cuda else "it is a CPU build",
        )
    if (
        not cuda
        and fingerprint.cuda
        and not (source_of(build).is_custom(build) or resolved.substitution)
    ):
        yield "a CPU build", f"it has CUDA {fingerprint.cuda}"


def _libraries(resolved: Resolved, fingerprint: Fingerprint) -> Iterator[Mismatch]:
    for library in resolved.build.libraries:
        if library not in fingerprint.libraries:
            yield (
                library,
                f"it does not import: {fingerprint.library_errors.get(library, 'missing')}",
            )


def _preloads(resolved: Resolved, fingerprint: Fingerprint) -> Iterator[Mismatch]:
    build = resolved.build
    if build.allocator in ALLOCATORS and build.allocator != fingerprint.allocator:
        yield build.allocator, f"it allocates with {fingerprint.allocator}"
    if build.openmp in RUNTIMES and build.openmp not in fingerprint.openmp:
        yield f"{build.openmp} OpenMP", f"it loaded {', '.join(fingerprint.openmp) or 'none'}"
