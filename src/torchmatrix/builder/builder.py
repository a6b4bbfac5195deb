"""Resolves, installs and checks builds. One that fails does not stop the others."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torchmatrix.builder.check import mismatches
from torchmatrix.builder.launcher import Launcher
from torchmatrix.builder.layer import layer_for, needs_transformers_limit, torchbench_tree
from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.packages import (
    culprits,
    for_an_existing_build,
    looked_up,
    unmet_pins_note,
    without_the_projects,
)
from torchmatrix.builder.parallel import in_parallel
from torchmatrix.builder.preflight import card_problem, check_compile, check_disk
from torchmatrix.builder.prepared import FailedBuild, Prepared, ReadyBuild, ready_among
from torchmatrix.builder.probe import probe
from torchmatrix.builder.resolve import Resolutions, resolve
from torchmatrix.engines.choose import choose_engine
from torchmatrix.matrix.cases import expand
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.cards import driver_problem
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies
from torchmatrix.model.engine import Engine, Install
from torchmatrix.model.errors import BuildError, TorchmatrixError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.recipe import Layer, Recipe
from torchmatrix.model.releases import numbers
from torchmatrix.model.secrets import FromHost
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.sources import may_have_cuda, recipe_for, source_of
from torchmatrix.sources.compile_recipe import nvidia_image
from torchmatrix.sources.upstream.lookup import Lookup, open_lookup
from torchmatrix.system import console, locks
from torchmatrix.system.gpus import visible_gpus
from torchmatrix.system.paths import cache, write_atomically


@dataclass(frozen=True)
class _Extras:
    """What goes on top of one build."""

    wanted: Dependencies
    make_layer: Callable[[Dependencies], Layer | None]


@dataclass(frozen=True)
class Builder:
    launcher: Launcher
    lookup: Lookup
    workloads: tuple[Workload, ...]  # whose requirements go on top of each build
    # By build, where they are not those of the workloads' own files.
    dependencies: Mapping[str, Dependencies] = field(default_factory=dict)

    @property
    def engine(self) -> Engine:
        return self.launcher.engine

    def prepare(self, builds: Sequence[Build], *, fresh_probe: bool = False) -> list[Prepared]:
        """Without `fresh_probe`, a build that has been probed before starts no worker."""
        cases = expand(self.workloads, ["cpu"])
        torchbench = torchbench_tree(self.workloads, self.lookup)
        with locks.building():
            resolved = self._resolve(builds)
            wanted = {build.name: self._wanted_by(build) for build in builds}
            is_limited = any(needs_transformers_limit(cases, each) for each in wanted.values())
            oldest = self._oldest_torch(resolved) if is_limited else None
            with console.live_status() as status:

                def prepare_one(build: Build) -> Prepared:
                    log = BuildLog(build.name, self.lookup.settings, status)
                    make_layer = partial(layer_for, build, cases, torchbench, oldest)
                    extras = _Extras(wanted[build.name], make_layer)
                    return self._attempt(build, resolved[build.name], extras, log, fresh_probe)

                return in_parallel(builds, prepare_one)

    def prepare_all(self, builds: Sequence[Build]) -> list[ReadyBuild]:
        """For a command that has no use for some builds without the others."""
        prepared = self.prepare(builds, fresh_probe=True)
        for build in prepared:
            if isinstance(build, FailedBuild):
                raise type(build.error)(f"{build.build.name} could not be built", "see above")
        return ready_among(prepared)

    def built_already(self, builds: Sequence[Build]) -> set[str]:
        """The names of those that `prepare` would find on the engine."""
        return {
            name
            for name, resolved in self._resolve(builds).items()
            if isinstance(resolved, Resolved)
            and source_of(resolved.build).installs
            and self._as_built(resolved)
        }

    def _resolve(self, builds: Sequence[Build]) -> Resolutions:
        card = self.launcher.card() if any(build.cuda for build in builds) else None
        python = dependencies_of(self.workloads).python
        return resolve(builds, self.lookup, card=card, python=python)

    def _wanted_by(self, build: Build) -> Dependencies:
        own = self.dependencies.get(build.name)
        return dependencies_of(self.workloads) if own is None else own

    def _oldest_torch(self, resolutions: Resolutions) -> str | None:
        versions = []
        for resolved in resolutions.values():
            if isinstance(resolved, TorchmatrixError):
                continue
            if resolved.torch:
                versions.append(resolved.torch)
            elif not source_of(resolved.build).installs:
                with suppress(TorchmatrixError):  # reported when the build is prepared
                    install = self.engine.adopt(resolved.build)
                    probed = probe(self.launcher, resolved.build, install, fresh=False)
                    versions.append(probed.fingerprint.torch)
        return min(versions, key=numbers, default=None)

    def _attempt(
        self,
        build: Build,
        resolved: Resolved | TorchmatrixError,
        extras: _Extras,
        log: BuildLog,
        fresh_probe: bool,
    ) -> Prepared:
        try:
            if isinstance(resolved, TorchmatrixError):
                raise resolved
            ready = self._make_ready(self._with_toolkit(resolved), extras, log, fresh_probe)
        except (TorchmatrixError, OSError) as error:
            return FailedBuild(build, log.report_failure(error))
        finally:
            log.end()
        state = f"built in {console.clock(ready.seconds or 0)}" if ready.is_new else "up to date"
        found = ready.fingerprint
        console.say(
            f"{build.name}: {state} (torch {found.torch}, {found.blas}, Python {found.python})"
        )
        if ready.resolved.substitution:
            console.say(f"    {ready.resolved.substitution}.")
        return ready

    def _make_ready(
        self, resolved: Resolved, extras: _Extras, log: BuildLog, fresh_probe: bool
    ) -> ReadyBuild:
        build = resolved.build
        for value in (*build.env.values(), *build.build_env.values()):
            if isinstance(value, FromHost) and not value.is_set:
                raise BuildError(f"{value.variable} is not set on this host", "export it")
        cuda = resolved.cuda or build.cuda
        if cuda and (card := self.launcher.card()) and (problem := driver_problem(cuda, card)):
            raise problem
        if source_of(build).installs:
            recipe = recipe_for(resolved, self.lookup.settings)
            install, is_new = self._install(resolved, recipe, log)
        else:
            recipe, install, is_new = None, self.engine.adopt(build), False
        extras = replace(extras, wanted=looked_up(extras.wanted, self.lookup))
        install, trouble = self._with_extras(build, install, extras, log)
        log.forget()
        probed = probe(self.launcher, build, install, fresh=fresh_probe)
        if wrong := mismatches(resolved, probed.fingerprint):
            raise BuildError("; ".join(wrong))
        seconds = None
        if recipe and self._duration_file(recipe).exists():
            seconds = float(self._duration_file(recipe).read_text())
        note = trouble or unmet_pins_note(extras.wanted, probed.fingerprint.packages)
        return ReadyBuild(resolved, recipe, install, probed, seconds, is_new, extras.wanted, note)

    def _with_extras(
        self, build: Build, install: Install, extras: _Extras, log: BuildLog
    ) -> tuple[Install, str | None]:
        """Also gives a note, if it has to do without the project's dependencies."""
        wanted = extras.wanted
        has_choices = wanted.libraries or any(each.is_the_projects for each in wanted.packages)
        if has_choices and not source_of(build).installs:
            found = probe(self.launcher, build, install, fresh=False).fingerprint
            wanted = for_an_existing_build(wanted, found.packages)
        log.forget()
        try:
            return self._extend(build, install, extras.make_layer(wanted), log), None
        except BuildError:
            if not wanted.packages:
                raise
            cause = f"cannot install {culprits(wanted, log.text())}"
            fewer = without_the_projects(wanted)
            if not wanted.is_optional or fewer == wanted:
                raise BuildError(cause) from None
        log.say(f"{build.name}: warning: {cause}; see {log.path}")
        note = f"it runs without the project's dependencies: {cause}"
        return self._extend(build, install, extras.make_layer(fewer), log), note

    def _install(self, resolved: Resolved, recipe: Recipe, log: BuildLog) -> tuple[Install, bool]:
        """The install, and whether it had to be built."""
        started = time.monotonic()
        if install := self.engine.find(recipe):
            return install, False
        check_disk(recipe, self.engine.free_bytes())
        if install := self.engine.pull(recipe, log):
            return install, False
        name, card = resolved.build.name, self.launcher.card() if resolved.cuda else None
        if recipe.packages:
            check_compile(resolved, card, self.engine.memory_bytes())
        elif problem := card_problem(resolved, card):  # it is quick, and its CPU cases will run
            console.say(f"{name}: warning: {problem}")
        console.say(f"{name}: building {recipe.summary}")
        install = self.engine.install(name, recipe, log)
        write_atomically(self._duration_file(recipe), f"{time.monotonic() - started:.1f}")
        return install, True

    def _duration_file(self, recipe: Recipe) -> Path:
        """A build's time is kept, since `build` and `bench` are often two commands."""
        return cache("durations", f"{self.engine.name}-{recipe.key}")

    def _extend(
        self, build: Build, install: Install, layer: Layer | None, log: BuildLog
    ) -> Install:
        if layer is None:
            return install
        if install.identity is None:  # the user may have changed it since the layer was made
            packages = probe(self.launcher, build, install, fresh=True).fingerprint.packages
            layer = replace(layer, key=f"{layer.key} {sorted(packages.items())}")
        return self.engine.extend(install, layer, log)

    def _with_toolkit(self, resolved: Resolved) -> Resolved:
        """CUDA comes from packages if NVIDIA's image cannot be pulled, or if it did before."""
        if not (source_of(resolved.build).compiles and resolved.cuda):
            return resolved
        if built := self._as_built(resolved):
            return built
        if self.engine.can_pull(nvidia_image(resolved.cuda).format("devel")):
            return resolved
        console.say(f"{resolved.build.name}: no NVIDIA image, so the toolkit comes from packages")
        return replace(resolved, nvidia_image=False)

    def _as_built(self, resolved: Resolved) -> Resolved | None:
        """With the toolkit that the engine has it with, if it has it."""
        for option in (resolved, replace(resolved, nvidia_image=False)):
            with suppress(BuildError):
                if self.engine.find(recipe_for(option, self.lookup.settings)):
                    return option
        return None


def open_builder(
    matrix: Matrix,
    builds: Sequence[Build],
    engine_name: str,
    *,
    gpus: str | None = "all",
    refresh: bool = False,
) -> Builder:
    """On the engine that can run `builds`."""
    existing = [build for build in builds if not source_of(build).installs]
    engine = choose_engine(engine_name, matrix.settings, existing)
    if engine.name == "local" and engine_name == "auto" and not existing:
        console.say(
            "No Docker engine found, so builds install into the cache and run on the local engine."
        )
    if any(map(may_have_cuda, builds)) and (cards := engine.cards()) is not None:
        gpus = visible_gpus(gpus, cards)
    launcher = Launcher(
        engine=engine,
        settings=matrix.settings,
        allocator=matrix.allocator or "as-shipped",
        network=any(workload.network for workload in matrix.workloads),
        gpus=gpus,
        # Python's sets and dicts of texts then have one order in every build.
        env={"PYTHONHASHSEED": "0"} if any(w.module == "loop" for w in matrix.workloads) else {},
    )
    lookup = open_lookup(matrix.settings, engine.platform(), refresh=refresh)
    return Builder(launcher, lookup, matrix.workloads)
