"""A disk or memory that runs out because several builds are held at once is no build's fault."""

import os
import subprocess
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


@pytest.mark.timed  # Tests beside it would see its kill in the count of the whole machine.
def test_memory_that_holds_one_build_but_not_two_stops_the_run(stand_in):
    holding(stand_in, a=500, b=500)
    with memory_of(900) as preparation:
        status, printed = bench_after(preparation)
    assert status == 3, printed
    assert "ran out of memory while it held several builds" in printed
    assert "Avoid" not in printed


@pytest.mark.timed  # Tests beside it would see its kill in the count of the whole machine.
def test_a_build_that_would_not_fit_alone_is_at_fault(stand_in):
    holding(stand_in, a=1, b=2000)
    with memory_of(900) as preparation:
        status, printed = bench_after(preparation)
    assert status == 1, printed
    assert "probably out of memory" in Result("run").cell("b")["outcome"]["reason"]
