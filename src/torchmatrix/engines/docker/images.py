"""Builds images, and finds or makes the base that they start from."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, DockerException, NotFound
from requests import RequestException

from torchmatrix.engines.docker.client import connect, explained, packed
from torchmatrix.engines.docker.dockerfile import tools_dockerfile, write_context
from torchmatrix.engines.scripts import instructions_in, run_logged
from torchmatrix.model.engine import Log
from torchmatrix.model.errors import BuildError, MachineError, TorchmatrixError
from torchmatrix.model.names import digest
from torchmatrix.model.settings import Settings, split_credential
from torchmatrix.system.locks import exclusive
from torchmatrix.system.paths import asset, file_digest
from torchmatrix.system.scratch import scratch

_NETWORK_LABEL = "org.torchmatrix.network"
_SUITES = {"11": "bullseye", "12": "bookworm", "13": "trixie"}
_NO_ROUTE = re.compile(
    r"Temporary failure|Could not (resolve|connect)|unreachable|network .* not found"
)


class NoRouteError(BuildError):
    """A build step could not reach the network."""


class Images:
    def __init__(self, client: docker.APIClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings

    def name(self, repository: str, tag: str) -> str:
        return f"{self._settings.namespace}/{repository}:{tag}"

    def inspect(self, image: str) -> dict[str, Any] | None:
        try:
            return dict(self._client.inspect_image(image))
        except NotFound:
            return None

    def pull(self, image: str, log: Log | None = None) -> str | None:
        """Pull an image. Return None once it is here, or else why it cannot be pulled."""
        try:
            for event in self._client.pull(image, stream=True, decode=True):
                if cause := error_in(event):
                    return cause
                if log and not event.get("progressDetail"):
                    log.write(f"{event.get('id', image)}: {event.get('status')}\n")
        except APIError as error:
            return str(error.explanation)
        return None

    def present_base(self, image: str) -> str | None:
        """Return the image if the engine has it, else our stand-in if we made one, else None."""
        suite = _debian_suite(image)
        names = [image, *([self.name("debian", suite)] if suite else [])]
        return next((name for name in names if self.inspect(name)), None)

    def base(self, image: str, log: Log) -> str:
        with exclusive(f"base-{digest(image)}"):
            if present := self.present_base(image):
                return present
            cause = self.pull(image, log)
            if cause is None:
                return image
            suite = _debian_suite(image)
            if suite is None:
                raise MachineError(
                    f"cannot pull {image} ({cause})",
                    "set base_image to a Debian or Ubuntu image "
                    "that this engine can pull, or to debian:bookworm-slim, which we can make",
                )
            log.say(f"{image} cannot be pulled, so a base is being made from the Debian mirror.")
            return self._bootstrap(suite, log)

    def tools(self, base: str, log: Log) -> tuple[str, str | None]:
        """Build the shared layer of tools on this base, unless the engine has it already.

        Return its tag, and the network on which it could be built.
        """
        dockerfile = tools_dockerfile(base, self._settings)
        scripts = [
            file_digest(asset("docker/scripts") / script)
            for script in ("step.sh", "apt.sh", "tools.sh")
        ]
        key = digest(dockerfile, scripts)
        tag = self.name("tools", key)
        with exclusive(f"tools-{key}"), scratch() as folder:
            labels = (self.inspect(tag) or {}).get("Config", {}).get("Labels", {})
            network = self._chosen_network() or labels.get(_NETWORK_LABEL) or None
            if labels:
                return tag, network
            write_context(folder, dockerfile, (), self._settings)
            try:
                self.build(folder, tag, network, log, labels={_NETWORK_LABEL: network or ""})
            except NoRouteError:
                if network:
                    raise
                log.say("Docker's bridge reaches no mirror, so builds use the host's network.")
                network = "host"
                self.build(folder, tag, network, log, labels={_NETWORK_LABEL: network})
        return tag, network

    def build(
        self,
        folder: Path,
        tag: str,
        network: str | None,
        log: Log,
        *,
        target: str | None = None,
        labels: dict[str, str] | None = None,
        args: dict[str, str] | None = None,
    ) -> None:
        # Mirrors are the Dockerfile's own defaults; only what must stay out of it is passed.
        env = self._settings.step_env(*instructions_in(folder))
        arguments = {name: value for name, value in env.items() if "PROXY" in name.upper()}
        no_route = False
        with packed(folder) as context:
            for event in self._client.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                target=target,
                labels=labels,
                buildargs={**arguments, **(args or {})},
                network_mode=network,
                rm=True,
                forcerm=True,
                decode=True,
            ):
                log.write(event.get("stream", ""))
                cause = error_in(event)
                no_route = no_route or bool(_NO_ROUTE.search(cause or event.get("stream", "")))
                if cause:
                    step = re.search(r"step\.sh (\S+).*non-zero code: (\d+)", cause, re.S)
                    message = f"{step[1]} ended with status {step[2]}" if step else cause
                    raise NoRouteError(message) if no_route else BuildError(message)

    def _chosen_network(self) -> str | None:
        """A container can reach a server on the host's loopback only on the host's network."""
        settings = self._settings
        urls = [*vars(settings.mirrors).values(), settings.proxy]
        loopback = any(is_loopback(url) for url in urls if url)
        return settings.build_network or ("host" if loopback else None)

    def _bootstrap(self, suite: str, log: Log) -> str:
        mirror = self._settings.mirrors.debian or host_debian_mirror()
        if not mirror or not shutil.which("apt-get"):
            raise MachineError(
                "the base image cannot be pulled, and making one needs apt and a Debian mirror",
                "set base_image to an image that this engine can pull, or set mirrors.debian",
            )
        tag = self.name("debian", suite)
        with scratch() as folder, scratch() as context:
            script = ["sh", str(asset("docker/scripts/step.sh")), "../base/download.sh"]
            env = {**os.environ, **self._settings.step_env(mirror)}
            if run_logged([*script, suite, mirror, str(folder)], folder, env, log):
                raise MachineError(
                    "cannot download a base from the Debian mirror",
                    "check mirrors.debian, "
                    "and that the host has the package debian-archive-keyring",
                )
            (folder / "rootfs.tar").rename(context / "rootfs.tar")
            shutil.copyfile(asset("docker/base/Dockerfile"), context / "Dockerfile")
            self.build(context, tag, "none", log, args={"NAMESPACE": self._settings.namespace})
        return tag


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1") or host.startswith("127.")


def host_debian_mirror() -> str | None:
    """Return the URL from which this host's apt gets Debian's main archive, or None."""
    command = ["apt-get", "indextargets", "--no-release-info", "--format"]
    try:
        listing = subprocess.run(
            [*command, "$(REPO_URI) $(RELEASE) $(COMPONENT)"], capture_output=True, text=True
        ).stdout
    except OSError:
        return None
    suites = "|".join([*_SUITES.values(), "stable", "oldstable", "testing", "sid"])
    urls = re.findall(rf"^(https?://\S+?)/? (?:{suites}) main$", listing, re.M)
    # Other vendors name their suites after Debian's too.
    urls.sort(key=lambda url: not url.endswith("/debian"))
    return split_credential(urls[0])[0] if urls else None


def _debian_suite(image: str) -> str | None:
    match = re.fullmatch(r"(?:.*/)?debian:([a-z]+|\d+)(?:-slim)?", image)
    return _SUITES.get(match[1], match[1]) if match else None


def error_in(event: dict[str, Any]) -> str | None:
    """A failed step or pull does not raise: it arrives in the stream."""
    cause = event.get("errorDetail", {}).get("message") or event.get("error")
    return str(cause) if cause else None


def base_for_export(image: str, settings: Settings) -> str:
    """Return the public image if its registry answers, since others are to build on it too."""
    local_base = base_for_dockerfile(image, settings)
    if local_base != image and (client := connect()):
        with suppress(DockerException, RequestException):
            client.inspect_distribution(image)
            return image
    return local_base


def base_for_dockerfile(image: str, settings: Settings) -> str:
    """Where `build` has had to make its own base, the Dockerfile starts from that one too."""
    try:
        with explained():
            client = connect()
            return (client and Images(client, settings).present_base(image)) or image
    except TorchmatrixError:
        return image
