"""`export`: a build as it was measured, to deploy: a pinned Dockerfile, its settings, a command."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from torchmatrix.arguments.flags import Flag
from torchmatrix.arguments.recalled import open_named
from torchmatrix.arguments.shared import VersionsFrom, VersionsRequest, out_flag
from torchmatrix.builder.preloads import preload_recipe
from torchmatrix.builder.prepared import ReadyBuild
from torchmatrix.commands.export.cases import Needs, fastest_case, needs_of
from torchmatrix.commands.export.packages import from_an_index, with_direct_packages
from torchmatrix.commands.export.project import CODE, Application, write_application
from torchmatrix.engines.docker import dockerfile
from torchmatrix.engines.docker.images import base_for_export
from torchmatrix.engines.wheels import wheel_folder
from torchmatrix.matrix.cases import expand
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.devices import CPU, GPU
from torchmatrix.model.errors import BuildError, InputError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.names import slug
from torchmatrix.model.options import OPTIONS
from torchmatrix.model.preloads import preloads_of, worker_env
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.recipe import Recipe
from torchmatrix.model.run import Run
from torchmatrix.model.secrets import may_be_secret
from torchmatrix.model.settings import Settings
from torchmatrix.model.variation import Variation
from torchmatrix.runner.records import case_record, host_record
from torchmatrix.sources import source_of
from torchmatrix.sources.pins import conda_pins, wheel_pins
from torchmatrix.store.atomic_files import save_files
from torchmatrix.store.settings import load_variation
from torchmatrix.system import console
from torchmatrix.system.scratch import scratch

_MARK = ".torchmatrix-export"


@dataclass(frozen=True, kw_only=True)
class ExportRequest(VersionsRequest):
    build: Annotated[str, Flag("the build to export", "BUILD", positional=True)]
    out: Annotated[Path | None, out_flag("export/BUILD")] = None
    tuned: Annotated[
        Path | None, Flag("with the settings that tune confirmed there", "DIR", Path)
    ] = None
    run_folder: VersionsFrom = None


def export(request: ExportRequest) -> int:
    """Write a Dockerfile whose image runs your workload in a build, just as it was measured."""
    variation = load_variation(request.tuned) if request.tuned else Variation()
    run_folder = request.tuned / "confirmation" if request.tuned else request.run_folder
    with open_named(request, [request.build], run_folder, needs_recipes=True) as named:
        matrix, builder, [build], stored = named.matrix, named.builder, named.builds, named.stored
        folder = request.out or Path("export", slug(build.name))
        if not (folder / _MARK).exists() and any(folder.glob("*")):
            raise InputError(f"{folder} is not empty, and is no export", "give --out a new folder")
        [ready] = builder.prepare_all([variation.applied(build, build.name)])
        application = None
        if ready.recipe or build.image:  # An interpreter on the host gets no Dockerfile.
            save_files(folder, {_MARK: ""})  # This keeps the export out of its own copy.
            earlier = named.earlier if build.code else None
            application = write_application(matrix.workloads, folder, earlier)
    run = stored[1] if stored else None
    # A run from another kind of machine says nothing about the install on this one, so it is
    # ignored unless the user has named it.
    if run and not run_folder and run.host.kind != host_record(ready, builder.engine).kind:
        run = None
    fingerprint = from_an_index(_as_measured(ready, run))
    needs = _needs(request, matrix, build, stored if run else None)
    ready = ready.varied(build.name, Variation(options=needs.options))

    allocator = matrix.allocator or (run.plan.allocator if run else None)
    env = _environment(ready.build, allocator, matrix.env)
    written = _write_settings(ready.build, fingerprint, env, folder)
    if ready.recipe:
        recipe = _pinned(ready.recipe, ready.resolved, fingerprint, needs)
        with scratch() as work:
            recipe = with_direct_packages(recipe, ready, matrix.settings, work)
            _write_context(recipe, env, matrix.settings, builder.engine.name, folder)
        written.insert(0, "Dockerfile")
    elif build.image:
        save_files(folder, {"Dockerfile": dockerfile.settings_dockerfile(build.image, env)})
        written.insert(0, "Dockerfile")
    if application:
        _add_application(application, env, folder)
        written.append(f"{CODE}/")
    _print_usage(ready, fingerprint, written, folder, application)
    return 0


def _add_application(application: Application, settings: Mapping[str, str], folder: Path) -> None:
    paths = [posixpath.normpath(f"/app/{relative}") for relative in application.import_folders]
    paths += [settings["PYTHONPATH"]] if "PYTHONPATH" in settings else []
    env = {"HOME": "/home/app", "USER": "app", **({"PYTHONPATH": ":".join(paths)} if paths else {})}
    lines = dockerfile.application_lines(
        posixpath.normpath(f"/app/{application.start}"),
        {**env, **_without_credentials(application.env)},
        application.command,
        application.port,
        application.has_programs,
    )
    with (folder / "Dockerfile").open("a", encoding="utf-8") as file:
        file.write(lines)


def _needs(
    request: ExportRequest, matrix: Matrix, build: Build, stored: tuple[Path, Run] | None
) -> Needs:
    """Return what the measured cases need, unless the flags describe cases of their own."""
    if stored and not (request.workload or request.sweep):
        folder, run = stored
        return needs_of(run.cases, request.case or fastest_case(build.name, run, folder))
    cases = expand(matrix.workloads, matrix.devices or [GPU if build.cuda else CPU])
    return needs_of([case_record(case, None) for case in cases], request.case)


def _as_measured(ready: ReadyBuild, run: Run | None) -> Fingerprint:
    records = {record.name: record for record in run.builds} if run else {}
    record = records.get(ready.build.name)
    # The user's own environment has been installed anew, with the same packages.
    if not (record and record.fingerprint) or (ready.recipe and record.source == "existing"):
        return ready.fingerprint
    if record.recipe != (ready.recipe.key if ready.recipe else None):
        raise InputError(
            f"{record.name} has changed since it was measured",
            "measure it again, or export it as it is now with --refresh",
        )
    return record.fingerprint


def _environment(
    build: Build, allocator: str | None, user_env: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables to export, without credentials. `user_env` has those of --env."""
    env = {name: text for name, text in worker_env(build, allocator).items() if text is not None}
    if isinstance(threads := build.options.get("threads"), int):
        env["OMP_NUM_THREADS"] = env["MKL_NUM_THREADS"] = str(threads)
    return _without_credentials({**user_env, **env})


