"""tune on real builds."""

import json
import subprocess
from pathlib import Path

import pytest

from support.cli import bench, conclusion, decided, torchmatrix, write
from support.workloads import CONDA, LARGE


@pytest.mark.slow_in_docker
def test_a_preloaded_allocator_is_really_the_one_in_use(real):
    write("matrix.yaml", f"builds: {{a: {{{real}, allocator: jemalloc}}}}\nworkloads: matmul")
    result = bench()
    assert result.builds["a"]["fingerprint"]["allocator"] == "jemalloc"
    assert result.cell("a")["timing"]


@pytest.mark.slow
def test_tune_confirms_a_gain_on_a_conv_net_and_its_export_measures_the_same(client):
    write("large.py", LARGE)
    write("matrix.yaml", f"builds: {{a: {{{CONDA}}}}}\nworkloads: large.py")
    printed = torchmatrix("tune", "a", "--engine", "local", "--out", "tuned", "--skip", "mode")
    print(printed)
    assert conclusion(printed).startswith("Confirmed gain")
    assert "FAILED" not in printed

    print(torchmatrix("export", "a", "--tuned", "tuned", "--out", "out"))
    subprocess.run(
        ["docker", "build", "--quiet", "--tag", "torchmatrix/exported", "out"], check=True
    )
    settings = json.loads(Path("tuned/settings.json").read_text())
    keys = {key: value for key, value in settings.items() if value and key != "format"}
    # The image's own settings, and the lines of settings.py as options.
    exported = {"source": "existing", "image": "torchmatrix/exported", "allocator": "as-shipped"}
    builds = {"a": {"source": "conda", "torch": "2.3.1", **keys}}
    builds["exported"] = {**exported, "options": settings["options"]}
    write("matrix.yaml", json.dumps({"builds": builds, "workloads": "large.py"}))
    result = decided(bench(budget=240), "exported")
    print(result.printed)
    client.remove_image("torchmatrix/exported")
    assert result.compared("exported")["verdict"] == "same"
    ours, theirs = (build["fingerprint"] for build in result.builds.values())
    assert all(ours[key] == theirs[key] for key in ("packages", "allocator", "environment"))


@pytest.mark.slow
def test_tune_finds_no_gain_where_there_is_none(quick):
    write("wait.py", "import time\ndef setup(device): return lambda: time.sleep(0.005)")
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: wait.py")
    printed = torchmatrix("tune", "a", "--lossy")
    print(printed)
    assert conclusion(printed).startswith("No gain")
