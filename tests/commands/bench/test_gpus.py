"""Baselines, grouping, the gate and the reports, on described machines."""

import sys
from dataclasses import replace

import pytest

from support.cli import Result, called, write
from support.machines import GTX_1070, H100, RTX_3060, RTX_5090, V100, gpu_workers

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def run(capsys, monkeypatch):
    """Each build is given by its env."""
    monkeypatch.setitem(sys.modules, "vl_convert", None)  # as on a bare machine, and quicker

    def run(*flags, keys="cuda: 12", **builds):
        own = f"source: existing, python: '{sys.executable}', {keys}"
        lines = [f"  {name}: {{{own}, env: {{{env}}}}}" for name, env in builds.items()]
        write("matrix.yaml", "\n".join(["workloads: matmul", "device: cuda", "builds:", *lines]))
        return Result("run", called(capsys, "bench", "--out=run", "--budget=30", *flags))

    return run


@pytest.mark.parametrize("card", [GTX_1070, V100, RTX_3060, H100, RTX_5090], ids=lambda c: c.name)
def test_a_gap_on_a_gpu_has_its_kernels_and_the_cards_state(run, monkeypatch, card):
    gpu_workers(monkeypatch, card)
    result = run(a="BUSY: 0.3", b="SECONDS: 0.02, KERNEL: slow_gemm")
    assert result.compared("b")["verdict"] == "slower"
    assert [result.cell(b)["timing"]["bound"] for b in "ab"] == ["launch-bound", "kernel-bound"]
    [gap] = result.comparison["gaps"]
    assert [(k["name"], k["change"]) for k in gap["kernels"]] == [
        ("slow_gemm", "added"),
        ("gemm", "removed"),
    ]
    for text in (card.name, "slow_gemm", "1,800 MHz of at most 1,980 MHz", "71 °C"):
        assert text in result.markdown
    assert result.comparison["findings"] == []


def test_a_differing_cudnn_is_named_beside_the_verdict(run, monkeypatch):
    gpu_workers(monkeypatch, H100)
    printed = run(a="CUDNN: 9.5.1", b="CUDNN: 9.10.2, SECONDS: 0.02").printed
    assert "cuDNN 9.10.2 against 9.5.1" in printed


def test_a_busy_hot_card_is_warned_of(run, monkeypatch):
    gpu_workers(monkeypatch, replace(RTX_3060, taken=3, throttled_by=("heat",)))
    printed = run(a="", b="CLOCK: 1200, SECONDS: 0.02").printed
    assert "Another process was on the GPU in 100% of the readings" in printed
    assert "slowed by heat" in printed
    assert "1,200 MHz for b and at 1,800 MHz for a" in printed


@pytest.mark.parametrize("card", [GTX_1070, replace(H100, taken=72)], ids=["small", "busy"])
@pytest.mark.parametrize("others", [{}, {"c": "SECONDS: 0.04"}], ids=["two", "three"])
def test_a_model_over_half_of_the_free_memory_is_timed_one_build_at_a_time(
    run, monkeypatch, card, others
):
    gpu_workers(monkeypatch, card, model_gibibytes=5)
    result = run(a="", b="SECONDS: 0.02", **others)
    assert result.compared("b")["speedup"] == pytest.approx(0.5)
    assert result.cell("b")["agreement"]["kind"] == "agree"
    assert "timed them one at a time" in result.printed


def test_a_build_that_cannot_use_the_gpu_is_no_baseline_and_trips_the_gate(
    run, monkeypatch, capsys
):
    gpu_workers(monkeypatch, RTX_5090)
    result = run(old="PROBLEM: no kernel image is available", a="", b="SECONDS: 0.005")
    assert result.compared("b")["baseline"] == "a"
    assert "old cannot use the GPU: no kernel image" in called(capsys, "gate", "run", status=4)


@pytest.mark.parametrize("keys", ["cuda: 12", "frontend: python"])
def test_with_the_gpu_gone_the_gate_trips(run, monkeypatch, capsys, keys):
    gpu_workers(monkeypatch)
    run("--sweep=device=cpu,cuda", keys=keys, a="", b="SECONDS: 0.005")
    assert "cannot use the GPU: no GPU is visible" in called(capsys, "gate", "run", status=4)


@pytest.mark.parametrize(
    ("mask", "flag", "granted"),
    [
        (None, "all", "all"),
        (None, "1", "1"),
        ("1", "all", "GPU-1abc"),
        ("1", "0", "GPU-1abc"),
        ("GPU-1abc,0", "1", "GPU-0abc"),
    ],
)
def test_of_two_cards_a_scheduler_s_mask_says_which_may_be_used(
    run, monkeypatch, mask, flag, granted
):
    launches = gpu_workers(monkeypatch, H100, H100)
    if mask:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    run(f"--gpus={flag}", a="")
    assert {launch.gpus for launch in launches} == {granted}


def test_a_card_outside_the_mask_is_refused(monkeypatch, capsys):
    gpu_workers(monkeypatch, H100, H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    words = "bench", "cuda12-pip", "--gpus=2", "--engine=local"
    assert "is not within CUDA_VISIBLE_DEVICES=1" in called(capsys, *words, status=2, stderr=True)


@pytest.mark.parametrize(
    ("fast", "slow", "name"),
    [("tf32: true", "tf32: false", "tf32"), ("cudnn: benchmark", "cudnn: deterministic", "cudnn")],
)
def test_explain_names_the_option_behind_a_gap_on_a_gpu(monkeypatch, capsys, fast, slow, name):
    def seconds(_env, options):
        return 0.01 if options.get(name) in (True, "benchmark") else 0.03

    gpu_workers(monkeypatch, H100, seconds=seconds)
    own = f"source: existing, python: '{sys.executable}'"
    builds = f"{{a: {{{own}, options: {{{fast}}}}}, b: {{{own}, options: {{{slow}}}}}}}"
    write("matrix.yaml", f"builds: {builds}\ndevice: cuda\nworkloads: matmul")
    assert f"The cause is the option {name}" in called(capsys, "explain", "a", "b")


def test_tune_keeps_to_the_gpus_cases(monkeypatch, capsys):
    devices = set()
    gpu_workers(
        monkeypatch, H100, seconds=lambda _, options: devices.add(options["device"]) or 0.01
    )
    write("matrix.yaml", f"builds: {{a: {{source: existing, python: '{sys.executable}'}}}}")
    called(capsys, "tune", "a", "--workload=matmul", "--skip=allocator", "--skip=openmp")
    assert devices == {"cuda"}
