"""Shards, a registry, a remote engine and a Ray cluster."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import ROOT, Result, bench, torchmatrix, wait_until, write
from support.needs import missing
from support.servers import answers, closed_url, wheel


@pytest.fixture
def four_cases(quick):
    write("work/net.py", "import sizes\ndef setup(device, n): return lambda: sizes.BASE + n")
    write("work/sizes.py", "BASE = 1")
    workload = "{file: work/net.py, params: {n: [1, 2, 3, 4]}}"
    write("matrix.yaml", f"builds: {{a: {{{quick}}}, b: {{{quick}}}}}\nworkloads: {workload}")
    return [f"net[device=cpu,n={n}]" for n in (1, 2, 3, 4)]


def cases_of(result):
    return [found["case"] for found in result.comparison["comparisons"]]


@pytest.mark.slow
def test_two_shards_merge_into_the_cases_and_form_of_an_unsplit_run(four_cases):
    whole = bench(out="whole")
    assert cases_of(bench("--shard", "2/2", out="shards/2")) == four_cases[2:]
    bench("--shard", "1/2", out="shards/1")
    torchmatrix("merge", "shards", "--out", "merged")
    merged = Result("merged")
    assert cases_of(merged) == cases_of(whole) == four_cases
    assert merged.comparison["findings"] == whole.comparison["findings"]
    assert re.findall("^#.*", merged.markdown, re.M) == re.findall("^#.*", whole.markdown, re.M)
    assert sorted(p.name for p in Path("merged").iterdir()) == sorted(
        p.name for p in Path("whole").iterdir()
    )


@pytest.mark.slow
def test_a_ray_node_dies_and_no_case_is_lost_or_counted_twice(four_cases, own_cache):
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        sys.executable,
        ROOT / "tests/support/cluster.py",
    ]
    subprocess.run([*isolated, "--budget", "6", "--out", "run"], check=True, timeout=500)
    result = Result("run")
    assert cases_of(result) == four_cases
    assert result.run["shards"]["held"] == [1, 2, 3, 4]
    assert result.run["shards"]["doubled"] == result.run["shards"]["missing"] == []


@pytest.mark.slow
def test_an_image_is_pulled_by_its_recipe_and_not_built_again(client, tmp_path, monkeypatch):
    program = shutil.which("docker-registry") or missing("no docker-registry")
    url = closed_url()
    address = url.removeprefix("http://")
    storage = f"storage: {{filesystem: {{rootdirectory: '{tmp_path}/stored'}}}}"
    write("registry.yml", f"version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}")
    write("matrix.yaml", f"builds: {{pushed: {{wheel: '{wheel(tmp_path, '2.8.0')}'}}}}")
    monkeypatch.setenv("TORCHMATRIX_REGISTRY", f"{address}/team/torch")
    with subprocess.Popen(
        [program, "serve", "registry.yml"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: answers(url), 30)
            first = torchmatrix("build", "--push")
            assert "building" in first and "Pushed" in first and "so it is built here" not in first
            image = client.inspect_image("torchmatrix/pushed")["Id"]
            client.remove_image(image, force=True)
            second = torchmatrix("build")
            assert "Pulled" in second and "building" not in second
            client.remove_image(image, force=True)
        finally:
            server.terminate()
