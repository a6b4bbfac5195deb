import io
import os
from pathlib import Path

from support.cli import torchmatrix, write
from torchmatrix.engines.docker.client import LABEL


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
        write(own_cache / name, "x")

    def tags():
        return {tag for found in client.images() for tag in found["RepoTags"] or ()}

    try:
        assert ours in torchmatrix("clean")
        assert ours in tags()
        torchmatrix("clean", "--yes")
        assert ours not in tags()
        assert not (own_cache / "prefixes/abc").exists()
        assert (own_cache / "wheels/torch-abc").exists(), "a compile goes only with --all"
        torchmatrix("clean", "--yes", "--all")
        assert "Nothing is stored" in torchmatrix("clean")
        assert set(theirs) <= tags()
        assert Path(own_cache, "not-ours/file").exists()
    finally:
        for tag in theirs:
            client.remove_image(tag)
