"""Resolves, installs and checks builds. One that fails does not stop the others."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torchmatrix.builder.check import mismatches
from torchmatrix.builder.launcher import Launcher
from torchmatrix.builder.layer import layer_for, torchbench_tree
from torchmatrix.builder.log import BuildLog
from torchmatrix.builder.parallel import in_parallel
from torchmatrix.builder.preflight import check_disk, check_driver
from torchmatrix.builder.prepared import FailedBuild, Prepared, ReadyBuild, ready_among
from torchmatrix.builder.probe import probe
from torchmatrix.builder.resolve import resolve
from torchmatrix.engines.choose import choose_engine
from torchmatrix.matrix.cases import expand
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.case import Workload
from torchmatrix.model.engine import Engine, Install
from torchmatrix.model.errors import BuildError, TorchmatrixError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.recipe import Layer, Recipe
from torchmatrix.sources import recipe_for, source_of
from torchmatrix.sources.compile_recipe import nvidia_image
from torchmatrix.sources.upstream.lookup import Lookup, open_lookup
from torchmatrix.system import console, locks
from torchmatrix.system.paths import cache, write_atomically


@dataclass(frozen=True)
class Builder:
    launcher: Launcher
    lookup: Lookup
    workloads: tuple[Workload, ...]  # whose requirements go on top of each build

    @property
    def engine(self) -> Engine:
        return self.launcher.engine

    def prepare(self, builds: Sequence[Build], *, fresh_probe: bool = False) -> list[Prepared]:
        """Without `fresh_probe`, a build that has been probed before starts no worker."""
        cases = expand(self.workloads, ["cpu"])
        torchbench = torchbench_tree(self.workloads, self.lookup)
        with locks.building():
            resolved = resolve(builds, self.lookup)
            with console.live_status() as status:

                def prepare_one(build: Build) -> Prepared:
                    log = BuildLog(build.name, self.lookup.settings, status)
                    layer = layer_for(build, cases, torchbench)
                    return self._attempt(build, resolved[build.name], layer, log, fresh_probe)

                return in_parallel(builds, prepare_one)

    def prepare_all(self, builds: Sequence[Build]) -> list[ReadyBuild]:
        """For a command that has no use for some builds without the others."""
        prepared = self.prepare(builds, fresh_probe=True)
        for build in prepared:
            if isinstance(build, FailedBuild):
                raise type(build.error)(f"{build.build.name} could not be built", "see above")
        return ready_among(prepared)

    def _attempt(
        self,
        build: Build,
        resolved: Resolved | TorchmatrixError,
        layer: Layer | None,
        log: BuildLog,
        fresh_probe: bool,
    ) -> Prepared:
        try:
            if isinstance(resolved, TorchmatrixError):
                raise resolved
            ready = self._make_ready(self._with_toolkit(resolved), layer, log, fresh_probe)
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
        self, resolved: Resolved, layer: Layer | None, log: BuildLog, fresh_probe: bool
    ) -> ReadyBuild:
        build = resolved.build
        cuda = resolved.cuda or build.cuda
        if cuda and self.launcher.gpus and (driver := self.engine.driver()):
            check_driver(cuda, driver)
        if source_of(build).installs:
            recipe = recipe_for(resolved, self.lookup.settings)
            install, is_new = self._install(build.name, recipe, log)
        else:
            recipe, install, is_new = None, self.engine.adopt(build), False
        if layer:
            install = self._extend(build, install, layer, log)
        log.forget()
        probed = probe(self.launcher, build, install, fresh=fresh_probe)
        if wrong := mismatches(resolved, probed.fingerprint):
            raise BuildError("; ".join(wrong))
        seconds = None
        if recipe and self._duration_file(recipe).exists():
            seconds = float(self._duration_file(recipe).read_text())
        return ReadyBuild(resolved, recipe, install, probed, seconds, is_new)

    def _install(self, name: str, recipe: Recipe, log: BuildLog) -> tuple[Install, bool]:
        """The install, and whether it had to be built."""
        started = time.monotonic()
        if install := self.engine.find(recipe):
            return install, False
        check_disk(recipe, self.engine.free_bytes())
        if install := self.engine.pull(recipe, log):
            return install, False
        console.say(f"{name}: building {recipe.summary}")
        install = self.engine.install(name, recipe, log)
        write_atomically(self._duration_file(recipe), f"{time.monotonic() - started:.1f}")
        return install, True

    def _duration_file(self, recipe: Recipe) -> Path:
        """A build's time is kept, since `build` and `bench` are often two commands."""
        return cache("durations", f"{self.engine.name}-{recipe.key}")

    def _extend(self, build: Build, install: Install, layer: Layer, log: BuildLog) -> Install:
        if install.identity is None:  # the user may have changed it since the layer was made
            packages = probe(self.launcher, build, install, fresh=True).fingerprint.packages
            layer = replace(layer, key=f"{layer.key} {sorted(packages.items())}")
        return self.engine.extend(install, layer, log)

    def _with_toolkit(self, resolved: Resolved) -> Resolved:
        """CUDA comes from packages if NVIDIA's image cannot be pulled, or if it did before."""
        if not (source_of(resolved.build).compiles and resolved.cuda):
            return resolved
        from_packages = replace(resolved, nvidia_image=False)
        for option in (resolved, from_packages):
            with suppress(BuildError):
                if self.engine.find(recipe_for(option, self.lookup.settings)):
                    return option
        if self.engine.can_pull(nvidia_image(resolved.cuda).format("devel")):
            return resolved
        console.say(f"{resolved.build.name}: no NVIDIA image, so the toolkit comes from packages")
        return from_packages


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
    launcher = Launcher(
        engine=engine,
        settings=matrix.settings,
        allocator=matrix.allocator,
        network=any(workload.network for workload in matrix.workloads),
        gpus=gpus,
    )
    lookup = open_lookup(matrix.settings, engine.platform(), refresh=refresh)
    return Builder(launcher, lookup, matrix.workloads)
