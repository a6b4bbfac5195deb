import pytest

from support.needs import missing
from support.release import COMMIT, unpack_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    found = unpack_release(tmp_path_factory.mktemp("release"))
    if found is None:
        missing(f"this clone lacks the commit {COMMIT} (run `git fetch --unshallow`)")
    return found
