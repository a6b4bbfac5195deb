"""What can be known to fail before a build starts."""

from torchmatrix.model.errors import MachineError
from torchmatrix.model.recipe import Recipe
from torchmatrix.model.releases import driver_for, numbers


def check_driver(cuda: str, driver: str) -> None:
    needed = driver_for(cuda)
    if numbers(driver)[0] < needed:
        raise MachineError(
            f"CUDA {cuda} needs driver {needed} or newer and this host has {driver}",
            "upgrade it, choose an older CUDA, or pass --gpus none to run on the CPU only",
        )


def check_disk(recipe: Recipe, free: int | None) -> None:
    if free is not None and free < recipe.gigabytes * 1e9:
        raise MachineError(
            f"this build needs about {recipe.gigabytes:.0f} GB of disk and {free / 1e9:.1f} GB are "
            "free",
            "`torchmatrix clean` shows what can go",
        )
