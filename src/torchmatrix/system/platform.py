"""The operating system and processor of this host."""

import platform
import sys

from torchmatrix.model.build import Platform


def local_platform() -> Platform:
    return Platform.named(sys.platform, platform.machine().lower())
