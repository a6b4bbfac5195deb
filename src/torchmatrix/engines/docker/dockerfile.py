"""Dockerfiles from the templates in docker/templates, and the folders that they build in."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2

from torchmatrix.engines.scripts import write_certificates
from torchmatrix.model.engine import Install
from torchmatrix.model.recipe import Layer, Recipe, Step, scripts_of
from torchmatrix.model.settings import Settings
from torchmatrix.system.paths import asset

_WIDTH = 96


def _array(start: Sequence[str], rest: Iterable[str]) -> str:
    """Format a command in Docker's exec form. No shell reads that, so a user's text stays text."""
    lines = [""]
    for word in map(json.dumps, [*start, *rest]):
        if lines[-1] and len(lines[-1]) + len(word) > _WIDTH - 8:
            lines.append("")
        lines[-1] += f"{word}, "
    return "[" + "\\\n     ".join(lines).removesuffix(", ") + "]"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\$])', r"\\\1", " ".join(text.splitlines())) + '"'


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(asset("docker/templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        extended=_array, quoted=_quoted, scripts=lambda steps: " ".join(scripts_of(steps))
    )
    return templates


def _render(name: str, settings: Settings, **values: object) -> str:
    template = _templates().get_template(f"{name}.Dockerfile.j2")
    return template.render(mirrors=settings.mirror_args(), namespace=settings.namespace, **values)


def tools_dockerfile(base_image: str, settings: Settings) -> str:
    return _render("tools", settings, base_image=base_image)


def build_dockerfile(
    recipe: Recipe,
    base_image: str,
    toolchain_image: str | None,
    settings: Settings,
    env: Mapping[str, str] | None = None,
) -> str:
    """Return the Dockerfile of a build.

    Without a `toolchain_image`, a compiled build takes its wheels from the folder wheels/.
    """
    return _render(
        "build",
        settings,
        recipe=recipe,
        base_image=base_image,
        toolchain=recipe.toolchain if toolchain_image else None,
        toolchain_image=toolchain_image,
        env=env or {},
    )


def settings_dockerfile(image: str, env: Mapping[str, str]) -> str:
    return _render("settings", Settings(), image=image, env=env)


def application_lines(
    start: str, env: Mapping[str, str], command: Sequence[str], port: int | None, has_programs: bool
) -> str:
    """Return the end of a Dockerfile whose image runs the project in the folder project/."""
    values = {"start": start, "env": env, "command": command, "port": port}
    return _render("application", Settings(), has_programs=has_programs, **values)


def layer_dockerfile(
    layer: Layer, parent: Install, user: str, tools_image: str | None, settings: Settings
) -> str:
    return _render(
        "layer", settings, layer=layer, parent=parent, user=user, tools_image=tools_image
    )


def steps_of(recipe: Recipe) -> list[Step]:
    """Return every step that a complete Dockerfile of this recipe runs."""
    if not recipe.toolchain:
        return list(recipe.steps)
    compiles = [package.step for package in recipe.packages]
    return [*recipe.toolchain.steps, Step("", "fetch.sh"), *compiles, *recipe.steps]


def write_context(folder: Path, dockerfile: str, steps: Iterable[Step], settings: Settings) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "Dockerfile").write_text(dockerfile, encoding="utf-8")
    write_certificates(folder, settings)
    for name in ("step.sh", "apt.sh", "tools.sh", *scripts_of(steps)):
        shutil.copyfile(asset("docker/scripts") / name, folder / name)
