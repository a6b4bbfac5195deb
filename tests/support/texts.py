"""Texts in the form in which a worker sends them."""

import base64
import zlib

from torchmatrix.model.protocol import Text


def packed(lines):
    return Text(base64.b64encode(zlib.compress("".join(lines).encode())).decode())
