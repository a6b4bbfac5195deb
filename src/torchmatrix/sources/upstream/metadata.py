"""What a wheel requires, read without downloading all of it where its server allows."""

import io
import math
import zipfile
from email import message_from_bytes
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from torchmatrix.model.errors import UnreachableError
from torchmatrix.sources.upstream.indexes import TIMEOUT, file_name, http_for
from torchmatrix.sources.upstream.lookup import Lookup


def requirements_of(wheel: str, lookup: Lookup) -> list[Requirement]:
    """Return the requirements of the wheel at the URL `wheel`."""
    if wheel.startswith("file:"):
        texts = _read(wheel, lookup)
    else:
        question = "requires", wheel
        texts = lookup.answers.recall(question, lambda: _read(wheel, lookup), fresh_for=math.inf)
    requirements = []
    for text in texts:
        try:
            requirements.append(Requirement(text))
        except InvalidRequirement:
            # Skip one such as ">=1.9.*", which installers mend for themselves.
            continue
    return requirements


def without_labels(specifier: SpecifierSet) -> str:
    """Return the specifier without labels such as +cpu, since any kind of that release will do."""
    return ",".join(sorted(str(clause).partition("+")[0] for clause in specifier))


def _read(wheel: str, lookup: Lookup) -> list[str]:
    try:
        with _opened(wheel, lookup) as archive:
            names = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
            metadata = archive.read(min(names, key=len))
    except Exception as error:
        # remotezip's errors share no base class with those of requests and zipfile.
        raise UnreachableError(
            f"cannot read {file_name(wheel)} ({type(error).__name__})",
            "check the mirrors and proxy settings",
        ) from None
    return list(map(str, message_from_bytes(metadata).get_all("Requires-Dist", [])))


def _opened(wheel: str, lookup: Lookup) -> zipfile.ZipFile:
    from remotezip import RangeNotSupported, RemoteZip

    if wheel.startswith("file:"):
        return zipfile.ZipFile(unquote(urlsplit(wheel).path))
    http = http_for(wheel, lookup)
    try:
        # PyPI's servers take no range that counts from the end.
        archive: zipfile.ZipFile = RemoteZip(
            wheel, session=http, support_suffix_range=False, timeout=TIMEOUT, allow_redirects=True
        )
    except RangeNotSupported:
        reply = http.get(wheel, timeout=TIMEOUT)
        reply.raise_for_status()
        return zipfile.ZipFile(io.BytesIO(reply.content))
    return archive
