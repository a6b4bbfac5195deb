from torchmatrix.measure.spool import Spool
from torchmatrix.model.protocol import Failure, Leaf, Pieces


class Sender:
    """A worker whose every piece holds its own digest."""

    def __init__(self, fails=False):
        self.fails, self.asked = fails, []

    def send(self, request, _limit):
        self.asked += request.digests

        def wait():
            if self.fails:
                raise Failure("crashed", "killed")
            return Pieces(tuple(digest.encode() for digest in request.digests))

        return wait


def pieces(*digests):
    leaf = Leaf("output", "output", "float32", "float32", (len(digests) << 20,), digests)
    return [(leaf, digest) for digest in digests]


def test_a_piece_that_two_workers_have_is_sent_once(tmp_path):
    first, second = Sender(), Sender()
    with (tmp_path / "spool").open("w+b") as file:
        spool = Spool(file)
        assert spool.fetch_each({first: pieces("a", "b"), second: pieces("a", "b", "c")}) == {}
        assert [spool.read(digest) for digest in "abcd"] == [b"a", b"b", b"c", None]
    assert sorted(first.asked + second.asked) == ["a", "b", "c"]


def test_what_a_failed_worker_was_asked_for_comes_from_another(tmp_path):
    failing, sound = Sender(fails=True), Sender()
    with (tmp_path / "spool").open("w+b") as file:
        spool = Spool(file)
        failures = spool.fetch_each({failing: pieces("a", "b"), sound: pieces("a", "b")})
        assert list(failures) == [failing]
        assert [spool.read(digest) for digest in "ab"] == [b"a", b"b"]
