"""The parts of the harness that need no PyTorch."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.cli import ROOT, write

# Answers as nvml.h and cuda.h declare it.
DRIVER = """
    #include <string.h>
    int cuDeviceGetPCIBusId(char* bus, int size, int n) { strcpy(bus, n ? "B" : "A"); return 0; }
    int nvmlInit_v2() { return 0; }
    int nvmlShutdown() { return 0; }
    int nvmlDeviceGetHandleByPciBusId_v2(char* bus, long* card) { *card = bus[0]; return 0; }
    int nvmlDeviceGetClockInfo(long card, int of, unsigned* to) { *to = card * 10 + of; return 0; }
    int nvmlDeviceGetPowerUsage(long card, unsigned* to) { *to = 250500; return 0; }
    int nvmlDeviceGetTemperature(long card, int sensor, unsigned* to) { return 3; }
    int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long* to) {
      *to = 0x1 | 0x4 | 0x40;
      return 0;
    }
    int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned* count, void* infos) {
      *count = 3;
      return 7;
    }
    """


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"harness.{name}")


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs cc on Linux")
def test_nvml_is_read_for_the_card_in_use_and_what_it_refuses_is_left_out():
    write("driver.c", DRIVER)
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], check=True)
    shutil.copy("libcuda.so.1", "libnvidia-ml.so.1")
    program = (
        "import json; from harness import protocol; from harness.probe import nvml\n"
        "print(json.dumps(vars(nvml.with_health(protocol.GpuReading(1, 2), 1))))"
    )
    env = {"LD_LIBRARY_PATH": str(Path.cwd()), "PYTHONPATH": str(ROOT)}
    found = json.loads(subprocess.check_output([sys.executable, "-c", program], env=env))
    assert (found["clock"], found["memory_clock"]) == (ord("B") * 10 + 1, ord("B") * 10 + 2)
    assert (found["watts"], found["celsius"], found["max_clock"]) == (250.5, None, None)
    assert (found["throttled_by"], found["processes"]) == (["heat", "its power limit"], 3)


def test_kernels_that_overlap_count_once_and_labels_not_at_all(part):
    def event(name, device, start, end):
        span = SimpleNamespace(start=start, end=end)
        return SimpleNamespace(name=name, device_type=SimpleNamespace(name=device), time_range=span)

    kernels = part("results.kernels")
    events = [event("label", "CPU", 0, 99), event("label", "CUDA", 0, 99)]
    events += [event("a", "CUDA", 0, 10), event("b", "CUDA", 5, 15), event("a", "CUDA", 30, 40)]
    on_gpu = kernels.gpu_events(events)
    assert kernels.busy_seconds(on_gpu) == pytest.approx(25e-6)
    assert [(each.name, each.launches) for each in kernels.by_name(on_gpu, 2)] == [
        ("a", 1),
        ("b", 0.5),
    ]


def test_many_threads_that_each_wait_briefly_are_not_a_long_wait(part):
    after = dict.fromkeys(range(64), 50_000)
    assert part("process.cores").longest_wait({}, after) == pytest.approx(50e-6)


def test_a_cuda_error_keeps_its_code_and_cudnn_is_the_one_that_is_loaded(part, monkeypatch):
    def is_available():
        warnings.warn(f"CUDA initialization: {'Unexpected error. ' * 11}Error 804", stacklevel=1)
        return False

    cudnn = SimpleNamespace(version=lambda: 91002)
    cuda = SimpleNamespace(is_available=is_available)
    torch = SimpleNamespace(cuda=cuda, backends=SimpleNamespace(cudnn=cudnn))
    monkeypatch.setitem(sys.modules, "torch", torch)
    found = part("probe.cuda").with_cuda(part("protocol").Fingerprint("2.14.0", "3.12.1"))
    assert found.gpu_problem.endswith("Error 804")
    assert found.cudnn == "9.10.2"


@pytest.mark.parametrize("size", [0, 10, (1 << 20) - 17, 5 << 20])
def test_a_message_of_any_size_arrives_whole_and_leaves_nothing_behind(part, size):
    protocol, pipe = part("protocol"), part("process.pipe").Pipe(*os.pipe())
    reply = protocol.Pieces((b"\n" * size, b"end"))
    sender = threading.Thread(target=pipe.send, args=(protocol.encode_reply(reply),))
    sender.start()
    assert protocol.decode_reply(pipe.receive(), protocol.ReadPieces([])) == reply
    sender.join()
    pipe.send(b"{}")
    assert pipe.receive() == b"{}"
    pipe.close()
