import pytest

from support.needs import missing
from support.release import COMMITS, unpack_release


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    found = {commit: unpack_release(commit, tmp_path_factory.mktemp(commit)) for commit in COMMITS}
    if not all(found.values()):
        missing("this clone lacks the released commits (run `git fetch --unshallow`)")
    return found


@pytest.fixture(params=COMMITS)
def release(request, releases):
    return releases[request.param]
