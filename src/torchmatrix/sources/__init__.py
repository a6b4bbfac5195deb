"""Where builds come from: one module for each source. source.py says what one must do."""

from dataclasses import replace

from torchmatrix.model.build import Build, Platform, Resolved
from torchmatrix.model.recipe import Recipe
from torchmatrix.model.settings import Settings
from torchmatrix.sources.compiled import CompiledSource
from torchmatrix.sources.conda import Conda
from torchmatrix.sources.existing import Existing
from torchmatrix.sources.intel import IntelExtension
from torchmatrix.sources.pip import Pip
from torchmatrix.sources.source import Source

SOURCES: dict[str, Source] = {
    "pip": Pip(),
    "conda": Conda(),
    "source": CompiledSource(),
    "intel": IntelExtension(),
    "existing": Existing(),
}


def source_of(build: Build) -> Source:
    return SOURCES[build.source].variant(build)


def may_have_cuda(build: Build) -> bool:
    """Return whether the build may have CUDA. The user's own install need not say that it does."""
    return bool(build.cuda) or not source_of(build).installs


def with_blas(build: Build, platform: Platform) -> Build:
    """Fill in the source's usual BLAS for this platform, if the build names none."""
    source = source_of(build)
    if build.blas or source.is_custom(build):
        return build
    return replace(build, blas=source.usual_blas(platform))


def why_not(build: Build, platform: Platform) -> str | None:
    source = source_of(build)
    return None if source.is_custom(build) else source.why_not(with_blas(build, platform), platform)


def recipe_for(resolved: Resolved, settings: Settings) -> Recipe:
    build = resolved.build
    return source_of(build).recipe(resolved, build.base_image or settings.base_image)
