"""What conda and other clients on this host are set to use."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def first_variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def is_true(text: str | None) -> bool:
    """Read a switch as pip and uv do."""
    return (text or "").lower() in ("1", "true", "t", "yes", "y", "on")


def host_ca_bundle() -> Path | None:
    named = [os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")]
    return next(
        (Path(path) for path in (*named, *_SYSTEM_BUNDLES) if path and Path(path).is_file()), None
    )


def _condarc() -> dict[str, Any]:
    """Return the settings of the user's conda. The file in CONDARC outranks ~/.condarc."""
    settings: dict[str, Any] = {}
    for path in filter(None, (str(Path.home() / ".condarc"), first_variable("CONDARC"))):
        with suppress(OSError, yaml.YAMLError, TypeError, ValueError):
            settings |= yaml.safe_load(Path(path).read_bytes())
    return settings


def conda_mirror() -> str | None:
    alias = str(first_variable("CONDA_CHANNEL_ALIAS") or _condarc().get("channel_alias"))
    return f"{alias.rstrip('/')}/conda-forge" if alias.startswith("http") else None


def conda_channels() -> list[str]:
    """Return the channels that conda adds to those of an environment file."""
    named = os.environ.get("CONDA_CHANNELS", "").replace(",", " ").split()
    return [*named, *map(str, _condarc().get("channels") or ())]
