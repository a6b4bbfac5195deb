"""Programs and services that some tests cannot do without."""

import os

import pytest


def missing(reason):
    """Skips the test on a laptop. In CI it fails, so that a pass means that everything ran."""
    if os.environ.get("TORCHMATRIX_TESTS_NEED_DOCKER"):
        pytest.fail(f"{reason}, and this run must not skip its tests")
    pytest.skip(reason)
