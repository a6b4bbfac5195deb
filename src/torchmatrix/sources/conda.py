"""`conda`: conda-forge's packages. A mirror may hold only some, so the solver has the last word."""

import re
import shlex
from dataclasses import replace

from torchmatrix.model.build import Build, Platform, Resolved
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe, Step, cuda_arguments
from torchmatrix.model.releases import LAST_WHOLE_ON_CONDA, RELEASES, matches, numbers
from torchmatrix.sources.availability import (
    is_cuda11,
    is_newer,
    platform_problem,
    release_problem,
    system_python_problem,
)
from torchmatrix.sources.offer import Offer, pythons_for
from torchmatrix.sources.pins import conda_pins, pinned_conda_steps, pinned_wheel_steps
from torchmatrix.sources.recipe_key import key_of
from torchmatrix.sources.source import Source
from torchmatrix.sources.upstream.channel import packages_named, solver_conflict
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.system.secrets import start_of

_BUILD_STRING = re.compile(
    r"(?P<variant>(?:cpu|cuda(?P<major>\d\d)(?P<minor>\d))_(?:(?P<blas>mkl|generic)_)?)"
    r"py3(?P<python>\d+)(?![\dt])"
)
_LAST_FOR_CUDA11 = (2, 5)


class Conda(Source):
    def why_not(self, build: Build, platform: Platform) -> str | None:
        if problem := platform_problem(build, platform) or system_python_problem(build):
            return problem
        if is_cuda11(build) and build.blas != "mkl":
            return "conda-forge built CUDA 11 with MKL only"
        if is_cuda11(build) and is_newer(build, _LAST_FOR_CUDA11):
            return "conda-forge's last torch for CUDA 11 is 2.5.1"
        return release_problem(build)

    def origin(self, build: Build) -> str:
        return f"conda-forge ({build.blas})"

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        # Before build strings named the BLAS, x86 had MKL and the rest had a generic one.
        unnamed_blas = "mkl" if lookup.platform.machine == "x86_64" else "generic"
        offers = set()
        for version, build_string in packages_named("pytorch", lookup):
            parts = _BUILD_STRING.match(build_string)
            if not parts or (parts["blas"] or unnamed_blas) != _blas_variant(build):
                continue
            cuda = f"{parts['major']}.{parts['minor']}" if parts["major"] else None
            is_same_cuda = matches(build.cuda, cuda) if build.cuda and cuda else build.cuda == cuda
            if is_same_cuda:
                variant = f"{parts['variant']}py*"
                offers.add(Offer(version, f"3.{parts['python']}", cuda, variant=variant))
        return sorted(offers, key=repr)

    def table_offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        variant = f"cuda{build.cuda.replace('.', '')}*" if build.cuda else "cpu"
        last: tuple[int, ...] = _LAST_FOR_CUDA11
        if not is_cuda11(build):
            variant += f"_{_blas_variant(build)}*"
            last = LAST_WHOLE_ON_CONDA
        return [
            Offer(release.torch, python, build.cuda, variant=variant)
            for release in RELEASES
            if numbers(release.torch)[:2] <= last
            for python in pythons_for(release.torch)
        ]

    def conflict(self, build: Build, offer: Offer, lookup: Lookup) -> str | None:
        cause = solver_conflict(_specs(build, offer), offer.cuda, lookup)
        return f"no conda package solves:\n{start_of(cause, 1500)}" if cause else None

    def resolve(self, build: Build, offer: Offer, lookup: Lookup) -> Resolved:
        return replace(super().resolve(build, offer, lookup), conda_specs=_specs(build, offer))

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        build = resolved.build
        arguments = (*cuda_arguments(resolved.cuda), *resolved.conda_specs)
        steps = (Step("Python and PyTorch.", "conda.py", arguments),)
        side = f"CUDA {resolved.cuda}" if resolved.cuda else "CPU"
        return Recipe(
            key=key_of(steps, base_image, build.system_packages),
            summary=f"torch {resolved.torch} from conda-forge, {side}, {build.blas}, "
            f"Python {resolved.python}",
            base_image=base_image,
            system_packages=build.system_packages,
            steps=steps,
            gigabytes=16 if build.cuda else 4,
        )

    def pinned_steps(self, recipe: Recipe, resolved: Resolved, found: Fingerprint) -> list[Step]:
        return pinned_conda_steps(found, resolved.cuda) + pinned_wheel_steps(found)

    def install_command(self, resolved: Resolved, found: Fingerprint) -> str:
        notable = ("python", "pytorch", "libblas", *resolved.build.libraries)
        pins = [pin for pin in conda_pins(found) if pin.split()[0] in notable]
        specs = [pin.replace(" ==", "=").replace(" ", "=") for pin in pins]
        cuda = f"CONDA_OVERRIDE_CUDA={resolved.cuda} " if resolved.cuda else ""
        return cuda + shlex.join(["conda", "create", "-n", "torch", "-c", "conda-forge", *specs])


def _specs(build: Build, offer: Offer) -> tuple[str, ...]:
    # The build string is pinned, since the solver would otherwise be free to pick a CPU package.
    specs = [f"python {offer.python}.*", f"pytorch =={offer.torch} {offer.variant}"]
    specs.append(f"libblas * *{build.blas}")
    # Older releases need packaging to compare versions, and do not say so.
    specs += ["numpy <2", "packaging"] if numbers(offer.torch or "") < (2, 3) else ["numpy"]
    return (*specs, *build.libraries)


def _blas_variant(build: Build) -> str:
    return "mkl" if build.blas == "mkl" else "generic"
