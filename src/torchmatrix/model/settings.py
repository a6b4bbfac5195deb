"""How builds reach the network. URLs here never hold credentials: those are kept apart."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from torchmatrix.model.secrets import without_secrets

PYTORCH_INDEX = "https://download.pytorch.org/whl"
PYTORCH_GIT = "https://github.com/pytorch"
NVIDIA_GIT = "https://github.com/NVIDIA"
BASE_IMAGE = "debian:bookworm-slim"


@dataclass(frozen=True)
class Credential:
    origin: str  # scheme://host[:port]
    user: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.origin).hostname or ""

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.user}:{self.password}".encode()).decode()


@dataclass(frozen=True)
class Mirrors:
    """These are the mirrors that builds download from. None means the client's own default."""

    pypi: str | None = None
    conda: str | None = None
    debian: str | None = None
    pytorch: str = PYTORCH_INDEX
    git: str = PYTORCH_GIT


@dataclass(frozen=True)
class Settings:
    base_image: str = BASE_IMAGE
    mirrors: Mirrors = Mirrors()
    proxy: str | None = field(default=None, repr=False)
    no_proxy: str | None = None
    build_network: str | None = None
    ca_bundle: Path | None = None
    gpu_runtime: str = "auto"
    registry: str | None = None  # a repository for images
    namespace: str = "torchmatrix"
    credentials: tuple[Credential, ...] = ()

    def proxy_env(self) -> dict[str, str]:
        values = {"http_proxy": self.proxy, "https_proxy": self.proxy, "no_proxy": self.no_proxy}
        return {
            spelling: value
            for name, value in values.items()
            if value
            for spelling in (name, name.upper())
        }

    def client_env(self) -> dict[str, str]:
        """Return the proxy and CA bundle, under the names that HTTP clients look for."""
        # REQUESTS_CA_BUNDLE is left out, since it would override the CA of a Docker engine behind
        # TLS.
        names = ("SSL_CERT_FILE", "GIT_SSL_CAINFO")
        bundle = dict.fromkeys(names, str(self.ca_bundle)) if self.ca_bundle else {}
        return {**self.proxy_env(), **bundle}

    def step_env(self, *instructions: str) -> dict[str, str]:
        """Return the variables that docker/scripts/step.sh takes, in an image build or on the host.

        They hold the credentials of the package mirrors, and of the servers that `instructions`
        name.
        """
        mirrors = {name: url for name, url in self.mirror_args().items() if url}
        named = " ".join([*mirrors.values(), *instructions])
        # apt sends a credential over plain HTTP only to a machine named with its scheme.
        netrc = "\n".join(
            f"machine {machine} login {_word(login.user)} password {_word(login.password)}"
            for login in self.credentials
            if re.search(re.escape(login.origin) + r"(?![\w.:-])", named)
            for machine in (login.host, login.origin)
        )
        return {**mirrors, **self.proxy_env(), **({"FTP_PROXY": netrc} if netrc else {})}

    def mirror_args(self) -> dict[str, str | None]:
        mirrors = self.mirrors
        return {
            "PYPI_MIRROR": mirrors.pypi,
            "CONDA_MIRROR": mirrors.conda,
            "DEBIAN_MIRROR": mirrors.debian,
        }

    def git_env(self) -> dict[str, str]:
        """Return variables that give git the credentials outside a URL, which git would store."""
        env = {"GIT_TERMINAL_PROMPT": "0"}
        for index, credential in enumerate(self.credentials):
            env[f"GIT_CONFIG_KEY_{index}"] = f"http.{credential.origin}.extraHeader"
            env[f"GIT_CONFIG_VALUE_{index}"] = f"Authorization: {credential.header}"
            env["GIT_CONFIG_COUNT"] = str(index + 1)
        return env

    def redact(self, text: str) -> str:
        proxy = split_credential(self.proxy or "")[1]
        return redact(text, [*self.credentials, *([proxy] if proxy else [])])


def _word(text: str) -> str:
    """Return the text as one word of a netrc file, quoted if necessary."""
    plain = re.fullmatch(r'[^\s"\\#]+', text)
    return text if plain else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def split_credential(url: str) -> tuple[str, Credential | None]:
    """Return an HTTP URL without its `user:password@`, and that credential or None."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.username is None:
        return url, None
    place = parts.netloc.rpartition("@")[2]
    credential = Credential(
        f"{parts.scheme}://{place}", unquote(parts.username), unquote(parts.password or "")
    )
    return parts._replace(netloc=place).geturl(), credential


def redact(text: str, credentials: Iterable[Credential] = ()) -> str:
    for credential in credentials:
        secret = credential.password or credential.user
        for spelling in (secret, quote(secret, safe=""), credential.header.split()[1]):
            if len(spelling) > 3:
                text = text.replace(spelling, "***")
    return without_secrets(text)