def _without_credentials(env: Mapping[str, str]) -> dict[str, str]:
    secrets = [name for name, text in env.items() if may_be_secret(name, text)]
    if secrets:
        console.say(f"These may be credentials, so set them yourself: {', '.join(secrets)}")
    if broken := [name for name, text in env.items() if len(text.splitlines()) > 1]:
        console.say(f"A Dockerfile gets spaces for the line breaks in {', '.join(broken)}.")
    return {name: text for name, text in env.items() if name not in secrets}


def _write_settings(
    build: Build, fingerprint: Fingerprint, env: Mapping[str, str], folder: Path
) -> list[str]:
    """Write the settings files that have something to say, and return their names."""
    exports = [f"export {name}={shlex.quote(text)}" for name, text in env.items()]
    files = {
        # This file is always written, because scripts may source it.
        "settings.sh": exports or ["# It was measured with no variable set."],
        "settings.py": _code(build),
        "requirements.txt": wheel_pins(fingerprint),
        "conda.txt": conda_pins(fingerprint),
    }
    for name in files:
        (folder / name).unlink(missing_ok=True)
    texts = {name: "\n".join(lines) + "\n" for name, lines in files.items() if lines}
    save_files(folder, {_MARK: "", **texts})
    return list(texts)


def _code(build: Build) -> list[str]:
    lines = []
    if source_of(build).uses_extension:
        lines += ["import intel_extension_for_pytorch as ipex", "model = ipex.optimize(model)"]
    for name, option in OPTIONS.items():
        if build.options.get(name, option.neutral) != option.neutral:
            lines.append(option.line(build.options[name]))
    return ["import torch", *lines] if lines else []


def _pinned(recipe: Recipe, resolved: Resolved, fingerprint: Fingerprint, needs: Needs) -> Recipe:
    """Return the recipe with every package pinned, and with what the workers were given besides."""
    build = resolved.build
    prefix, *rest = source_of(build).pinned_steps(recipe, resolved, fingerprint)
    preloads = preloads_of(build)
    preload_steps = [step for preload in preloads for step in preload_recipe(preload).steps]
    recipe = replace(recipe, steps=(prefix, *preload_steps, *rest))
    if preloads:
        paths = [f"$PREFIX/{preload.path}" for preload in preloads]
        if "LD_PRELOAD" in recipe.env:
            paths.append(recipe.env["LD_PRELOAD"])
        recipe = replace(recipe, env={**recipe.env, "LD_PRELOAD": ":".join(paths)})
    if needs.compiles or build.options.get("mode") == "compile":
        recipe = replace(recipe, system_packages=(*recipe.system_packages, "g++"))
    return recipe


def _write_context(
    recipe: Recipe, env: Mapping[str, str], settings: Settings, engine: str, folder: Path
) -> None:
    base = base_for_export(recipe.base_image, settings)
    text = dockerfile.build_dockerfile(recipe, base, None, settings, env)
    dockerfile.write_context(folder, text, recipe.steps, settings)
    for name, path in recipe.files.items():
        shutil.copyfile(path, folder / name)
    for package in recipe.packages:
        kept = wheel_folder(package, engine)
        if not kept.exists():
            cause = f"the wheel of {package.name} was removed from the cache"
            raise BuildError(cause, "build it again")
        shutil.copytree(kept, folder / "wheels", dirs_exist_ok=True)


def _print_usage(
    ready: ReadyBuild,
    fingerprint: Fingerprint,
    written: list[str],
    folder: Path,
    application: Application | None,
) -> None:
    print(f"Wrote {', '.join(written)} in {folder}")
    if application and application.command:
        tag, port = re.sub("[^a-z0-9]+", "-", ready.build.name.lower()).strip("-"), application.port
        build = ["docker", "build", "--tag", tag or "workload", str(folder)]
        run = ["docker", "run", "--rm", *(["--gpus=all"] if fingerprint.gpu else [])]
        run += [f"--publish=127.0.0.1:{port}:{port}"] if port else []
        print(
            f"Build and run it with:\n    {shlex.join(build)}\n    {shlex.join([*run, build[3]])}"
        )
    elif "Dockerfile" in written:
        print(f"Build it with:\n    {shlex.join(['docker', 'build', str(folder)])}")
    if command := source_of(ready.build).install_command(ready.resolved, fingerprint):
        print(f"Or install the same torch with:\n    {command}")
    for preload in preloads_of(ready.build):
        where = "The image does; elsewhere" if ready.recipe else "For that"
        print(
            f"It preloads {preload.library}. {where}, install {preload.package} and set LD_PRELOAD."
        )
    if "settings.py" in written:
        print("Your program needs the lines in settings.py.")
