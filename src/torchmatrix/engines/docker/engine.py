"""Recipes become images, and workers are containers."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError

from torchmatrix.engines.docker import dockerfile
from torchmatrix.engines.docker.attached import AttachedContainer, has_terminal
from torchmatrix.engines.docker.client import explained, is_local
from torchmatrix.engines.docker.compile import compile_package
from torchmatrix.engines.docker.containers import Container, gpu_request, remove_abandoned
from torchmatrix.engines.docker.images import Images, is_loopback
from torchmatrix.engines.docker.mounts import BUNDLE, SharedFiles, shared_files
from torchmatrix.engines.docker.registry import Registry
from torchmatrix.engines.docker.storage import storage_folders
from torchmatrix.engines.docker.stored import stored
from torchmatrix.engines.pipe import WORKER_ARGS
from torchmatrix.engines.scripts import write_layer_files
from torchmatrix.engines.wheels import gather_wheels
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.cards import Card
from torchmatrix.model.engine import Diagnosis, Install, Launch, Log, Pipe, Stored
from torchmatrix.model.errors import BuildError, GpuRefusedError
from torchmatrix.model.names import digest, slug
from torchmatrix.model.recipe import Layer, Package, Recipe
from torchmatrix.model.settings import Settings
from torchmatrix.system.gpus import host_cards
from torchmatrix.system.locks import exclusive
from torchmatrix.system.scratch import scratch

_C = TypeVar("_C", bound=Container)
_PREFIX = "/opt/torch"
_TOOLKIT_FIX = (
    "install the NVIDIA Container Toolkit, run `sudo nvidia-ctk runtime configure "
    "--runtime=docker` and restart Docker"
)


class DockerEngine:
    name = "docker"

    def __init__(self, client: docker.APIClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self.images = Images(client, settings)
        with explained():
            self._info: dict[str, Any] = client.info()
            remove_abandoned(client, settings.namespace)

    def platform(self) -> Platform:
        return Platform.named("linux", self._info["Architecture"])

    def describe(self) -> str:
        return f"docker {self._info['ServerVersion']}"

    def cards(self) -> Sequence[Card] | None:
        return host_cards() if is_local(self._client) else None

    def memory_bytes(self) -> int:
        return int(self._info["MemTotal"])

    def free_bytes(self) -> int | None:
        if not is_local(self._client):
            return None
        folders = [folder for folder in storage_folders(self._info) if folder.exists()]
        return min((shutil.disk_usage(folder).free for folder in folders), default=None)

    def can_pull(self, image: str) -> bool:
        with explained():
            try:
                return bool(self.images.inspect(image) or self._client.inspect_distribution(image))
            except APIError:
                return False

    def adopt(self, build: Build) -> Install:
        image = build.image or ""
        with explained():
            if not self.images.inspect(image) and (cause := self.images.pull(image)):
                raise BuildError(f"this engine has no image {image} and cannot pull it ({cause})")
            return self._install(image, build.python or "python3", {})

    def find(self, recipe: Recipe) -> Install | None:
        with explained():
            return self._built(recipe) if self.images.inspect(self._tag(recipe)) else None

    def pull(self, recipe: Recipe, log: Log) -> Install | None:
        with explained(), exclusive(f"image-{recipe.key}"):
            if self._registry and not self.images.inspect(self._tag(recipe)):
                self._registry.pull(recipe.key, self._tag(recipe), log)
        return self.find(recipe)

    def push(self, recipe: Recipe) -> str:
        assert self._registry
        with explained():
            return self._registry.push(recipe.key, self._tag(recipe))

    def install(self, name: str, recipe: Recipe, log: Log) -> Install:
        with explained(), exclusive(f"image-{recipe.key}"), scratch() as folder:
            if not self.images.inspect(self._tag(recipe)):
                base = self.images.base(recipe.base_image, log)
                network = self._network(base, recipe, log)
                text = dockerfile.build_dockerfile(recipe, base, None, self._settings)
                dockerfile.write_context(folder, text, recipe.steps, self._settings)
                for file_name, path in recipe.files.items():
                    shutil.copyfile(path, folder / file_name)
                if recipe.packages:
                    self._gather_wheels(recipe, base, folder / "wheels", log)
                self.images.build(folder, self._tag(recipe), network, log)
            # Add a tag that people can type, as in `docker run -it torchmatrix/cpu-conda`.
            self._client.tag(
                self._tag(recipe), f"{self._settings.namespace}/{slug(name)}", "latest"
            )
            return self._built(recipe)

    def extend(self, install: Install, layer: Layer, log: Log) -> Install:
        key = digest(install.identity, install.python, layer.key)
        tag = self.images.name("layer", key)
        with explained(), exclusive(f"image-{key}"), scratch() as folder:
            if not self.images.inspect(tag):
                base = self.images.base(self._settings.base_image, log)
                tools, network = self.images.tools(base, log)
                user = (self.images.inspect(install.place) or {})["Config"].get("User", "")
                has_tools = install.python.startswith(f"{_PREFIX}/")
                text = dockerfile.layer_dockerfile(
                    layer, install, user, None if has_tools else tools, self._settings
                )
                dockerfile.write_context(folder, text, layer.steps, self._settings)
                write_layer_files(layer, folder, self._settings, log)
                shutil.rmtree(folder / "torchbench/.git", ignore_errors=True)
                self.images.build(folder, tag, network, log)
            return self._install(tag, "/opt/overlay/bin/python", dict(install.env))

    def start(self, install: Install, launch: Launch) -> Pipe:
        return self._container(Container, install, launch, ())

    def run_attached(self, install: Install, launch: Launch, arguments: Sequence[str]) -> int:
        container = self._container(AttachedContainer, install, launch, arguments)
        with explained():
            return container.run_to_its_end()

    def _container(
        self, kind: type[_C], install: Install, launch: Launch, arguments: Sequence[str]
    ) -> _C:
        with explained():
            refusal = None
            for files in shared_files(launch, is_local=is_local(self._client)):
                try:
                    return self._start(kind, install, launch, files, arguments)
                except APIError as error:
                    refusal = error
            assert refusal
            if not launch.gpus:
                raise refusal
            raise GpuRefusedError(f"Docker gave no GPU ({refusal.explanation})")

    def _start(
        self,
        kind: type[_C],
        install: Install,
        launch: Launch,
        files: SharedFiles,
        arguments: Sequence[str],
    ) -> _C:
        memory = int(self._info["MemTotal"] * 0.9)
        # A workload that may reach out expects the host's own services at localhost.
        network = self._settings.build_network or "host"
        host_config: dict[str, Any] = {
            "network_mode": network if launch.network else "none",
            "cap_drop": ["ALL"],
            "mem_limit": memory,
            "shm_size": memory // 2,  # DataLoader workers pass batches through /dev/shm.
            **files.host_config(),
        }
        env = {"NVIDIA_VISIBLE_DEVICES": "void"}
        if launch.gpus:
            host_config["device_requests"] = [gpu_request(launch.gpus, self._gpu_runtime)]
            # NVIDIA's images ask for a newer driver than CUDA itself needs; we check that first.
            env = {"NVIDIA_DRIVER_CAPABILITIES": "compute,utility", "NVIDIA_DISABLE_REQUIRE": "1"}
            if not files.may_mount:  # NCCL 2.24 to 2.26.4 fail where NUMA's calls are forbidden.
                env["NCCL_CUMEM_HOST_ENABLE"] = "0"
        if launch.network:
            env |= self._settings.proxy_env()
        launch = replace(launch, caches=files.caches)
        image = install.identity or install.place
        user = (self.images.inspect(image) or {}).get("Config", {}).get("User", "")
        access = files.access(user, has_network=launch.network)
        return kind(
            self._client,
            self._settings.namespace,
            image,
            [install.python, *WORKER_ARGS, *arguments],
            (launch.bundle, BUNDLE.lstrip("/")),
            host_config,
            # The harness needs root to mount, and then becomes the image's user.
            user="0" if files.may_mount else None,
            hostname=os.uname().nodename,  # Programs print it, and it must not tell builds apart.
            working_dir=BUNDLE,
            tty=kind is AttachedContainer and has_terminal(),
            environment=launch.variables({**env, **install.env}, BUNDLE, access),
            use_config_proxy=launch.network,
        )

    def stored(self) -> list[Stored]:
        with explained():
            return stored(self._client, self._settings.namespace)

    def diagnose(self) -> list[Diagnosis]:
        diagnoses = [
            Diagnosis("engine", "ok", f"{self.describe()}, storage {self._info['Driver']}")
        ]
        base = self._settings.base_image
        if present := self.images.present_base(base):
            diagnoses.append(Diagnosis("base image", "ok", f"{present} is on this engine"))
        elif self.can_pull(base):
            diagnoses.append(Diagnosis("base image", "ok", f"{base} can be pulled"))
        else:
            fix = "a Debian base is made from the Debian mirror; or set base_image"
            diagnoses.append(Diagnosis("base image", "warning", f"{base} cannot be pulled", fix))
        if self._has_nvidia_runtime or self._has_cdi:
            diagnoses.append(Diagnosis("GPU runtime", "ok", self._gpu_runtime))
        else:
            state = "problem" if self.cards() else "warning"
            diagnoses.append(
                Diagnosis("GPU runtime", state, "none", f"for CUDA cases, {_TOOLKIT_FIX}")
            )
        return diagnoses

    @cached_property
    def _registry(self) -> Registry | None:
        name = self._settings.registry
        return Registry(self._client, self.images, name, self.platform().machine) if name else None

    @cached_property
    def _has_nvidia_runtime(self) -> bool:
        hook = is_local(self._client) and shutil.which("nvidia-container-runtime-hook")
        return bool(hook) or "nvidia" in (self._info.get("Runtimes") or {})

    @cached_property
    def _has_cdi(self) -> bool:
        devices = self._info.get("DiscoveredDevices") or []
        folders = ("/etc/cdi", "/var/run/cdi") if is_local(self._client) else ()
        specs = any(file for folder in folders for file in Path(folder).glob("nvidia*"))
        return specs or any(device["ID"].startswith("nvidia.com/") for device in devices)

    @cached_property
    def _gpu_runtime(self) -> str:
        if self._settings.gpu_runtime != "auto":
            return self._settings.gpu_runtime
        # Podman accepts the usual request and ignores it.
        podman = "podman" in str(self._client.version().get("Components", "")).lower()
        # With NVIDIA's hook, a reload of systemd takes the GPU from running containers.
        takes_cdi = self._info.get("CDISpecDirs") or not self._has_nvidia_runtime
        return "cdi" if podman or (self._has_cdi and takes_cdi) else "nvidia"

    def _tag(self, recipe: Recipe) -> str:
        return self.images.name("build", recipe.key)

    def _built(self, recipe: Recipe) -> Install:
        env = {name: value.replace("$PREFIX", _PREFIX) for name, value in recipe.env.items()}
        if "LD_LIBRARY_PATH" in env:  # Keep the folders in which NVIDIA's images expect the driver.
            env["LD_LIBRARY_PATH"] += ":/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
        return self._install(self._tag(recipe), f"{_PREFIX}/bin/python", env)

    def _install(self, image: str, python: str, env: dict[str, str]) -> Install:
        details = self.images.inspect(image) or {}
        return Install(image, python, details["Id"], env, details["Size"])

    def _network(self, base: str, recipe: Recipe, log: Log) -> str | None:
        network = self.images.tools(base, log)[1]
        urls = [arg for step in recipe.steps for arg in step.args if arg.startswith("http")]
        return network or ("host" if any(map(is_loopback, urls)) else None)

    def _gather_wheels(self, recipe: Recipe, base: str, into: Path, log: Log) -> None:
        def compile_one(package: Package, work: Path) -> None:
            assert recipe.toolchain
            toolchain_base = self.images.base(recipe.toolchain.base_image, log)
            network = self.images.tools(toolchain_base, log)[1]
            text = dockerfile.build_dockerfile(recipe, base, toolchain_base, self._settings)
            tag = self.images.name("toolchain", recipe.toolchain.key)
            with scratch() as folder:
                dockerfile.write_context(folder, text, dockerfile.steps_of(recipe), self._settings)
                self.images.build(folder, tag, network, log, target="toolchain")
            compile_package(self._client, tag, network, package, work, self._settings, log)

        gather_wheels(recipe, self.name, compile_one, into, self._settings, log)
