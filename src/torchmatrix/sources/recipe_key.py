"""Keys that change exactly when the outcome of some steps could."""

from collections.abc import Sequence

from torchmatrix.model.names import digest
from torchmatrix.model.recipe import Step, scripts_of
from torchmatrix.system.paths import asset, file_digest


def key_of(steps: Sequence[Step], *inputs: object) -> str:
    """Mirrors and proxies are left out: they change the route and not the result."""
    scripts = [file_digest(asset("docker/scripts") / name) for name in scripts_of(steps)]
    return digest([(step.script, step.args) for step in steps], scripts, inputs)
