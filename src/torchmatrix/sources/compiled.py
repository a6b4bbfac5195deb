"""`source`: a compile of a release, or of the user's own tree. compile_recipe.py has its steps."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from torchmatrix.model import releases
from torchmatrix.model.build import LATEST, Build, Platform, Resolved, Tree
from torchmatrix.model.cards import Capability, runs_on, unknown_archs
from torchmatrix.model.case import spelled
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe, Step, cuda_arguments
from torchmatrix.model.releases import RELEASES, TOOLKITS, numbers, release_of
from torchmatrix.sources.availability import (
    platform_problem,
    release_problem,
    system_python_problem,
)
from torchmatrix.sources.compile_recipe import BLAS, SWITCHES, archs_of, compile_recipe
from torchmatrix.sources.offer import Offer, pythons_for
from torchmatrix.sources.pins import conda_pins, pinned_conda_steps, pinned_wheel_steps
from torchmatrix.sources.source import INSTALL_KEYS, KeyConflictError, Mismatch, Source
from torchmatrix.sources.upstream import git
from torchmatrix.sources.upstream.libraries import library_release
from torchmatrix.sources.upstream.lookup import Lookup

COMPILE_KEYS = ("repo", "ref", "archive", "build_env", "pre_build", "cuda_archs", *SWITCHES)


class CompiledSource(Source):
    keys: tuple[str, ...] = (*INSTALL_KEYS, *COMPILE_KEYS)
    compiles = True

    def check_keys(self, build: Build, given: Collection[str]) -> None:
        for key in ("cudnn", "magma"):
            if build.switches.get(key) and not build.cuda:
                raise KeyConflictError(key, f'"{key}" needs a CUDA build', 'add "cuda: 12"')

    def why_not(self, build: Build, platform: Platform) -> str | None:
        if problem := platform_problem(build, platform) or system_python_problem(build):
            return problem
        if build.blas not in BLAS:
            return f"a compile can link {', '.join(BLAS)}"
        if build.tree.ref or build.tree.archive:
            return None
        if problem := release_problem(build):
            return problem
        release = release_of(build.torch)
        if release and build.cuda and numbers(build.cuda)[0] > numbers(release.cudas[-1])[0]:
            return f"torch {build.torch} is older than CUDA {build.cuda}"
        return None

    def remark(self) -> str | None:
        return "compiles PyTorch, which takes hours"

    def origin(self, build: Build) -> str:
        return "the repository"

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        if _is_chosen(build):
            return self.table_offers(build, lookup)
        return _of_versions(build, git.release_tags(_repo(build.tree, "torch", lookup), lookup))

    def table_offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        if not _is_chosen(build):
            return _of_versions(build, [release.torch for release in RELEASES])
        version = _version_in_name(build.tree) if build.torch == LATEST else build.torch
        cudas = _toolkits(build, version) or _toolkits(build, None)
        pythons = [build.python] if build.python else pythons_for(version)
        return [Offer(version, python, cuda) for python in pythons for cuda in cudas]

    def runs_on(self, build: Build, offer: Offer, capability: Capability) -> bool:
        cuda = offer.cuda or ""
        archs = archs_of(build, cuda)
        has_code = archs is None or (runs_on(archs, capability) and not unknown_archs(cuda, archs))
        return has_code and super().runs_on(build, offer, capability)

    def resolve(self, build: Build, offer: Offer, lookup: Lookup) -> Resolved:
        libraries = {
            name: library_release(name, offer.torch, None, lookup)
            for name, tree in build.libraries.items()
            if offer.torch and not (tree.repo or tree.ref or tree.archive)
        }
        trees = _trees(build, offer, libraries, lookup)
        return replace(super().resolve(build, offer, lookup), trees=trees, libraries=libraries)

    def switches(self, build: Build) -> dict[str, bool]:
        """Return the features that the compile is told to include or to leave out."""
        return {"cudnn": bool(build.cuda), "magma": False, "native_arch": False, **build.switches}

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        build = replace(resolved.build, switches=self.switches(resolved.build))
        return compile_recipe(replace(resolved, build=build), base_image)

    def mismatches(self, resolved: Resolved, found: Fingerprint) -> list[Mismatch]:
        build, tree = resolved.build, resolved.trees["torch"]
        differences = []
        if tree.repo and found.commit and found.commit != tree.ref:
            differences.append((f"commit {tree.ref}", f"it is {found.commit}"))
        # PyTorch's build turns a feature off with only a warning when it cannot find it.
        features = {"onednn": bool(found.onednn), "cudnn": bool(found.cudnn)}
        if found.gpu:  # Older releases report MAGMA only once CUDA has started.
            features["magma"] = bool(found.magma)
        for switch, is_there in features.items():
            wanted = self.switches(build).get(switch, is_there)
            if wanted != is_there and SWITCHES[switch] not in build.build_env:
                differences.append(
                    (f"{switch}: {spelled(wanted)}", "the build came out the other way")
                )
        return differences

    def pinned_steps(self, recipe: Recipe, resolved: Resolved, found: Fingerprint) -> list[Step]:
        compiled = [package.name for package in recipe.packages]
        # The recipe's step installs its conda packages anew, so they are pinned there too.
        [install] = recipe.steps
        arguments = (install.args[0], *cuda_arguments(resolved.cuda), *conda_pins(found))
        return [
            *pinned_conda_steps(found, resolved.cuda),
            *pinned_wheel_steps(found, leave_out=compiled),
            replace(install, args=arguments),
        ]

    def install_command(self, resolved: Resolved, found: Fingerprint) -> str:
        return "pip install wheels/*.whl"


def _version_in_name(tree: Tree) -> str | None:
    """Return the version in a tag such as v2.8.0 or an archive such as pytorch-v2.8.0.tar.gz."""
    match = re.search(r"(?:^|-)v(\d+\.\d+\.\d+)(?:$|\.t)", tree.ref or tree.archive or "")
    return match[1] if match else None


def _trees(
    build: Build, offer: Offer, libraries: Mapping[str, str], lookup: Lookup
) -> dict[str, Tree]:
    """Return where each package's source comes from, with refs as the user would write them."""
    release = None if _is_chosen(build) else f"v{offer.torch}"
    trees = {"torch": _filled(build.tree, "torch", release, lookup)}
    for library, tree in build.libraries.items():
        tag = f"v{libraries[library]}" if library in libraries else None
        trees[library] = _filled(tree, library, tag, lookup)
    return trees


