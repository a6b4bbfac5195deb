"""--torch: each build of a matrix at several versions."""

from collections.abc import Sequence
from dataclasses import replace

from torchmatrix.matrix.builds import name_of
from torchmatrix.matrix.document import argument
from torchmatrix.matrix.readers import read_torch
from torchmatrix.model.build import LATEST, Build, Tree
from torchmatrix.model.matrix import Matrix
from torchmatrix.sources import source_of


def with_versions(matrix: Matrix, texts: Sequence[str], flag: str) -> Matrix:
    """Replace each build with one build for each of these versions of torch.

    A build's old name selects all of its versions. A baseline moves to the first version.
    """
    versions = [read_torch(argument(text.strip(), flag)) for text in texts]
    builds: dict[str, Build] = {}
    renamed = {}
    for build in matrix.builds:
        variants = (
            [at_version(build, version) for version in versions] if has_versions(build) else [build]
        )
        renamed[build.name] = variants[0].name
        for variant in variants:
            earlier = builds.get(variant.name, replace(variant, aliases=()))
            builds[variant.name] = replace(earlier, aliases=earlier.aliases + variant.aliases)
    baselines = {device: renamed[name] for device, name in matrix.baselines.items()}
    return replace(matrix, builds=tuple(builds.values()), baselines=baselines)


def has_versions(build: Build) -> bool:
    """Return whether a build's torch can be varied, unlike one fixed install, wheel or tree."""
    return source_of(build).installs and not build.wheel and build.tree == Tree()


def at_version(build: Build, version: str) -> Build:
    is_named_by_axes = build.name == name_of(build)
    stem = name_of(replace(build, torch=LATEST)) if is_named_by_axes else build.name
    return replace(build, name=f"{stem}-torch{version}", torch=version, aliases=(build.name,))
