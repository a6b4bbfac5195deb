"""What pip, conda and other clients on this host are set to use."""

import configparser
import os
from pathlib import Path

import yaml

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def first_variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def host_ca_bundle() -> Path | None:
    named = [os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")]
    return next((Path(p) for p in (*named, *_SYSTEM_BUNDLES) if p and Path(p).is_file()), None)


def _pip_index() -> str | None:
    config = configparser.RawConfigParser()
    home = Path.home()
    files = [Path("/etc/pip.conf"), home / ".pip/pip.conf", home / ".config/pip/pip.conf"]
    try:
        config.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):
        return None
    return config.get("global", "index-url", fallback=None)


def _conda_alias() -> str | None:
    try:
        return str(yaml.safe_load((Path.home() / ".condarc").read_bytes())["channel_alias"])
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None


def host_mirrors() -> dict[str, str]:
    pypi = first_variable("UV_DEFAULT_INDEX", "PIP_INDEX_URL") or _pip_index()
    alias = first_variable("CONDA_CHANNEL_ALIAS") or _conda_alias()
    found = {"pypi": pypi, "conda": alias and f"{alias.rstrip('/')}/conda-forge"}
    return {name: url for name, url in found.items() if url and url.startswith("http")}
