"""conda-forge's packages."""

from torchmatrix.model.build import Resolved
from torchmatrix.model.recipe import Recipe, Step
from torchmatrix.recipes.keys import key_of


def recipe(resolved: Resolved, base_image: str) -> Recipe:
    build = resolved.build
    cuda = ("--cuda", resolved.cuda) if resolved.cuda else ()
    steps = (Step("Python and PyTorch.", "conda.py", (*cuda, *resolved.conda_specs)),)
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
