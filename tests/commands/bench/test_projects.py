"""A user's folder, data and packages, in real PyTorch on both engines."""

import os
from pathlib import Path

import certifi
import pytest

from support.cli import bench, torchmatrix, write

OWN_FILES = """
    import glob, os, torch

    def setup(device, use):
        x = torch.ones(4) * ord(os.environ["SIDE"])

        def cached():
            if not os.path.exists("features.cache"):
                torch.save(x, "features.cache")
            return torch.load("features.cache")

        found = {
            "glob": lambda: len(glob.glob("da*/*.txt")),
            "accent": lambda: int(open("donn" + "ées.txt").read()),
            "mount": lambda: int(open(os.environ["DATA"] + "/private").read()),
            "beside": lambda: int(open("../outside/private").read()),
            "hub": lambda: int(open(os.environ["HF_HUB_CACHE"] + "/model").read()),
        }
        return cached if use == "cache" else {"step": int, "samples": found[use]()}
    """


@pytest.mark.slow_in_docker
def test_a_workload_sees_its_folder_mounts_and_models_and_no_other_builds_files(real):
    write("work/w.py", OWN_FILES)
    texts = {"work/data/a.txt": "", "work/data/b.txt": "", "work/données.txt": "3"}
    for name, text in {**texts, "outside/private": "4", "hf/hub/model": "5"}.items():
        write(name, text)
    Path("outside/private").chmod(0o600)
    if os.getuid() == 0:
        os.chown("outside/private", 1234, 1234)
    data = Path("outside").absolute()
    builds = ", ".join(f"{s}: {{{real}, env: {{SIDE: {s}, DATA: '{data}'}}}}" for s in "ab")
    expected = {"glob": 2, "accent": 3, "mount": 4, "beside": 4, "hub": 5}
    uses = ", ".join([*expected, "cache"])
    workload = f"{{file: work/w.py, params: {{use: [{uses}]}}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nmounts: outside\nworkloads: {workload}")
    result = bench()
    assert {use: result.cell("b", use)["timing"]["work"]["samples"] for use in expected} == expected
    cached = result.cell("b", "cache")["agreement"]
    assert cached["kind"] == "differs"
    assert cached["reason"].endswith("x already has other values")
    assert not Path("work/features.cache").exists()


def test_a_container_says_what_it_took_away_and_how_to_give_it_back(image):
    write(
        "work/w.py",
        """
        import socket

        def setup(device, use):
            if use == "network":
                socket.gethostbyname("models.example.invalid")
            open("/no/such")
        """,
    )
    write(
        "matrix.yaml",
        f"builds: {{a: {{source: existing, image: '{image}'}}}}\n"
        "workloads: {file: work/w.py, params: {use: [network, read]}}",
    )
    result = bench(status=1)
    assert "--network" in result.cell("a", "network")["outcome"]["reason"]
    assert "--mount PATH" in result.cell("a", "read")["outcome"]["reason"]


@pytest.mark.slow_in_docker
def test_pins_are_kept_unless_torch_needs_another_and_an_edit_rebuilds_nothing(engine):
    write("libs/foo/foo.py", "VALUE = 6")
    write("libs/foo/pyproject.toml", '[project]\nname = "foo"\nversion = "1"')
    write("requirements.txt", "torch==2.6.0\nsympy==1.13.1\nsix==1.15.0\n./libs/foo\n-e .")
    write("w.py", "import foo, six\ndef setup(device): return {'step': int, 'samples': foo.VALUE}")
    write("matrix.yaml", "builds: {a: {source: conda, blas: openblas}}\nworkloads: w.py")
    result = bench("--engine", engine)
    assert result.cell("a")["timing"]["work"]["samples"] == 6
    assert result.builds["a"]["fingerprint"]["packages"]["six"] == "1.15.0"
    assert "ignores these pins: torch==2.6.0" in result.markdown
    assert "in place of ==1.13.1" in result.markdown
    write("w.py", "def setup(device): return int")
    assert "Step " not in torchmatrix("build", "--engine", engine)


@pytest.mark.slow
def test_a_package_that_cannot_be_had_is_named_with_its_line(quick):
    write("requirements.txt", "numpy\nsix==0.0.404")
    write("w.py", "def setup(device): return int")
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}")
    assert "cannot install requirements.txt:2 (six)" in torchmatrix(
        "build", "--workload=loop:w.py", status=1
    )
    # Such a file ran before projects were looked for, so it still does.
    assert "runs without the project's dependencies" in bench("--workload=w.py").markdown


@pytest.mark.parametrize("named_from", [".", "bench"])
def test_data_is_found_beside_the_file_and_where_it_was_named(stand_in, monkeypatch, named_from):
    write("pyproject.toml", '[project]\nname = "demo"\nversion = "0"')
    write("bench/sizes.py", "SIZE = int(open('size' + '.txt').read())")
    write("bench/size.txt", "60")
    write(f"{named_from}/data/more.txt", "4")
    write(
        "bench/model.py",
        """
        from sizes import SIZE

        def setup(device):
            return {"step": int, "samples": SIZE + int(open("data/more.txt").read())}
        """,
    )
    workload = os.path.relpath("bench/model.py", named_from)
    monkeypatch.chdir(named_from)
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: {workload}")
    assert bench().cell("a")["timing"]["work"]["samples"] == 64


def test_a_local_workload_with_a_network_trusts_the_hosts_own_certificates(stand_in):
    first, end, _ = Path(certifi.where()).read_text().partition("-----END CERTIFICATE-----")
    write("company.pem", first + end)
    write(
        "w.py",
        """
        import os, ssl

        def setup(device):
            files = ssl.get_default_verify_paths().cafile, os.environ["REQUESTS_CA_BUNDLE"]
            assert all(open(file).read().count("BEGIN") == 1 for file in files)
            return int
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: w.py\nca_bundle: company.pem")
    assert bench("--network=all").cell("a")["timing"]
