"""A workload runs unchanged, reads back what it wrote, and changes no file of the user's."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, ROOT, Result, bench, decided, write
from support.users import WITHOUT, ordinary_user

TRAINING = """
    import glob, os, torch
    model = torch.nn.Linear(64, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.rand(64, 64)
    for epoch in range(1000):
        for step in range(20):
            optimizer.zero_grad(); model(x).pow(2).mean().backward(); optimizer.step()
        best = os.path.expanduser("BEST")
        torch.save(model.state_dict(), best)
        model.load_state_dict(torch.load(best))
    """
PRUNING = """
        torch.save(model.state_dict(), f"checkpoints/epoch-{epoch}.pt")
        for old in sorted(glob.glob("checkpoints/epoch-*.pt"), key=os.path.getmtime)[:-3]:
            os.remove(old)
    """
OLD = [f"checkpoints/epoch-{epoch}.pt" for epoch in (9991, 9992, 9993)]


def state(folder):
    """Of every file but our own."""
    paths = [p for p in Path(folder).rglob("*") if not {".cache", "run"} & set(p.parts)]
    return {p: (p.lstat().st_mtime_ns, p.read_bytes()) if p.is_file() else None for p in paths}


def training_project(home, build, monkeypatch):
    """Three scripts, which save in a mount, under the home folder and through a link."""
    (home / "project").mkdir(parents=True)
    monkeypatch.chdir(home / "project")
    for name in (*OLD, "checkpoints/best.pt", "../runs/best.pt", "../elsewhere/best.pt"):
        write(name, "three weeks of training")
    Path("linked").symlink_to(home / "elsewhere")
    write("train.py", TRAINING.replace("BEST", "checkpoints/best.pt").rstrip() + PRUNING)
    write("to_home.py", TRAINING.replace("BEST", "~/runs/best.pt"))
    write("via_link.py", TRAINING.replace("BEST", "linked/best.pt"))
    workloads = "[loop:train.py, loop:to_home.py, loop:via_link.py]"
    write("matrix.yaml", f"builds: {{a: {{{build}}}}}\nworkloads: {workloads}\nmounts: checkpoints")


def assert_all_three_were_timed(result):
    assert all(result.cell("a", name)["timing"] for name in ("train", "to_home", "via_link"))
    assert "checkpoints/best.pt" in result.markdown
    assert "~/runs/best.pt" in result.markdown


def test_a_training_script_overwrites_and_deletes_nothing(real, tmp_path, monkeypatch):
    training_project(tmp_path / "home", real, monkeypatch)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = state(tmp_path / "home")
    result = bench()
    assert state(tmp_path / "home") == before
    assert_all_three_were_timed(result)


def test_nor_does_it_for_a_user_without_privileges(real, interpreters, monkeypatch):
    with ordinary_user(interpreters["openblas"]) as user:
        training_project(user.home, real, monkeypatch)
        user.takes_over()
        before = state(user.home)
        user.torchmatrix("bench", "--budget=1", "--out=run")
        assert state(user.home) == before
        assert_all_three_were_timed(Result("run"))


RESUMING = """
    import os, time
    done = int(open("epoch").read()) if os.path.exists("epoch") else 0
    for epoch in range(done, 4):
        time.sleep(0.075 if os.environ["SIDE"] == "b" else 0.025)
        with open("epoch", "w") as file:
            file.write(str(epoch + 1))
    """


@pytest.mark.parametrize("workload", ["script:train.py", "command:python train.py"])
@pytest.mark.timed
def test_a_script_that_resumes_is_timed_from_its_start_at_each_launch(stand_in, workload):
    write("train.py", RESUMING)
    builds = ", ".join(f"{side}: {{{stand_in}, env: {{SIDE: {side}}}}}" for side in "ab")
    write("matrix.yaml", f"builds: {{{builds}}}\nbaseline: a")
    result = decided(bench("--workload", workload, "--precision=50", budget=20), "b")
    assert result.compared("b")["verdict"] == "slower"
    assert result.cell("a")["timing"]["seconds"] > 0.1
    assert result.cell("b")["timing"]["seconds"] > 0.3
    assert not Path("epoch").exists()


SHARING = """
    import os, shutil, subprocess, tempfile
    from multiprocessing import shared_memory
    assert sorted(os.listdir("out")) == ["old"], os.listdir("out")
    subprocess.run("echo child > out/new", shell=True, check=True)
    assert open("out/new").read() == "child\\n"
    os.rename("out", "moved")
    shutil.rmtree("moved")
    with open(os.environ["OUTSIDE"], "a+") as file:
        file.write(" and more")
        file.seek(0)
        assert file.read() == "mine and more"
    os.chmod(os.environ["OUTSIDE"], 0o600)
    tempfile.mkstemp()
    shared_memory.SharedMemory(create=True, size=1 << 20).unlink()
    """


def test_a_launchs_processes_share_its_writes_and_the_next_launch_has_none(real, tmp_path):
    write("work/s.py", SHARING)
    write("work/out/old", "")
    write("data/file", "mine")
    build = f"{real}, env: {{OUTSIDE: '{tmp_path}/data/file'}}"
    write("matrix.yaml", f"builds: {{a: {{{build}}}}}\nworkloads: script:work/s.py\nmounts: data")
    before, mode = state(tmp_path), Path("data/file").stat().st_mode
    assert bench().cell("a")["timing"]
    assert state(tmp_path) == before
    assert Path("data/file").stat().st_mode == mode


def test_writable_lets_real_writes_through_there_and_nowhere_else(real, tmp_path):
    write("w.py", "def setup(device):\n for f in ('logs/a', 'kept'): open(f, 'w')\n return int")
    write("kept", "mine")
    write("matrix.yaml", f"builds: {{a: {{{real}}}}}\nworkloads: w.py")
    bench("--writable=logs")
    assert Path("logs/a").stat().st_uid == os.getuid()
    assert Path("kept").read_text() == "mine"


def test_an_image_with_its_own_user_runs_as_that_user_under_the_layer(client, image, tmp_path):
    tag = f"torchmatrix-tests/own-user:{os.getpid()}"
    dockerfile = f"FROM {image}\nUSER 4321"
    list(client.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True))
    write("data/file", "mine")
    write(
        "work/w.py",
        f"""
        import os

        def setup(device):
            open("{tmp_path}/data/file", "w")
            return {{"step": int, "samples": os.getuid()}}
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{source: existing, image: '{tag}'}}}}\nmounts: data")
    try:
        assert bench("--workload=work/w.py").cell("a")["timing"]["work"]["samples"] == 4321
    finally:
        client.remove_image(tag)
    assert Path("data/file").read_text() == "mine"


