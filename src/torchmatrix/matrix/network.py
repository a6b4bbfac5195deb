"""Network settings: from TORCHMATRIX_* variables, else the file, else the host's own clients."""

import os
from collections.abc import Iterable

from torchmatrix.matrix.document import Node, argument
from torchmatrix.matrix.keys import MIRROR_KEYS, SETTING_KEYS
from torchmatrix.matrix.kinds import Fields
from torchmatrix.model.settings import BASE_IMAGE, Mirrors, Settings
from torchmatrix.system.clients import first_variable, host_ca_bundle, host_mirrors


def read_settings(top: Fields) -> Settings:
    """Call it last: it takes along the credentials of all the URLs that have been read."""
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
    for name, url in host_mirrors().items():
        origin = f"this host's {name} mirror (set mirrors.{name} to override it)"
        nodes[name] = top.node.overridden(url, origin)
    if "mirrors" in top:
        nodes |= top["mirrors"].nodes
    nodes |= _from_variables(top.node, MIRROR_KEYS, "TORCHMATRIX_MIRROR_")
    return Mirrors(**Fields(top.node, MIRROR_KEYS, nodes).values())


def _from_variables(document: Node, keys: Iterable[str], prefix: str) -> dict[str, Node]:
    variables = {key: prefix + key.upper() for key in keys}
    return {
        key: document.overridden(os.environ[variable], variable)
        for key, variable in variables.items()
        if os.environ.get(variable)
    }
