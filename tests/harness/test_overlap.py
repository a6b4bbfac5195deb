"""Turns on a stand-in device that works on while the host does. Its clock is simulated."""

import json
import subprocess

import pytest

from support.cli import ROOT, bench, write

PROGRAM = """
import json, sys
from harness import case, devices, protocol, timing

class Queued(devices.Cpu):
    is_asynchronous, now, busy_until = True, 0, 0

    def launch(self, nanoseconds):
        self.busy_until = max(self.busy_until, self.now) + nanoseconds

    def synchronise(self):
        self.now = max(self.now, self.busy_until)

    def occupy(self, nanoseconds):
        self.launch(nanoseconds)
        return lambda: nanoseconds

class Program(case.Case):
    def __init__(self):
        self.device, self.figures, self.follower = Queued(), [], None
        self.cache = type("Cache", (), {"compiling": lambda _: None})()
        self.clock, self._memory_at_start = lambda: self.device.now, None

    def one_step(self):
        for word in sys.argv[2:]:
            milliseconds = 10**6 * int(word[1:] or 0)
            if word[0] == "h":
                self.device.now += milliseconds
            elif word[0] == "k":
                self.device.launch(milliseconds)
            else:
                self.device.synchronise()
        yield from ()

def finished(steps):
    try:
        next(steps)
    except StopIteration as end:
        return end.value

plain, in_turns, steps = Program(), Program(), int(sys.argv[1])
marks = finished(plain.timed(1000, False))
turns = [finished(timing.turn(in_turns, protocol.Turn(steps))) for _ in range(4)]
print(json.dumps([marks[-1] / 1000, sum(turns[-1].nanoseconds) / steps]))
"""


@pytest.mark.parametrize(
    "step",  # host work and kernels in milliseconds, and s where the host waits for the device
    ["h45 k60", "h10 k1 h10 k1", "h60 k30", "h30 s k60", "h20 k40 s"],
    ids=["kernels", "launches", "loading", "hidden loading", "loss.item()"],
)
def test_a_turn_takes_as_long_as_its_steps_do_in_a_plain_loop(interpreters, step):
    command = [interpreters["openblas"], "-c", PROGRAM, "1", *step.split()]
    plain, in_turns = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert in_turns == pytest.approx(plain, rel=0.01)


def test_torch_has_the_private_names_that_a_gpu_is_timed_with(interpreters):
    code = "import torch; torch.cuda._sleep, torch.cuda.Event.elapsed_time"
    assert subprocess.run([interpreters["openblas"], "-c", code]).returncode == 0


def test_a_workload_on_a_device_that_we_cannot_wait_for_is_refused_by_name(quick):
    code = """
        import torch
        torch.xpu.is_initialized = torch.xpu.memory_allocated = lambda: 1
        def setup(device): return int
        """
    write("w.py", code)
    write("matrix.yaml", f"builds: {{a: {{{quick}}}}}\nworkloads: w.py")
    assert "runs on XPU" in bench(status=1).cell("a")["outcome"]["reason"]
