"""The embedded engine: recipes install into cached prefixes, and workers are child processes."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

from torchmatrix.engines.pipe import STDERR, STDOUT, WORKER_ARGS, Streams
from torchmatrix.engines.scripts import (
    instructions_in,
    run_step,
    write_certificates,
    write_layer_files,
)
from torchmatrix.engines.wheels import gather_wheels
from torchmatrix.model.access import Access
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.cards import Card
from torchmatrix.model.engine import Diagnosis, Install, Launch, Log, Pipe, Stored
from torchmatrix.model.errors import BuildError, InputError, MachineError
from torchmatrix.model.names import digest
from torchmatrix.model.recipe import Layer, Package, Recipe, Step
from torchmatrix.model.settings import Settings
from torchmatrix.system.gpus import host_cards
from torchmatrix.system.locks import exclusive
from torchmatrix.system.paths import cache, folder_size, write_atomically
from torchmatrix.system.platform import local_platform
from torchmatrix.system.scratch import scratch

# Nothing else of the host's environment may tune a worker or steer a compile.
_PASSED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
_DONE = "torchmatrix-done"
_MARK = "TORCHMATRIX_WORKER"


def _passed_env() -> dict[str, str]:
    return {"PATH": os.defpath} | {name: os.environ[name] for name in _PASSED if name in os.environ}


class LocalEngine:
    name = "local"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Before Python 3.12, threads that are first to ask sysconfig see it half filled.
        sysconfig.get_config_vars()

    def platform(self) -> Platform:
        return local_platform()

    def describe(self) -> str:
        return "local"

    def cards(self) -> Sequence[Card] | None:
        return host_cards()

    def memory_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def free_bytes(self) -> int | None:
        cache().mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(cache()).free

    def can_pull(self, image: str) -> bool:
        return False

    def adopt(self, build: Build) -> Install:
        python = shutil.which(build.python or "")
        if python is None:
            raise BuildError(
                f"{build.python} is not a program", 'check "python" in the matrix file'
            )
        return Install(python, python, identity=None)

    def find(self, recipe: Recipe) -> Install | None:
        return self._found(cache("prefixes", recipe.key), recipe)

    def pull(self, recipe: Recipe, log: Log) -> Install | None:
        return None

    def push(self, recipe: Recipe) -> str:
        raise InputError("the local engine has no images to push", "use --engine docker")

    def install(self, name: str, recipe: Recipe, log: Log) -> Install:
        def fill(prefix: Path, context: Path) -> None:
            _require_packages(recipe.system_packages)
            for file_name, path in recipe.files.items():
                (context / file_name).symlink_to(path)
            if recipe.packages:
                compile_one = partial(self._compile, recipe, context, log)
                gather_wheels(
                    recipe, self.name, compile_one, context / "wheels", self._settings, log
                )
            self._run(recipe.steps, context, log, PREFIX=str(prefix))

        install = self._found(self._make(recipe.key, fill), recipe)
        assert install
        return install

    def extend(self, install: Install, layer: Layer, log: Log) -> Install:
        def fill(prefix: Path, context: Path) -> None:
            if any(step.script == "libtorch.sh" for step in layer.steps):
                _require_programs(["c++"])
            write_layer_files(layer, context, self._settings, log)
            self._run(layer.steps, context, log, OVERLAY=str(prefix), PARENT_PYTHON=install.python)

        prefix = self._make(digest(install.place, install.identity, layer.key), fill)
        identity = install.identity and digest(install.identity, layer.key)
        return Install(str(prefix), str(prefix / "bin/python"), identity, install.env, install.size)

    def start(self, install: Install, launch: Launch) -> Pipe:
        with ExitStack() as cleanup:
            folder, env = self._place_for(install, launch, cleanup)
            try:
                pipe = _ProcessPipe([install.python, *WORKER_ARGS], folder, env)
            except OSError as error:
                raise BuildError(f"cannot start {install.python}: {error.strerror}") from None
            pipe.cleanup = cleanup.pop_all()
            return pipe

    def run_attached(self, install: Install, launch: Launch, arguments: Sequence[str]) -> int:
        with ExitStack() as cleanup:
            folder, env = self._place_for(install, launch, cleanup)
            env |= {name: os.environ[name] for name in ("TERM",) if name in os.environ}
            command = [install.python, *WORKER_ARGS, *arguments]
            process = subprocess.Popen(command, cwd=folder, env=env)
            # The terminal sends Ctrl-C to the command too, which decides what that means.
            previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            cleanup.callback(signal.signal, signal.SIGINT, previous_handler)
            return process.wait()

    def _place_for(
        self, install: Install, launch: Launch, cleanup: ExitStack
    ) -> tuple[Path, dict[str, str]]:
        """Return the folder and the variables of a new worker."""
        env = _passed_env()
        env["PATH"] = f"{Path(install.python).parent}{os.pathsep}{env['PATH']}"
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # Number the cards as nvidia-smi and Docker do.
        if launch.gpus != "all":
            env["CUDA_VISIBLE_DEVICES"] = launch.gpus or ""
        # Only our own installs have an identity. The user's own keeps its library path as it is.
        if install.identity and "LD_LIBRARY_PATH" in env:
            env["LD_LIBRARY_PATH"] = _without_cuda_toolkits(env["LD_LIBRARY_PATH"])
        for name, value in install.env.items():
            kept = env.get(name) if name == "LD_LIBRARY_PATH" else None
            env[name] = f"{value}{os.pathsep}{kept}" if kept else value
        if launch.network:
            env |= self._settings.proxy_env()
        # Each worker gets its own folder, as in a container, so that no build can read what another
        # has written.
        folder = cleanup.enter_context(scratch())
        shutil.copytree(launch.bundle, folder, symlinks=True, dirs_exist_ok=True)
        env[_MARK] = str(folder)
        cleanup.callback(_end_marked, f"{_MARK}={folder}\0".encode())
        access = Access(
            mounts=[*map(str, launch.mounts)],
            writable=[*map(str, launch.writable)],
            caches=launch.caches.paths,
            downloads=str(launch.downloads or ""),
        )
        variables = launch.variables(env, str(folder), access)
        return folder, {name: value for name, value in variables.items() if value is not None}

    def stored(self) -> list[Stored]:
        # This engine's prefixes are in the cache, which is listed whichever engine is in use.
        return []

    def diagnose(self) -> list[Diagnosis]:
        return [Diagnosis("engine", "ok", "local: builds install into the cache, without Docker")]

    def _found(self, prefix: Path, recipe: Recipe) -> Install | None:
        try:
            size = int((prefix / _DONE).read_text())
        except (OSError, ValueError):
            return None
        env = {name: value.replace("$PREFIX", str(prefix)) for name, value in recipe.env.items()}
        identity = digest(recipe.key, (prefix / _DONE).stat().st_mtime_ns)
        env["PYTHONNOUSERSITE"] = "1"
        return Install(str(prefix), str(prefix / "bin/python"), identity, env, size)

    def _make(self, key: str, fill: Callable[[Path, Path], None]) -> Path:
        """A prefix counts only once its marker is there, so a half-made one is never used."""
        prefix = cache("prefixes", key)
        with exclusive(key):
            if not (prefix / _DONE).exists():
                shutil.rmtree(prefix, ignore_errors=True)
                prefix.parent.mkdir(parents=True, exist_ok=True)
                try:
                    with scratch() as context:
                        write_certificates(context, self._settings)
                        fill(prefix, context)
                    write_atomically(prefix / _DONE, str(folder_size(prefix)))
                except BaseException:
                    shutil.rmtree(prefix, ignore_errors=True)
                    raise
        return prefix

    def _compile(
        self, recipe: Recipe, context: Path, log: Log, package: Package, work: Path
    ) -> None:
        toolchain = recipe.toolchain
        assert toolchain
        _require_programs(toolchain.programs)
        # A compile installs into its toolchain, so each gets a new one, always at one path:
        # the compiler cache would not recognise headers that had moved.
        prefix = cache("toolchain")
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            places = {"PREFIX": str(prefix), "WORK": str(work), "CCACHE_DIR": str(cache("ccache"))}
            self._run(toolchain.steps, context, log, **places)
            self._run([package.step], context, log, **{**package.secrets, **places})
        finally:
            shutil.rmtree(prefix, ignore_errors=True)

    def _run(self, steps: Sequence[Step], context: Path, log: Log, **variables: str) -> None:
        from uv import find_uv_bin

        env = _passed_env() | variables
        env |= {"TOOLS_PYTHON": sys.executable, "UV": find_uv_bin()}
        env |= {"DOWNLOADS": str(cache("downloads")), "PYTHONNOUSERSITE": "1"}
        for number, step in enumerate(steps, 1):
            log.write(f"Step {number}/{len(steps)} : {step.script}\n")
            network = self._settings.step_env(*step.args, *instructions_in(context))
            run_step(step.script, step.args, context, network | env, log)


def _end_marked(mark: bytes) -> None:
    """Kill the processes that have this mark in their environment.

    A worker ends what its workloads started, but cannot do so if it was killed first.
    """
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in path.read_bytes():
                os.kill(int(path.parent.name), signal.SIGKILL)


def _without_cuda_toolkits(search_path: str) -> str:
    """Remove the folders of CUDA toolkits from a library search path.

    Their cuBLAS and cuDNN would replace a build's own. A folder with the driver has to stay.
    """

    def is_toolkit(folder: Path) -> bool:
        patterns = ("libcudnn*.so*", "libcublas*.so*", "libcudart.so*")
        has_libraries = any(any(folder.glob(pattern)) for pattern in patterns)
        return has_libraries and not (folder / "libcuda.so.1").exists()

    return ":".join(entry for entry in search_path.split(":") if not is_toolkit(Path(entry)))


def _require_programs(programs: Sequence[str]) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise MachineError(
            f"the local engine needs {', '.join(missing)} on this host",
            "install that, or use --engine docker",
        )


def _require_packages(packages: Sequence[str]) -> None:
    if packages and shutil.which("dpkg"):
        missing = [
            package
            for package in packages
            if subprocess.run(["dpkg", "-s", package], capture_output=True).returncode
        ]
        if missing:
            raise MachineError(
                "the local engine installs nothing on the host",
                f"run `apt-get install {' '.join(missing)}`, or use --engine docker",
            )


class _ProcessPipe(Streams):
    def __init__(self, command: list[str], folder: Path, env: dict[str, str]) -> None:
        super().__init__()
        self.cleanup = ExitStack()  # This is closed once the process has ended.
        # In a session of its own, Ctrl-C reaches only us, and we close the pipe in good order.
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.drain(lambda: _chunks(STDOUT, self._process.stdout), final=True)
        self.drain(lambda: _chunks(STDERR, self._process.stderr), final=False)

    def send(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # `receive` reports a worker that has gone.
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def close(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self.cleanup.close()


def _chunks(stream: int, file: IO[bytes] | None) -> Iterator[tuple[int, bytes]]:
    assert file
    with file:
        while data := os.read(file.fileno(), 1 << 16):
            yield stream, data
