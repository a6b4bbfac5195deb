"""What exists, as data. A version newer than these tables is tried, not refused."""

from dataclasses import dataclass

from torchmatrix.model.build import Platform


def numbers(version: str) -> tuple[int, ...]:
    """Return the leading numbers of a version: 2.6.0a0+git1 gives (2, 6, 0)."""
    leading_numbers = []
    for part in version.split("."):
        digits = part[: len(part) - len(part.lstrip("0123456789"))]
        if digits:
            leading_numbers.append(int(digits))
        if digits != part:
            break
    return tuple(leading_numbers)


def matches(asked: str, version: str) -> bool:
    """Return whether `version` is `asked` or a release of it: 2.1 matches 2.1.2 and not 2.10."""
    return numbers(version)[: len(numbers(asked))] == numbers(asked)


@dataclass(frozen=True)
class Release:
    torch: str  # the last patch release of its series
    pythons: tuple[int, int]  # oldest and newest 3.x
    cudas: tuple[str, ...]  # PyTorch's index has wheels for these versions of CUDA.
    pypi_cuda: str
    # PyTorch calls this version of CUDA experimental, and its index lacks some domain libraries.
    experimental: str = ""


RELEASES = (
    Release("1.13.1", (8, 10), ("11.6", "11.7"), "11.7"),
    Release("2.0.1", (8, 11), ("11.7", "11.8"), "11.7"),
    Release("2.1.2", (8, 11), ("11.8", "12.1"), "12.1"),
    Release("2.2.2", (8, 12), ("11.8", "12.1"), "12.1"),
    Release("2.3.1", (8, 12), ("11.8", "12.1"), "12.1"),
    Release("2.4.1", (8, 12), ("11.8", "12.1", "12.4"), "12.1"),
    Release("2.5.1", (9, 13), ("11.8", "12.1", "12.4"), "12.4"),
    Release("2.6.0", (9, 13), ("11.8", "12.4", "12.6"), "12.4"),
    Release("2.7.1", (9, 13), ("11.8", "12.6", "12.8"), "12.6"),
    Release("2.8.0", (9, 13), ("12.6", "12.8", "12.9"), "12.8"),
    Release("2.9.1", (10, 14), ("12.6", "12.8", "13.0"), "12.8"),
    Release("2.10.0", (10, 14), ("12.6", "12.8", "13.0"), "12.8"),
    Release("2.11.0", (10, 14), ("12.6", "12.8", "13.0"), "13.0"),
    Release("2.12.1", (10, 14), ("12.6", "13.0", "13.2"), "13.0", "13.2"),
    Release("2.13.0", (10, 14), ("12.6", "12.9", "13.0", "13.2"), "13.0", "13.2"),
    Release("2.14.1", (10, 14), ("12.6", "13.0", "13.2"), "13.0"),
    Release("2.15.0", (11, 15), ("13.0", "13.2"), "13.2"),
    Release("2.16.0", (11, 15), ("13.0", "13.2", "13.4"), "13.2", "13.4"),
)
OLDEST = (1, 13)
LAST_TORCHTEXT = (2, 3)
LAST_CUDA11 = (2, 7)
# conda-forge lags behind, and adds the Pythons of a newer release one by one.
LAST_WHOLE_ON_CONDA = (2, 13)
FIRST_ARM_CUDA_ON_PYPI = (2, 11)
MINIMUM_DRIVER = {11: 450, 12: 525, 13: 580}


def driver_for(cuda: str) -> int:
    return MINIMUM_DRIVER.get(numbers(cuda)[0], max(MINIMUM_DRIVER.values()))


def release_of(torch: str) -> Release | None:
    return next(
        (release for release in RELEASES if numbers(release.torch)[:2] == numbers(torch)[:2]), None
    )


@dataclass(frozen=True)
class Toolkit:
    """A Toolkit has what a compile needs to know about a CUDA version."""

    cuda: str
    image: str  # NVIDIA's tag, with {} for devel or runtime
    archs: str


_TO_HOPPER = "5.0;6.0;7.0;7.5;8.0;8.6;9.0"
_TO_BLACKWELL = "7.5;8.0;8.6;9.0;10.0;12.0+PTX"
TOOLKITS = (
    Toolkit("11.7", "11.7.1-cudnn8-{}-ubuntu22.04", "5.0;6.0;7.0;7.5;8.0;8.6+PTX"),
    Toolkit("11.8", "11.8.0-cudnn8-{}-ubuntu22.04", _TO_HOPPER),
    Toolkit("12.1", "12.1.1-cudnn8-{}-ubuntu22.04", _TO_HOPPER),
    Toolkit("12.4", "12.4.1-cudnn-{}-ubuntu22.04", _TO_HOPPER),
    Toolkit("12.6", "12.6.3-cudnn-{}-ubuntu22.04", _TO_HOPPER),
    Toolkit("12.8", "12.8.1-cudnn-{}-ubuntu24.04", _TO_BLACKWELL),
    Toolkit("12.9", "12.9.1-cudnn-{}-ubuntu24.04", _TO_BLACKWELL),
    Toolkit("13.0", "13.0.2-cudnn-{}-ubuntu24.04", _TO_BLACKWELL),
    Toolkit("13.2", "13.2.1-cudnn-{}-ubuntu24.04", _TO_BLACKWELL),
)


def toolkit_of(cuda: str) -> Toolkit:
    known = next((toolkit for toolkit in TOOLKITS if toolkit.cuda == cuda), None)
    archs = _TO_BLACKWELL if numbers(cuda) >= (12, 8) else _TO_HOPPER
    return known or Toolkit(cuda, cuda + ".0-cudnn-{}-ubuntu24.04", archs)


def wheel_archs(torch: str, cuda: str) -> str:
    """Return the architectures that PyTorch's own wheels have code for."""
    has_volta = (12, 8) <= numbers(cuda) < (13,) and (2, 8) <= numbers(torch)[:2] <= (2, 10)
    return f"7.0;{_TO_BLACKWELL}" if has_volta else toolkit_of(cuda).archs


BLAS_NAMES = {"mkl": "MKL", "openblas": "OpenBLAS", "blis": "BLIS"}
BLAS_NAMES |= {"accelerate": "Accelerate", "nvpl": "NVPL"}


def wheel_blas(platform: Platform, *, has_cuda: bool) -> str:
    """Return the BLAS that PyTorch's own wheels are linked against."""
    if platform.machine == "x86_64":
        return "mkl"
    if platform.system == "darwin":
        return "accelerate"
    return "nvpl" if has_cuda else "openblas"


LIBRARY_REPOS = {"torchvision": "vision", "torchaudio": "audio", "torchtext": "text"}
TORCH_AND_LIBRARIES = ("torch", *LIBRARY_REPOS)


def transformers_for(torch: str) -> str:
    """Return a requirement for the releases of transformers that accept this torch.

    Each release ignores a torch that it finds too old, and pip cannot tell.
    """
    for oldest_torch, limit in (((2, 6), ""), ((2, 2), "<5"), ((2, 1), "<4.56"), ((2, 0), "<4.52")):
        if numbers(torch) >= oldest_torch:
            return f"transformers{limit}"
    return "transformers<4.47"


def numpy_for(torch: str | None) -> str:
    return "numpy<2" if torch and numbers(torch) < (2, 3) else "numpy"
