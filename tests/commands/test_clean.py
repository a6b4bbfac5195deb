import io
import os
import subprocess

from support.cli import COMMAND, Result, torchmatrix, write
from torchmatrix.engines.docker.client import LABEL
from torchmatrix.engines.docker.stored import stored
from torchmatrix.system import locks
from torchmatrix.system.paths import cache


def test_clean_shows_then_frees_what_is_ours_and_nothing_else(client, own_cache, monkeypatch):
    namespace = f"torchmatrix-clean-{os.getpid()}"
    monkeypatch.setenv("TORCHMATRIX_NAMESPACE", namespace)

    def image(tag, dockerfile):
        list(client.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True))
        return tag

    ours = image(f"{namespace}/build:1", f"FROM scratch\nLABEL {LABEL}={namespace}")
    theirs = [
        image(f"{namespace}-derived:1", f"FROM {ours}\nLABEL mine=1"),
        image(f"{namespace}/lookalike:1", "FROM scratch\nLABEL mine=2"),
    ]
    client.create_volume(f"{namespace}-ccache", labels={LABEL: namespace})
    for name in ("prefixes/abc/file", "wheels/torch-abc/torch.whl", "not-ours/file"):
        write(cache(name), "x")

    def tags():
        return {tag for found in client.images() for tag in found["RepoTags"] or ()}

    try:
        assert ours in torchmatrix("clean")
        assert ours in tags()
        with monkeypatch.context() as newer:
            newer.setattr(client, "df", dict)  # from API 1.53 on it may list nothing
            assert {each.name for each in stored(client, namespace)} == {
                ours,
                f"{namespace}-ccache",
            }
        torchmatrix("clean", "--yes")
        assert ours not in tags()
        assert not cache("prefixes/abc").exists()
        assert cache("wheels/torch-abc").exists(), "a compile goes only with --all"
        torchmatrix("clean", "--yes", "--all")
        assert "Nothing is stored" in torchmatrix("clean")
        assert set(theirs) <= tags()
        assert cache("not-ours/file").exists()
    finally:
        for tag in theirs:
            client.remove_image(tag)


def test_a_cache_on_a_data_disk_leaves_the_disks_own_folders(own_cache):
    names = ("models", "logs", "downloads", "scratch", "history", "wheels/x", "prefixes/x")
    for name in names:
        write(own_cache / name / "mine.txt", "mine")
    write(cache("models/a/file"), "ours")
    torchmatrix("clean", "--engine=local", "--yes", "--all")
    assert not cache("models").exists()
    assert len(list(own_cache.rglob("mine.txt"))) == len(names)


def test_clean_takes_nothing_from_a_run_that_waits_for_its_turn(stand_in, own_cache):
    write("w.py", "def setup(device): return int")
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: w.py")

    def started(*args):
        process = subprocess.Popen([*COMMAND, *args], stderr=subprocess.PIPE, text=True)
        assert any("Waiting" in line for line in process.stderr)
        return process

    with locks.timing():
        waiting = started("bench", "--budget=1", "--out=run")
        cleaning = started("clean", "--engine=local", "--yes")
    for process in (waiting, cleaning):
        assert process.wait(600) == 0, process.stderr.read()
    assert Result("run").cell("a")["timing"]
    assert not cache("scratch").exists()
