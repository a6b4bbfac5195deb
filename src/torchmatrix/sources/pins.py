"""Packages at the versions that were found in a build, for `export`."""

from collections.abc import Collection

from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Step, cuda_arguments, index_arguments

_CONDA = "conda:"


def conda_pins(fingerprint: Fingerprint) -> list[str]:
    return [
        f"{name.removeprefix(_CONDA)} =={version}"
        for name, version in fingerprint.packages.items()
        if name.startswith(_CONDA)
    ]


def wheel_pins(fingerprint: Fingerprint) -> list[str]:
    """Return pins for the packages that were installed as wheels.

    conda's packages have Python metadata too, but under other names, and are left out.
    """
    return [f"{name}=={fingerprint.packages[name]}" for name in fingerprint.wheels]


def pinned_conda_steps(fingerprint: Fingerprint, cuda: str | None) -> list[Step]:
    pins = conda_pins(fingerprint)
    why = "Python, and every conda package."
    return [Step(why, "conda.py", (*cuda_arguments(cuda), *pins))] if pins else []


def pinned_wheel_steps(
    fingerprint: Fingerprint, index: str | None = None, leave_out: Collection[str] = ()
) -> list[Step]:
    pins = [pin for pin in wheel_pins(fingerprint) if pin.partition("==")[0] not in leave_out]
    arguments = ("--no-deps", *index_arguments(index), *pins)
    return [Step("Every wheel.", "wheels.sh", arguments)] if pins else []
