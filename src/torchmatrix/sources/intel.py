"""`intel`: Intel Extension for PyTorch on its matching wheel, or a compile of a fork."""

from collections.abc import Collection
from dataclasses import replace

from torchmatrix.model.build import Build, Platform, Resolved, Tree
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe
from torchmatrix.model.releases import numbers
from torchmatrix.sources.availability import is_newer, platform_problem
from torchmatrix.sources.compiled import COMPILE_KEYS, CompiledSource
from torchmatrix.sources.offer import Offer
from torchmatrix.sources.pip import Pip, wheel_recipe
from torchmatrix.sources.source import KeyConflictError, Mismatch, Source
from torchmatrix.sources.upstream.indexes import wheels_on
from torchmatrix.sources.upstream.lookup import Lookup

_PACKAGE = "intel-extension-for-pytorch"
_LAST_SERIES = (2, 8)
_ENV = {
    "LD_PRELOAD": "$PREFIX/lib/libiomp5.so",
    "KMP_AFFINITY": "granularity=fine,compact,1,0",
    "KMP_BLOCKTIME": "1",
}
_NO_KERNEL = ("oneDNN", "its verbose output shows no kernel for a convolution")


class IntelExtension(Pip):
    keys: tuple[str, ...] = CompiledSource.keys
    uses_extension = True

    def variant(self, build: Build) -> Source:
        return self if build.tree == Tree() else IntelFork()

    def check_keys(self, build: Build, given: Collection[str]) -> None:
        for key in COMPILE_KEYS:
            if key in given:
                raise KeyConflictError(
                    key, f'"{key}" needs a "repo": the extension is not compiled'
                )
        super().check_keys(build, given)

    def why_not(self, build: Build, platform: Platform) -> str | None:
        if problem := _intel_problem(build, platform):
            return problem
        if is_newer(build, _LAST_SERIES):
            return "Intel Extension for PyTorch ended at 2.8"
        return super().why_not(build, platform)

    def remark(self) -> str | None:
        return "Intel Extension for PyTorch ended at 2.8, so `latest` means torch 2.8"

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        torch_offers = super().offers(build, lookup)
        extensions = wheels_on(lookup.settings.mirrors.pypi, _PACKAGE, lookup)
        served = {(_series(version), python) for version, python in extensions}
        return [offer for offer in torch_offers if (_series(offer.torch), offer.python) in served]

    def table_offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        torch_offers = super().table_offers(build, lookup)
        return [offer for offer in torch_offers if _series(offer.torch) <= _LAST_SERIES]

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        series = ".".join(map(str, _series(resolved.torch)))
        extras = (f"{_PACKAGE}=={series}.*", "intel-openmp", "setuptools")
        label = " with Intel's extension"
        return wheel_recipe(resolved, base_image, extras=extras, env=_ENV, label=label)

    def mismatches(self, resolved: Resolved, found: Fingerprint) -> list[Mismatch]:
        differences = [] if found.onednn_kernels else [_NO_KERNEL]
        if not found.extension:
            differences.append(("Intel's extension", "its optimiser left a model unchanged"))
        if "LD_PRELOAD" not in resolved.build.env and "intel" not in found.openmp:
            differences.append(("Intel OpenMP", f"it loaded {', '.join(found.openmp) or 'none'}"))
        return differences


class IntelFork(CompiledSource):
    def why_not(self, build: Build, platform: Platform) -> str | None:
        return _intel_problem(build, platform) or super().why_not(build, platform)

    def switches(self, build: Build) -> dict[str, bool]:
        switches = super().switches(build)
        switches.setdefault("onednn", True)
        return switches

    def mismatches(self, resolved: Resolved, found: Fingerprint) -> list[Mismatch]:
        differences = super().mismatches(resolved, found)
        if self.switches(resolved.build)["onednn"] and not found.onednn_kernels:
            differences.append(_NO_KERNEL)
        return differences


def _intel_problem(build: Build, platform: Platform) -> str | None:
    if platform.machine != "x86_64":
        return platform_problem(replace(build, blas="mkl"), platform)
    if build.cuda:
        return "Intel's builds have no CUDA"
    if build.blas != "mkl":
        return "Intel's builds use MKL"
    return None


def _series(version: str | None) -> tuple[int, ...]:
    return numbers(version or "")[:2]
