"""How the workers of an installed build are started, to probe it and to time it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchmatrix.builder.preloads import add_preloads
from torchmatrix.measure.worker import WorkerSpec
from torchmatrix.model.build import Build
from torchmatrix.model.cards import Card, first_card
from torchmatrix.model.engine import Engine, Install, Launch, LibraryCaches
from torchmatrix.model.preloads import worker_env
from torchmatrix.model.settings import Settings
from torchmatrix.sources import source_of


@dataclass(frozen=True)
class Launcher:
    engine: Engine
    settings: Settings
    allocator: str  # This is the default for builds that name no allocator.
    network: bool
    gpus: str | None  # CUDA builds may use these GPUs.
    env: Mapping[str, str] = field(default_factory=dict)  # A build's own variables override these.
    mounts: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    runs_users_code: bool = False
    caches: LibraryCaches = field(default_factory=LibraryCaches)

    def card(self) -> Card | None:
        """Return the current state of the card that cases run on.

        Return None if that cannot be known without starting a worker.
        """
        return first_card(self.gpus, self.engine.cards() or ()) if self.gpus else None

    def launch(
        self, build: Build, bundle: Path, *, with_gpus: bool, downloads: Path | None = None
    ) -> Launch:
        return Launch(
            bundle=bundle,
            env={**self.env, **worker_env(build, self.allocator)},
            gpus=self.gpus if with_gpus else None,
            network=self.network,
            preloads=add_preloads(build, bundle, self.engine.platform(), self.settings),
            mounts=self.mounts,
            writable=self.writable,
            runs_users_code=self.runs_users_code,
            caches=self.caches,
            downloads=downloads,
        )

    def worker_spec(
        self,
        build: Build,
        install: Install,
        bundle: Path,
        *,
        with_gpus: bool,
        downloads: Path | None = None,
    ) -> WorkerSpec:
        launch = self.launch(build, bundle, with_gpus=with_gpus, downloads=downloads)
        return WorkerSpec(
            name=build.name,
            start=lambda: self.engine.start(install, launch),
            frontend=build.frontend,
            extension=source_of(build).uses_extension,
            options=build.options,
            precision_env=tuple(
                f"{name}={value}"
                for name, value in launch.env.items()
                if value and "FPMATH" in name
            ),
        )
