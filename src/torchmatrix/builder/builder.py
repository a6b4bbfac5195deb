"""Resolves, installs and checks builds. One that fails does not stop the others."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torchmatrix.builder.build_requirements import (
    SourceBuilds,
    private_build_requirements,
    unisolated_builds,
)
from torchmatrix.builder.check import mismatches
from torchmatrix.builder.launcher import Launcher
from torchmatrix.builder.layer import (
    layer_for,
    needs_transformers_limit,
    own_requirements,
    torchbench_tree,
    with_transformers_limit,
)
from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.packages import (
    for_an_existing_build,
    looked_up,
    unmet_note,
    without_the_projects,
)
from torchmatrix.builder.parallel import in_parallel
from torchmatrix.builder.pins import Base, culprits, pins_for
from torchmatrix.builder.preflight import card_problem, check_compile, check_disk
from torchmatrix.builder.prepared import FailedBuild, Prepared, ReadyBuild, ready_among
from torchmatrix.builder.probe import probe
from torchmatrix.builder.resolve import Resolutions, resolve
from torchmatrix.engines.choose import choose_engine
from torchmatrix.matrix.cases import expand
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.cards import driver_problem
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Dependencies, Dependency, companions_among
from torchmatrix.model.devices import CPU
from torchmatrix.model.engine import Engine, Install
from torchmatrix.model.errors import BuildError, TorchmatrixError, UnreachableError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.recipe import Layer, Recipe
from torchmatrix.model.releases import numbers
from torchmatrix.model.secrets import FromHost
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.sources import may_have_cuda, recipe_for, source_of
from torchmatrix.sources.compile_recipe import nvidia_image
from torchmatrix.sources.upstream.lookup import Lookup, open_lookup
from torchmatrix.sources.upstream.package_files import fetched
from torchmatrix.system import console, locks
from torchmatrix.system.gpus import visible_gpus
from torchmatrix.system.paths import cache, write_atomically


@dataclass(frozen=True)
class _Extras:
    """This class describes what is installed on top of one build."""

    wanted: Dependencies
    make_layer: Callable[[Sequence[Dependency], Sequence[Dependency], SourceBuilds], Layer | None]


@dataclass(frozen=True)
class Builder:
    launcher: Launcher
    lookup: Lookup
    workloads: tuple[Workload, ...]  # Their requirements go on top of each build.
    # By build name, these replace the dependencies that the workloads' own files list.
    dependencies: Mapping[str, Dependencies] = field(default_factory=dict)

    @property
    def engine(self) -> Engine:
        return self.launcher.engine

    def prepare(self, builds: Sequence[Build], *, fresh_probe: bool = False) -> list[Prepared]:
        """Resolve, install and probe the builds, and return each as ready or failed.

        Unless `fresh_probe` is set, a build that has been probed before starts no worker.
        """
        cases = expand(self.workloads, [CPU])
        torchbench = torchbench_tree(self.workloads, self.lookup)
        with locks.building():
            resolved = self._resolve(builds)
            wanted = self._wanted(builds, resolved)
            with console.live_status() as status:

                def prepare_one(build: Build) -> Prepared:
                    log = BuildLog(build.name, self.lookup.settings, status)
                    make_layer = partial(layer_for, build, cases, torchbench)
                    extras = _Extras(wanted[build.name], make_layer)
                    return self._attempt(build, resolved[build.name], extras, log, fresh_probe)

                return in_parallel(builds, prepare_one)

    def prepare_all(self, builds: Sequence[Build]) -> list[ReadyBuild]:
        """Prepare the builds, and raise an error if any of them fails.

        This is for a command that has no use for some builds without the others.
        """
        prepared = self.prepare(builds, fresh_probe=True)
        for build in prepared:
            if isinstance(build, FailedBuild):
                raise type(build.error)(f"{build.build.name} could not be built", "see above")
        return ready_among(prepared)

    def conflicts(self, builds: Sequence[Build]) -> dict[str, BuildError]:
        """Return, by build name, why a build's packages cannot be installed.

        No package is downloaded to find that out.
        """
        resolved, errors_by_build = self._resolve(builds), {}
        for name, wanted in self._wanted(builds, resolved).items():
            try:
                if isinstance(resolution := resolved[name], Resolved):
                    self._check_packages(resolution, looked_up(wanted, self.lookup))
            except BuildError as error:
                errors_by_build[name] = error
        return errors_by_build

    def gpu_problems(self, builds: Sequence[Build]) -> dict[str, str]:
        """Return, for each CUDA build, why this host's driver or card cannot run it, if so."""
        if not (card := self.launcher.card()):
            return {}
        problems = {}
        for name, resolved in self._resolve(builds).items():
            if isinstance(resolved, Resolved) and resolved.cuda:
                problem = driver_problem(resolved.cuda, card) or card_problem(resolved, card)
                problems[name] = problem.cause if problem else ""
        return problems

    def built_already(self, builds: Sequence[Build]) -> set[str]:
        """Return the names of the builds that `prepare` would find on the engine."""
        return {
            name
            for name, resolved in self._resolve(builds).items()
            if isinstance(resolved, Resolved)
            and source_of(resolved.build).installs
            and self._as_built(resolved)
        }

    def _resolve(self, builds: Sequence[Build]) -> Resolutions:
        card = self.launcher.card() if any(build.cuda for build in builds) else None
        pythons = {build.name: self._wanted_by(build).pythons for build in builds}
        return resolve(builds, self.lookup, card=card, pythons=pythons)

    def _wanted(self, builds: Sequence[Build], resolved: Resolutions) -> dict[str, Dependencies]:
        wanted = {
            build.name: self._wanted_by(build) + own_requirements(self.workloads)
            for build in builds
        }
        is_limited = any(map(needs_transformers_limit, wanted.values()))
        oldest = self._oldest_torch(resolved) if is_limited else None
        return {
            name: with_transformers_limit(dependencies, oldest)
            for name, dependencies in wanted.items()
        }

    def _wanted_by(self, build: Build) -> Dependencies:
        own = self.dependencies.get(build.name)
        return dependencies_of(self.workloads, build.cuda) if own is None else own

    def _oldest_torch(self, resolutions: Resolutions) -> str | None:
        versions = []
        for resolved in resolutions.values():
            if isinstance(resolved, TorchmatrixError):
                continue
            if resolved.torch:
                versions.append(resolved.torch)
            elif not source_of(resolved.build).installs:
                # The error is reported when the build is prepared.
                with suppress(TorchmatrixError):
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
        state = "up to date"
        if ready.is_new:
            state = f"built in {console.clock(ready.seconds or 0)}"
        elif log.has_output:
            state = "up to date, with its packages newly installed"
        fingerprint = ready.fingerprint
        console.say(
            f"{build.name}: {state} (torch {fingerprint.torch}, {fingerprint.blas}, "
            f"Python {fingerprint.python})"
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
        _require_loadable(build)
        extras = replace(extras, wanted=looked_up(extras.wanted, self.lookup))
        if source_of(build).installs:
            recipe = recipe_for(resolved, self.lookup.settings)
            if not self.engine.find(recipe):
                self._check_packages(resolved, extras.wanted)
            install, is_new = self._install(resolved, recipe, log)
        else:
            recipe, install, is_new = None, self.engine.adopt(build), False
        log.forget()
        seconds = None
        if recipe and self._duration_file(recipe).exists():
            seconds = float(self._duration_file(recipe).read_text())
        has_packages = bool(extras.wanted.packages or extras.wanted.replacements or build.packages)
        probed = probe(self.launcher, build, install, fresh=fresh_probe and not has_packages)
        base = Base.found(probed.fingerprint, self.lookup.platform)
        bare = ReadyBuild(resolved, recipe, install, probed, base, seconds, is_new, extras.wanted)
        ready = self._with_extras(bare, extras, log)
        log.forget()
        if ready.install != install or (fresh_probe and has_packages and install.identity):
            ready = replace(
                ready, probed=probe(self.launcher, build, ready.install, fresh=fresh_probe)
            )
        if differences := mismatches(resolved, ready.fingerprint):
            raise BuildError("; ".join(differences))
        with_packages = Base.found(ready.fingerprint, self.lookup.platform)
        return replace(ready, note=ready.note or unmet_note(extras.wanted, build, with_packages))

    def _check_packages(self, resolved: Resolved, wanted: Dependencies) -> None:
        base = Base.expected(resolved, self.lookup.platform)
        if base and resolved.build.frontend == "python":
            needed = without_the_projects(wanted) if wanted.is_optional else wanted
            pins_for(needed, resolved.build, base, self.lookup)

    def _with_extras(self, bare: ReadyBuild, extras: _Extras, log: BuildLog) -> ReadyBuild:
        wanted = extras.wanted
        if not source_of(bare.build).installs:
            wanted = for_an_existing_build(wanted, bare.base)
        try:
            return self._with_packages(bare, wanted, extras, log)
        except (BuildError, UnreachableError) as error:
            fewer = without_the_projects(wanted)
            if not wanted.is_optional or fewer == wanted:
                raise
            cause = error.cause
        log.say(f"{bare.build.name}: warning: {cause}")
        note = f"it runs without the project's dependencies: {cause}"
        return replace(self._with_packages(bare, fewer, extras, log), note=note)

    def _with_packages(
        self, bare: ReadyBuild, wanted: Dependencies, extras: _Extras, log: BuildLog
    ) -> ReadyBuild:
        build, base = bare.build, bare.base
        pins = pins_for(wanted, build, base, self.lookup) if build.frontend == "python" else []
        replaced = {pin.name for pin in wanted.replacements}
        lacking = [pin for pin in pins if not (base.has(pin) or pin.name in replaced)]
        added = [fetched(pin, base.target, self.lookup) for pin in (*lacking, *wanted.replacements)]
        unisolated = unisolated_builds(added, wanted, base, self.lookup, log)
        to_build = private_build_requirements(added, wanted.indexes, base.target, self.lookup, log)
        install, layer = bare.install, extras.make_layer(added, to_build, unisolated)
        # The user may change their own install later, so its packages are part of the key.
        if layer and install.identity is None:
            layer = replace(layer, key=f"{layer.key} {sorted(bare.fingerprint.packages.items())}")
        try:
            install = self.engine.extend(install, layer, log) if layer else install
        except BuildError:
            if not added:
                raise
            raise BuildError(f"cannot install {culprits(added, log.excerpt(), wanted)}") from None
        return replace(
            bare,
            install=install,
            pins=tuple(pins),
            added=tuple(added),
            build_requirements=tuple(to_build),
        )

    def _install(self, resolved: Resolved, recipe: Recipe, log: BuildLog) -> tuple[Install, bool]:
        """Find, pull or build the install, and return it with whether it had to be built."""
        started = time.monotonic()
        if install := self.engine.find(recipe):
            return install, False
        check_disk(recipe, self.engine.free_bytes())
        if install := self.engine.pull(recipe, log):
            return install, False
        name, card = resolved.build.name, self.launcher.card() if resolved.cuda else None
        if recipe.packages:
            check_compile(resolved, card, self.engine.memory_bytes())
        elif problem := card_problem(resolved, card):
            # Only warn, because this install is quick and its CPU cases can still run.
            console.say(f"{name}: warning: {problem}")
        console.say(f"{name}: building {recipe.summary}")
        install = self.engine.install(name, recipe, log)
        write_atomically(self._duration_file(recipe), f"{time.monotonic() - started:.1f}")
        return install, True

    def _duration_file(self, recipe: Recipe) -> Path:
        """Return the file that keeps a build's time, since `bench` often runs after `build`."""
        return cache("durations", f"{self.engine.name}-{recipe.key}")

    def _with_toolkit(self, resolved: Resolved) -> Resolved:
        """Choose whether a CUDA compile gets its toolkit from NVIDIA's image or from packages.

        Packages are used if the image cannot be pulled, or if they were used for this build before.
        """
        if not (source_of(resolved.build).compiles and resolved.cuda):
            return resolved
        if built := self._as_built(resolved):
            return built
        if self.engine.can_pull(nvidia_image(resolved.cuda).format("devel")):
            return resolved
        console.say(f"{resolved.build.name}: no NVIDIA image, so the toolkit comes from packages")
        return replace(resolved, nvidia_image=False)

    def _as_built(self, resolved: Resolved) -> Resolved | None:
        """Return the build with the source of the CUDA toolkit that it was built with.

        Return None if the engine does not have the build.
        """
        for option in (resolved, replace(resolved, nvidia_image=False)):
            with suppress(BuildError):
                if self.engine.find(recipe_for(option, self.lookup.settings)):
                    return option
        return None


def _require_loadable(build: Build) -> None:
    """Raise BuildError if the build lists a companion of torch that its source would not load.

    torch finds its native libraries beside itself, so one on top of it would go unused.
    """
    companions = companions_among(build.packages)
    if companions and not source_of(build).takes_companions:
        cause = f"a build from {build.source} would not use {companions[0]} from PyPI"
        raise BuildError(cause, "use source: pip for that")


def open_builder(
    matrix: Matrix,
    builds: Sequence[Build],
    engine_name: str,
    *,
    gpus: str | None = "all",
    refresh: bool = False,
) -> Builder:
    """Return a builder on an engine that can run `builds`."""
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
        network=any(workload.network != "none" for workload in matrix.workloads),
        gpus=gpus,
        # A fixed hash seed gives sets of strings the same order in every build.
        env={"PYTHONHASHSEED": "0"} if any(workload.root for workload in matrix.workloads) else {},
    )
    lookup = open_lookup(matrix.settings, engine.platform(), refresh=refresh)
    return Builder(launcher, lookup, matrix.workloads)
