import os

import pytest

from support.release import COMMIT, unpack_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    found = unpack_release(tmp_path_factory.mktemp("release"))
    if found is None:
        stop = pytest.fail if os.environ.get("TORCHMATRIX_TESTS_NEED_DOCKER") else pytest.skip
        stop(f"this clone lacks the commit {COMMIT}; run `git fetch --unshallow`")
    return found
