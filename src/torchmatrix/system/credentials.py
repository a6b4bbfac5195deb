"""The credentials that this host keeps for its other clients."""

import netrc
import os
from urllib.parse import urlsplit

from torchmatrix.model.settings import Credential


def netrc_credential(origin: str) -> Credential | None:
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(urlsplit(origin).hostname or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return Credential(origin, entry[0], entry[2] or "") if entry else None