@pytest.mark.parametrize("closed", ["hf", "hf/hub"])
def test_a_hugging_face_folder_that_cannot_be_read_stops_nothing(
    real, interpreters, monkeypatch, closed
):
    with ordinary_user(interpreters["openblas"]) as user:
        monkeypatch.chdir(user.home)
        write("hf/hub/model", "")
        write("w.py", "def setup(device): return int")
        write("matrix.yaml", f"builds: {{a: {{{real}}}}}\nworkloads: w.py")
        user.takes_over()
        Path(closed).chmod(0)
        try:
            user.torchmatrix("bench", "--budget=1", "--out=run", env={"HF_HOME": f"{user.home}/hf"})
        finally:
            Path(closed).chmod(0o700)
        assert Result("run").cell("a")["timing"]


def bench_without(what, *flags, out):
    rule_sets = {"overlays": "1", "any protection": "16"}[what]
    command = [*COMMAND, "bench", "--budget=1", f"--out={out}", *flags]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT, ROOT, rule_sets, *command], capture_output=True, text=True
    )
    return " ".join((done.stdout + done.stderr).split()), done.returncode


@pytest.fixture
def saving(stand_in, tmp_path):
    write("work/own", "mine")
    write("data/best.pt", "mine")
    write(
        "work/w.py",
        f"""
        def setup(device, place):
            open({{"project": "own", "outside": "{tmp_path}/data/best.pt"}}[place], "w")
            return int
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: work/w.py")


def test_without_overlays_the_project_is_a_copy_and_other_writes_are_denied(saving, tmp_path):
    bench_without("overlays", "--sweep=place=project,outside", "--network=all", out="denied")
    assert Result("denied").cell("a", "project")["timing"]
    reason = Result("denied").cell("a", "outside")["outcome"]["reason"]
    assert f"{tmp_path}/data/best.pt; --writable {tmp_path}/data lets" in reason
    assert Path("work/own").read_text() == Path("data/best.pt").read_text() == "mine"
    flags = "--sweep=place=outside", "--writable=data", "--network=all"
    assert bench_without("overlays", *flags, out="let")[1] == 0
    assert Path("data/best.pt").read_text() == ""


def test_without_any_protection_a_workload_runs_only_when_asked_to(saving):
    printed, status = bench_without("any protection", "--sweep=place=outside", out="refused")
    assert status == 3 and "accept that with --writable /" in printed
    assert Path("data/best.pt").read_text() == "mine"
    flags = "--sweep=place=outside", "--writable=/", "--network=all"
    assert bench_without("any protection", *flags, out="accepted")[1] == 0


@pytest.mark.parametrize("flags", [(), ("--network",)])
def test_where_the_network_cannot_be_taken_away_a_workload_needs_network_all(saving, flags):
    printed, status = bench_without("overlays", "--sweep=place=project", *flags, out="refused")
    assert status == 3
    assert "use --engine docker, or accept that with --network=all" in printed
    assert bench_without("overlays", "--workload=command:true", out="command")[1] == 3
