"""The allocators and OpenMP runtimes that can be loaded in place of a build's own."""

from dataclasses import dataclass

from torchmatrix.model.build import Build

# glibc otherwise returns and refaults large blocks by luck. It ignores a larger mmap threshold,
# so a block above that is kept only by allowing no mmap at all.
STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "33554432",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
}


@dataclass(frozen=True)
class Preload:
    name: str
    registry: str
    package: str
    library: str

    @property
    def path(self) -> str:
        """Return the library's path within a prefix or a bundle."""
        return f"preload/{self.name}/lib/{self.library}"


ALLOCATORS = {
    "tcmalloc": Preload("tcmalloc", "conda", "gperftools==2.18.1", "libtcmalloc_minimal.so.4"),
    "jemalloc": Preload("jemalloc", "conda", "jemalloc==5.3.0", "libjemalloc.so.2"),
    # This comes from Debian, because conda-forge's mimalloc is built not to replace malloc.
    "mimalloc": Preload("mimalloc", "apt", "libmimalloc2.0", "libmimalloc.so"),
}
RUNTIMES = {
    "intel": Preload("intel", "pypi", "intel-openmp==2025.2.1", "libiomp5.so"),
    "gnu": Preload("gnu", "conda", "libgomp==15.2.0", "libgomp.so.1.0.0"),
}


def preloads_of(build: Build) -> list[Preload]:
    preloads = ALLOCATORS.get(build.allocator or ""), RUNTIMES.get(build.openmp or "")
    return [preload for preload in preloads if preload]


def worker_env(build: Build, allocator: str | None) -> dict[str, str | None]:
    """Return the variables for a build's workers.

    `allocator` is the matrix's, which a build's own overrides.
    """
    is_steady = (build.allocator or allocator) == "steady"
    return {**(STEADY_ALLOCATOR if is_steady else {}), **build.env}