def _is_chosen(build: Build) -> bool:
    """Return whether the user chose the code, rather than a release that we find by its tag."""
    tree = build.tree
    return bool(tree.ref or tree.archive or (tree.repo and build.torch == LATEST))


def _repo(tree: Tree, package: str, lookup: Lookup) -> str:
    name = releases.LIBRARY_REPOS.get(package, "pytorch")
    return tree.repo or f"{lookup.settings.mirrors.git}/{name}.git"


def _filled(tree: Tree, package: str, ref: str | None, lookup: Lookup) -> Tree:
    if tree.archive:
        return tree
    return Tree(_repo(tree, package, lookup), git.full_ref(tree.ref or ref or "HEAD"))


def _of_versions(build: Build, versions: list[str]) -> list[Offer]:
    return [
        Offer(version, python, cuda)
        for version in versions
        for cuda in _toolkits(build, version)
        for python in pythons_for(version)
    ]


def _toolkits(build: Build, torch: str | None) -> list[str | None]:
    """Return the CUDA versions that fit the build, among those this torch was released for."""
    if not build.cuda:
        return [None]
    known = [toolkit.cuda for toolkit in TOOLKITS]
    if torch:
        newer = numbers(torch) > numbers(RELEASES[-1].torch)
        release = release_of(torch) or (RELEASES[-1] if newer else None)
        known = list(release.cudas) if release else []
    of_that_major = [cuda for cuda in known if numbers(cuda)[0] == numbers(build.cuda)[0]]
    if "." in build.cuda:
        return [build.cuda] if of_that_major or not torch else []
    if not of_that_major and not torch:
        return [f"{build.cuda}.0"]
    return list(of_that_major)
