import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import COMMAND, Result, marked_processes, torchmatrix, wait_until, write


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGINT, 130),
        pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow_in_docker),
        pytest.param(signal.SIGTERM, 130, marks=pytest.mark.slow),
    ],
)
def test_nothing_is_left_after_an_interrupt_and_finished_rounds_report(
    real, engine, request, tmp_path, number, status
):
    write(
        "slow.py",
        """
        import subprocess, time

        def setup(device):
            subprocess.Popen(["sleep", "600"])
            return lambda: time.sleep(0.05)
        """,
    )
    mark = f"mark-{os.getpid()}-{tmp_path.name}"
    build = f"{{{real}, env: {{MARK: {mark}}}}}"
    write("matrix.yaml", f"builds: {{a: {build}, b: {build}}}\nworkloads: slow.py")
    client = request.getfixturevalue("client") if engine == "docker" else None
    with subprocess.Popen(
        [*COMMAND, "bench", "--budget", "40", "--out", "run"], stderr=subprocess.DEVNULL
    ) as process:
        owned = {"label": f"org.torchmatrix.owner={os.uname().nodename} {process.pid}"}
        try:
            wait_until(Path("run/rounds/0001.json").exists, 240)
            # Both workers, their children and those children's sleeps: the middle of a turn.
            if not client or os.geteuid() == 0:
                wait_until(lambda: len(marked_processes(mark)) >= (8 if client else 6), 60)
            assert not client or len(client.containers(filters=owned)) == 2
        finally:
            process.send_signal(number)
        assert process.wait(60) == status

    wait_until(lambda: not marked_processes(mark), 30)
    wait_until(lambda: not (client and client.containers(all=True, filters=owned)), 30)
    torchmatrix("report", "run")
    result = Result("run")
    assert result.compared("b")["verdict"] == "unsure"
    assert "interrupted" in result.markdown
    if number == signal.SIGKILL:
        torchmatrix("bench", "--resume", "run", "--budget", 1)
        assert Result("run").compared("b")["rounds"] == result.compared("b")["rounds"] + 1
        assert "interrupted" not in Result("run").markdown
