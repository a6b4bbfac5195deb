"""Network settings: from TORCHMATRIX_* variables, else the file, else the host's own clients."""

import os
from collections.abc import Iterable

from torchmatrix.matrix.document import Node, argument
from torchmatrix.matrix.keys import MIRROR_KEYS, SETTING_KEYS
from torchmatrix.matrix.kinds import Fields
from torchmatrix.model.settings import BASE_IMAGE, Mirrors, Settings
from torchmatrix.project.indexes import conflicting_defaults, pypi_mirror
from torchmatrix.system import console
from torchmatrix.system.clients import conda_mirror, first_variable, host_ca_bundle
from torchmatrix.system.credentials import with_login


def read_settings(top: Fields) -> Settings:
    """Read the network settings.

    Call this last, since it collects the credentials of all the URLs that have been read so far.
    """
    document = top.node
    keys = top.overridden(_from_variables(document, SETTING_KEYS, "TORCHMATRIX_"))
    mirrors = _mirrors(top)
    namespace = os.environ.get("TORCHMATRIX_NAMESPACE") or "torchmatrix"
    host_proxy = first_variable("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
    return Settings(
        base_image=keys.get("base_image", BASE_IMAGE),
        mirrors=mirrors,
        proxy=keys.get("proxy", host_proxy),
        no_proxy=keys.get("no_proxy", first_variable("no_proxy", "NO_PROXY")),
        build_network=keys.get("build_network"),
        ca_bundle=keys.get("ca_bundle") or host_ca_bundle(),
        gpu_runtime=keys.get("gpu_runtime", "auto"),
        registry=keys.get("registry"),
        namespace=argument(namespace, "TORCHMATRIX_NAMESPACE").matching(
            r"[a-z0-9]+(-[a-z0-9]+)*", "a name of lower-case letters, digits and dashes"
        ),
        credentials=tuple(document.credentials.values()),
    )


def _mirrors(top: Fields) -> Mirrors:
    nodes = {}
    pypi = pypi_mirror()
    for name, url in {"pypi": pypi and with_login(pypi.url), "conda": conda_mirror()}.items():
        if url:
            origin = f"this host's {name} mirror (set mirrors.{name} to override it)"
            nodes[name] = top.node.overridden(url, origin)
    chosen = dict(top["mirrors"].nodes) if "mirrors" in top else {}
    chosen |= _from_variables(top.node, MIRROR_KEYS, "TORCHMATRIX_MIRROR_")
    if "pypi" not in chosen and (defaults := conflicting_defaults()):
        used, ignored = defaults
        console.say(
            f"warning: {used.origin} and {ignored.origin} name different default indexes, and only "
            f"that of {used.origin} is used. Set mirrors.pypi to choose."
        )
    return Mirrors(**Fields(top.node, MIRROR_KEYS, nodes | chosen).values())


def _from_variables(document: Node, keys: Iterable[str], prefix: str) -> dict[str, Node]:
    variables = {key: prefix + key.upper() for key in keys}
    return {
        key: document.overridden(os.environ[variable], variable)
        for key, variable in variables.items()
        if os.environ.get(variable)
    }
