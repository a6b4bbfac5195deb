"""A disk or memory that runs out because several builds are held at once is no build's fault."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.cli import COMMAND, Result, write

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="a small disk or memory needs root")

SAVING = """
    import contextlib, sys

    def work():
        with contextlib.suppress(OSError if sys.argv[1] == "ignores" else ()):
            with open("checkpoint", "wb") as file:
                file.write(bytes(12_000_000))

    for _ in range(20):
        work()
    """
HOLDING = """
    import os

    def setup(device):
        held = b"1" * int(os.environ["MB"]) * 1_000_000
        return lambda: len(held)
    """


def bench_after(preparation):
    script = f'{preparation} || exit 77; exec "$@"'
    command = [*COMMAND, "bench", "--budget=1", "--out=run"]
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *command], capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip(f"cannot make the machine smaller: {done.stderr}")
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("how", ["raises", "ignores"])
def test_a_disk_that_holds_one_builds_files_but_not_two_stops_the_run(stand_in, own_cache, how):
    write("work/train.py", SAVING)
    builds = f"a: {{{stand_in}}}, b: {{{stand_in}}}"
    workload = f"{{loop: work/train.py {how}, step: work}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {workload}")
    (scratch := own_cache / "torchmatrix-cache/scratch").mkdir(parents=True)
    status, printed = bench_after(f"mount -t tmpfs -o size=24m none {scratch}")
    assert status == 3, printed
    assert f"the disk of {scratch} is full" in printed
    assert "Avoid" not in printed


@contextmanager
def memory_of(megabytes):
    """Yield the shell command that puts its process into a control group of that size."""
    top = Path("/sys/fs/cgroup/memory")
    top, limit = (top, "memory.limit_in_bytes") if top.exists() else (top.parent, "memory.max")
    group = top / f"torchmatrix-tests-{os.getpid()}"
    try:
        yield f"mkdir {group} && echo {megabytes}M >{group}/{limit} && echo 0 >{group}/cgroup.procs"
    finally:
        if group.exists():
            group.rmdir()


def holding(stand_in, **megabytes):
    write("work/w.py", HOLDING)
    builds = ", ".join(f"{name}: {{{stand_in}, env: {{MB: {n}}}}}" for name, n in megabytes.items())
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: work/w.py")


def test_memory_that_holds_one_build_but_not_two_stops_the_run(stand_in):
    holding(stand_in, a=500, b=500)
    with memory_of(900) as preparation:
        status, printed = bench_after(preparation)
    assert status == 3, printed
    assert "ran out of memory while it held several builds" in printed
    assert "Avoid" not in printed


def test_a_build_that_would_not_fit_alone_is_at_fault(stand_in):
    holding(stand_in, a=1, b=2000)
    with memory_of(900) as preparation:
        status, printed = bench_after(preparation)
    assert status == 1, printed
    assert "probably out of memory" in Result("run").cell("b")["outcome"]["reason"]


FAILING = """
    import os, time

    def setup(device):
        held = b"1" * 50_000_000
        if os.environ["FAILS"] == "yes":
            time.sleep(1)
            raise ValueError("the build's own fault")
        return lambda: len(held)
    """
# Each child fills its memory and is killed. The parent ends once its standard input is closed.
EXHAUSTING = """
import os, select
while not select.select([0], [], [], 0.1)[0]:
    if os.fork() == 0:
        b"1" * 200_000_000
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_another_service_that_runs_out_of_memory_does_not_excuse_a_failure(stand_in):
    write("work/w.py", FAILING)
    builds = f"a: {{{stand_in}, env: {{FAILS: 'no'}}}}, b: {{{stand_in}, env: {{FAILS: 'yes'}}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: work/w.py")
    with memory_of(40) as preparation:
        command = [
            "sh",
            "-c",
            f'{preparation} && exec "$@"',
            "sh",
            sys.executable,
            "-c",
            EXHAUSTING,
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as service:
            if service.stdout.readline() != b"-9\n":
                pytest.skip("cannot limit the memory of another service")
            status, printed = bench_after("true")
            service.communicate()
    assert status == 1, printed
    assert "the build's own fault" in Result("run").cell("b")["outcome"]["reason"]
