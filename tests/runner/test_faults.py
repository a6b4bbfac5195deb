"""Faults of the machine. Interrupts are in test_interrupts.py."""

import hashlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support.cli import COMMAND, Result, bench, torchmatrix, wait_until, write
from support.servers import closed_url, relayed, served, wheel

NOTHING = "def setup(device): return int"


def round_files(folder="run"):
    return {path.name: path.read_text() for path in Path(folder, "rounds").glob("0*.json")}


@pytest.mark.slow
def test_a_lost_engine_blames_no_case_and_the_run_resumes_through_a_context(
    client, image, tmp_path
):
    def connect():
        engine = socket.socket(socket.AF_UNIX)
        engine.connect(client._custom_adapter.socket_path)
        return engine

    write("work.py", NOTHING)
    write("matrix.yaml", f"builds: {{a: {{source: existing, image: '{image}'}}}}")
    with relayed(connect) as (port, cut):
        env = {**os.environ, "DOCKER_HOST": f"tcp://127.0.0.1:{port}"}
        command = [*COMMAND, "bench", "--workload", "work.py", "--out", "run"]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
            wait_until(round_files, 240)
            cut()
            assert "lost the Docker engine" in process.communicate(timeout=120)[1]
    assert process.returncode == 3
    owned = {"label": f"org.torchmatrix.owner={os.uname().nodename} {process.pid}"}
    wait_until(lambda: not client.containers(all=True, filters=owned), 60)

    before = round_files()
    with relayed(connect) as (port, _):
        context = {
            "Name": "far",
            "Metadata": {},
            "Endpoints": {"docker": {"Host": f"tcp://127.0.0.1:{port}"}},
        }
        write(
            f"docker/contexts/meta/{hashlib.sha256(b'far').hexdigest()}/meta.json",
            json.dumps(context),
        )
        write("docker/config.json", '{"currentContext": "far"}')
        env = {"DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_HOST": ""}
        torchmatrix("bench", "--resume", "run", "--budget", 1, env=env)
    assert "cannot reach" in torchmatrix("build", "--engine", "docker", env=env, status=3)
    assert before.items() < round_files().items()
    assert Result("run").cell("a")["timing"]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_loses_no_finished_round(quick):
    write("work.py", NOTHING)
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: work.py")
    Path("disk").mkdir()
    # The size of a round depends on the machine, so the disk is filled once the first is stored.
    script = """
        mount -t tmpfs -o size=4m none disk || exit 77
        "$@" &
        until [ -e disk/run/rounds/0001.json ] || ! kill -0 $!; do sleep 0.01; done
        cat /dev/zero >disk/filler 2>/dev/null
        wait $!
        status=$?
        cp -r disk/run run
        exit $status
        """
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND, "bench", "--out=disk/run"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not Path("run").exists():
        pytest.skip(f"cannot mount a small disk: {done.stderr}")
    assert done.returncode == 3 and "No space left" in done.stderr, done.stderr
    before = round_files()
    assert before
    torchmatrix("bench", "--resume", "run", "--budget", 1)
    assert before.items() <= round_files().items()
    assert Result("run").cell("a")["timing"]


def test_two_runs_at_once_take_turns_and_a_changed_run_is_not_resumed(quick):
    write(
        "work.py",
        """
        import os, time

        def setup(device, log):
            def step():
                with open(log, "a") as file:
                    file.write(os.environ["NAME"])
                time.sleep(0.05)
            return step
        """,
    )
    builds = ", ".join(f"{name}: {{{quick}, env: {{NAME: {name}}}}}" for name in "ab")
    workload = f"{{file: work.py, params: {{log: '{Path.cwd()}/log'}}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {workload}")
    flags = "--budget=1", "--writable=."
    processes = [subprocess.Popen([*COMMAND, "bench", name, *flags]) for name in "ab"]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert Path("log").read_text().count("ab") + Path("log").read_text().count("ba") == 1
    assert len(list(Path("results").iterdir())) == 2
    write("work.py", Path("work.py").read_text().replace("0.05", "0.01"))
    assert "has changed" in torchmatrix("bench", "--resume", status=2)


@pytest.mark.slow_in_docker
def test_a_broken_download_is_not_kept_and_a_built_matrix_works_offline(engine, tmp_path, sandbox):
    file = wheel(tmp_path / "index/torch", "2.7.0")
    write("work.py", NOTHING)
    with served(tmp_path / "index", broken := {file.name}) as url:
        write(
            "matrix.yaml",
            f"builds: {{a: {{wheel: '{url}/torch/{file.name}'}}}}\nworkloads: work.py",
        )
        assert "a: FAILED" in torchmatrix("build", "--engine", engine, status=1)
        broken.clear()
        assert "a: built in" in torchmatrix("build", "--engine", engine)
    offline = {"https_proxy": closed_url(), "http_proxy": closed_url()}
    flags = "--engine", engine, "--refresh", "--budget", 1
    assert "a: up to date" in torchmatrix("bench", *flags, env=offline)


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL]
)
@pytest.mark.slow_in_docker
def test_a_build_that_is_stopped_leaves_no_process_and_is_not_taken_for_done(
    engine, tmp_path, sandbox, number
):
    file = wheel(tmp_path / "index", f"2.6.{int(number)}")
    with served(tmp_path / "index", stalled=(stalled := {file.name: 0})) as url:
        write("matrix.yaml", f"builds: {{a: {{wheel: '{url}/{file.name}'}}}}")
        with subprocess.Popen([*COMMAND, "build", "--engine", engine]) as process:
            wait_until(lambda: stalled[file.name], 400)
            process.send_signal(number)
        assert process.returncode in (130, -9)
        listing = ["pgrep", "--full", f"{url}/{file.name}"]
        wait_until(lambda: not subprocess.run(listing, capture_output=True).stdout, 60)
        stalled.clear()
        assert "a: built in" in torchmatrix("build", "--engine", engine)


@pytest.mark.slow
def test_with_too_little_memory_the_builds_run_in_groups(quick):
    write("work.py", "import torch\ndef setup(device): return torch.ones(50_000_000).sum")
    builds = ", ".join(f"{name}: {{{quick}}}" for name in "abc")
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: work.py\nmemory: 1 GB")
    result = bench()
    assert "ran in 2 groups" in result.markdown
    assert [found["build"] for found in result.comparison["comparisons"]] == ["b", "c"]
    assert result.cell("c")["agreement"]["kind"] == "agree"
