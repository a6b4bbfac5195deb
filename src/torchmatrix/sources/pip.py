"""`pip`: a wheel from PyTorch's index, from PyPI in its place, or from the user."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from torchmatrix.model.build import LATEST, Build, Platform, Resolved
from torchmatrix.model.cards import Capability, runs_on
from torchmatrix.model.dependencies import companions_among
from torchmatrix.model.errors import BuildError, UnreachableError
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe, Step, index_arguments
from torchmatrix.model.releases import (
    BLAS_NAMES,
    RELEASES,
    matches,
    numbers,
    numpy_for,
    release_of,
    wheel_archs,
    wheel_blas,
)
from torchmatrix.sources.availability import platform_problem
from torchmatrix.sources.offer import Offer, pythons_for
from torchmatrix.sources.pins import pinned_conda_steps, pinned_wheel_steps, wheel_pins
from torchmatrix.sources.recipe_key import key_of
from torchmatrix.sources.source import INSTALL_KEYS, KeyConflictError, Source
from torchmatrix.sources.upstream.indexes import wheel_versions, wheels_on
from torchmatrix.sources.upstream.libraries import library_release
from torchmatrix.sources.upstream.lookup import Lookup
from torchmatrix.sources.upstream.pypi import cuda_on_pypi
from torchmatrix.system.paths import file_digest

_KNOWN_CUDAS = sorted({cuda for release in RELEASES for cuda in release.cudas}, key=numbers)


class Pip(Source):
    keys: tuple[str, ...] = (*INSTALL_KEYS, "wheel", "index")
    takes_companions = True

    def is_custom(self, build: Build) -> bool:
        return bool(build.wheel or build.index)

    def check_keys(self, build: Build, given: Collection[str]) -> None:
        if build.wheel and build.index:
            raise KeyConflictError("index", 'give "wheel" or "index", not both')
        super().check_keys(build, given)

    def usual_blas(self, platform: Platform) -> str | None:
        """Return MKL on x86-64, or else None.

        On Arm the BLAS depends on whether PyPI's wheel has to stand in.
        """
        return "mkl" if platform.machine == "x86_64" else None

    def platform_problem(self, build: Build, platform: Platform) -> str | None:
        linked = wheel_blas(platform, has_cuda=bool(build.cuda))
        if build.blas not in (None, linked):
            cause = f"the wheels for {platform.conda_subdir} have {BLAS_NAMES[linked]} built in"
            return platform_problem(build, platform) or f"{cause}; use conda or source"
        return platform_problem(build, platform)

    def why_not(self, build: Build, platform: Platform) -> str | None:
        return super().why_not(build, platform) or _cuda_problem(build)

    def offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        if build.wheel:
            return [_of_file(build.wheel, lookup.platform)]
        if build.index:
            wheels = wheels_on(build.index, "torch", lookup)
            if not wheels:
                cause = f"{build.index} has no torch wheel for this platform"
                raise BuildError(cause, "check `index`")
            return [Offer(torch, python, index=build.index) for torch, python in wheels]
        try:
            return _of_pytorch(build, lookup)
        except UnreachableError:
            return _of_pypi(build, lookup)

    def table_offers(self, build: Build, lookup: Lookup) -> list[Offer]:
        offers = []
        for release in RELEASES:
            cudas: list[str | None] = [None]
            if build.cuda:
                cudas = [cuda for cuda in release.cudas if matches(build.cuda, cuda)]
            offers += [
                Offer(release.torch, python, cuda, build.index or _index(cuda, lookup))
                for python in pythons_for(release.torch)
                for cuda in cudas
            ]
        return offers

    def runs_on(self, build: Build, offer: Offer, capability: Capability) -> bool:
        archs = wheel_archs(offer.torch or "", offer.cuda or "")
        return runs_on(archs, capability) and super().runs_on(build, offer, capability)

    def resolve(self, build: Build, offer: Offer, lookup: Lookup) -> Resolved:
        resolved = super().resolve(build, offer, lookup)
        # If the index cannot be reached, the installer chooses the libraries' versions.
        with suppress(UnreachableError):
            libraries = {
                name: library_release(name, offer.torch or "", offer.index, lookup)
                for name in build.libraries
            }
            resolved = replace(resolved, libraries=libraries)
        file = _local_wheel(build)
        if file is None:
            return resolved
        stat = file.stat()  # Reading a gigabyte is slow, so the digest is cached.
        question = ("digest", str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        content = lookup.answers.recall(question, lambda: file_digest(file))
        return replace(resolved, wheel_digest=content)

    def recipe(self, resolved: Resolved, base_image: str) -> Recipe:
        return wheel_recipe(resolved, base_image)

    def pinned_steps(self, recipe: Recipe, resolved: Resolved, found: Fingerprint) -> list[Step]:
        steps = pinned_conda_steps(found, cuda=None) or [recipe.steps[0]]
        if not resolved.build.wheel:
            return steps + pinned_wheel_steps(found, resolved.index)
        # A wheel of the user's own is in no index, and a file pins itself.
        torch_step = Step("PyTorch.", "wheels.sh", ("--no-deps", _torch_requirement(resolved)))
        return [*steps, *pinned_wheel_steps(found, leave_out=["torch"]), torch_step]

    def install_command(self, resolved: Resolved, found: Fingerprint) -> str:
        build = resolved.build
        pins = [pin for pin in wheel_pins(found) if pin.startswith(("torch", "intel", "numpy="))]
        if build.wheel:
            file = _local_wheel(build)
            others = [pin for pin in pins if not pin.startswith("torch==")]
            pins = [file.name if file else build.wheel, *others]
        index = ["--extra-index-url", resolved.index] if resolved.index else []
        return shlex.join(["pip", "install", *index, *(pins or [f"torch=={found.torch}"])])


def wheel_recipe(
    resolved: Resolved,
    base_image: str,
    *,
    extras: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    label: str = "",
) -> Recipe:
    """Return the recipe that installs torch from a wheel.

    `extras` are further requirements, and `label` names them in the summary.
    """
    build, torch, env = resolved.build, resolved.torch or "", env or {}
    wanted = [_torch_requirement(resolved)]
    for library in build.libraries:
        version = resolved.libraries.get(library)
        wanted.append(f"{library}=={version}" if version else library)
    wanted += [*extras, numpy_for(torch)]

    if resolved.python == "system":
        python = Step("The system's Python.", "venv.sh")
    else:
        spec = f"python {resolved.python}.*"
        python = Step("Python, as the conda builds have it.", "conda.py", (spec,))
    index = index_arguments(resolved.index)
    steps: tuple[Step, ...] = (python, Step("PyTorch.", "wheels.sh", (*index, *wanted)))
    # torch finds these beside itself, so they cannot go on top with the other packages.
    if companions := companions_among(build.packages):
        steps += (
            Step("In place of torch's own.", "wheels.sh", (*index, "--no-deps", *companions)),
        )

    origin = "a wheel index" if resolved.index else "PyPI"
    if build.wheel:
        origin = "a wheel file"
    file = _local_wheel(build)
    return Recipe(
        key=key_of(steps, base_image, build.system_packages, resolved.wheel_digest, env),
        summary=f"torch {torch}{label} from {origin}, Python {resolved.python}",
        base_image=base_image,
        system_packages=build.system_packages,
        steps=steps,
        files={file.name: file} if file else {},
        steps_with_files=len(steps) - 1,
        env=env,
        gigabytes=12 if build.cuda or resolved.substitution else 3,
    )


def _local_wheel(build: Build) -> Path | None:
    return Path(build.wheel) if build.wheel and build.wheel.startswith("/") else None


def _torch_requirement(resolved: Resolved) -> str:
    if file := _local_wheel(resolved.build):
        return f"./{file.name}"
    return resolved.build.wheel or f"torch=={resolved.torch}"


def _cuda_problem(build: Build) -> str | None:
    if not build.cuda:
        return None
    if build.torch == LATEST:
        subject, offered = "PyTorch", _KNOWN_CUDAS
        # This CUDA is newer than our tables, so we cannot tell.
        if numbers(build.cuda) > numbers(offered[-1]):
            return None
    elif release := release_of(build.torch):
        subject, offered = f"torch {build.torch}", list(release.cudas)
    else:
        return None
    if any(matches(build.cuda, cuda) for cuda in offered):
        return None
    return f"{subject} has no wheels for CUDA {build.cuda}, only for {', '.join(offered)}"


def _index(cuda: str | None, lookup: Lookup) -> str:
    return f"{lookup.settings.mirrors.pytorch}/{'cu' + cuda.replace('.', '') if cuda else 'cpu'}"


def _of_pytorch(build: Build, lookup: Lookup) -> list[Offer]:
    # The cpu index always exists, so a refusal there is a closed network and not a missing variant.
    if not wheels_on(_index(None, lookup), "torch", lookup, optional=True):
        raise UnreachableError("PyTorch's index lists nothing")
    cudas: list[str | None] = [None]
    if build.cuda:
        # Each CUDA version has an index, and one that does not exist lists nothing.
        minors: list[str | None] = [f"{build.cuda}.{minor}" for minor in range(10)]
        cudas = [build.cuda] if "." in build.cuda else minors
    return [
        Offer(torch, python, cuda, _index(cuda, lookup))
        for cuda in cudas
        for torch, python in wheels_on(_index(cuda, lookup), "torch", lookup, optional=True)
    ]


def _of_pypi(build: Build, lookup: Lookup) -> list[Offer]:
    offers = []
    for torch, python in wheels_on(lookup.settings.mirrors.pypi, "torch", lookup):
        cuda = cuda_on_pypi(torch, lookup)
        note = f"PyTorch's index could not be reached, so this is PyPI's wheel of torch {torch}"
        note += f", which is built for CUDA {cuda}" if cuda else ""
        offer = Offer(torch, python, substitution=note)
        if not build.cuda:
            if build.blas in (None, wheel_blas(lookup.platform, has_cuda=bool(cuda))):
                offers.append(offer)
        elif cuda and numbers(cuda)[0] == numbers(build.cuda)[0]:
            offers.append(replace(offer, cuda=cuda))
    # An exact CUDA version is kept where PyPI has it.
    return [
        candidate
        for candidate in offers
        if build.cuda and matches(build.cuda, candidate.cuda or "")
    ] or offers


def _of_file(place: str, platform: Platform) -> Offer:
    name = unquote(place.rpartition("/")[2])
    if place.startswith("/") and not Path(place).is_file():
        raise BuildError(f"the wheel {name} does not exist", 'check "wheel" in the matrix file')
    versions = wheel_versions(name, platform, prereleases=True)
    if versions is None:
        raise BuildError(
            f"{name} is not a wheel for CPython on {platform.system} {platform.machine}"
        )
    return Offer(*versions)
