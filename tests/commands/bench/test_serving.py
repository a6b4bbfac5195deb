"""Steps in threads, replicas, `generate` and notebooks, on real PyTorch."""

import json
import shutil

import pytest

from support.cli import ROOT, bench, torchmatrix, write

SERVER = """
    import os
    from concurrent.futures import ThreadPoolExecutor
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).eval()

    def handle(n):
        scale = 2 if n == int(os.environ.get("WRONG_AT", -1)) else 1
        with torch.inference_mode():
            return model(torch.ones(1 + n % 64, 256) * scale)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(handle, range(400)))
    """


def builds(keys, workload, **envs):
    lines = [f"  {name}: {{{keys}, env: {{{env}}}}}" for name, env in envs.items()]
    write("matrix.yaml", "\n".join(["builds:", *lines, f"workloads: [{workload}]"]))


@pytest.mark.slow_in_docker
def test_steps_in_a_pool_of_threads_count_and_are_compared_request_by_request(real):
    write("serve.py", SERVER)
    builds(real, "loop:serve.py", a="", twin="", late="WRONG_AT: 300")
    result = bench("--rounds=2", budget=30)
    twin = result.cell("twin")
    assert twin["agreement"]["kind"] == "agree"
    assert [(c["ending"], c["steps"]) for c in twin["coverage"]] == [("end", 400)]
    assert twin["timing"]["p50"] > 0
    assert "at step 301" in result.cell("late")["agreement"]["reason"]
    assert "a call of Sequential, in any thread" in " ".join(result.comparison["findings"])


@pytest.mark.timed
def test_replicas_give_their_joint_throughput_and_each_ones_latency(quick):
    write("w.py", "import time\ndef setup(device): return lambda: time.sleep(0.02)")
    builds(quick, "{file: w.py, replicas: [1, 4]}", a="")
    result = bench()
    one, four = (result.cell("a", f"replicas={n}")["timing"] for n in (1, 4))
    assert four["seconds"] < four["p50"] / 2
    assert min(one["seconds"], four["p50"]) > 0.0195


@pytest.mark.slow
def test_a_build_that_is_slow_on_one_request_in_fifty_trips_the_p99_gate_alone(quick):
    code = """
        import itertools, os, time
        def setup(device):
            calls, slow = itertools.count(), float(os.environ["SLOW"])
            return lambda: time.sleep(slow if next(calls) % 50 == 7 else 0.002)
        """
    write("w.py", code)
    builds(quick, "w.py", a="SLOW: 0.002", b="SLOW: 0.02")
    with open("matrix.yaml", "a") as file:  # noqa: PTH123
        file.write("\ngate: {threshold: 50%, p99: 20%}")
    bench(budget=60)
    printed = " ".join(torchmatrix("gate", "run", status=4).split())
    assert "TRIPPED: b, w[device=cpu]: at p99 it takes" in printed
    assert printed.count("TRIPPED") == 1


GENERATE = """
    import transformers, torch

    model = transformers.AutoModelForCausalLM.from_pretrained("model")

    def request():
        prompt = torch.tensor([[464, 3290, 318]])
        return model.generate(prompt, min_new_tokens=8, max_new_tokens=8, pad_token_id=50256)

    def setup(device):
        return request

    if __name__ == "__main__":
        for _ in range(12):
            request()
    """


@pytest.fixture
def distilgpt2():
    from huggingface_hub import snapshot_download

    snapshot_download(
        "distilbert/distilgpt2",
        local_dir="model",
        allow_patterns=["config.json", "model.safetensors"],
    )
    write("serve.py", GENERATE)


@pytest.mark.slow
@pytest.mark.usefixtures("distilgpt2")
def test_a_call_of_generate_is_one_step_with_its_tokens(quick):
    builds(quick, "{loop: serve.py, requirements: transformers}", a="", b="")
    result = bench()
    timing = result.cell("b")["timing"]
    assert timing["work"]["step"] == "generate"
    assert timing["tokens_per_second"] * timing["seconds"] == pytest.approx(8)
    assert 0 < timing["first_token"] < timing["p50"] / 2
    assert result.cell("b")["agreement"]["kind"] == "agree"


@pytest.mark.slow
@pytest.mark.usefixtures("distilgpt2")
def test_one_command_ranks_replicas_and_threads(quick):
    workload = "{file: serve.py, requirements: transformers, replicas: [1, 2], threads: [1, 2]}"
    builds(quick, workload, a="")
    result = bench(budget=100)
    [sweep] = result.comparison["sweeps"]
    assert len(sweep["entries"]) == 4
    assert "tokens/s" in result.printed
    assert "replicas=" in result.comparison["answer"]


def write_notebook():
    cells = [
        ("markdown", "# Training"),
        ("code", "%matplotlib inline\n!nvidia-smi\nimport torch\nfrom helper import WIDTH"),
        ("code", "%%bash\nexit 1"),
        ("code", "%%time\nmodel = torch.nn.Linear(WIDTH, 1)\ndisplay(model)"),
        ("code", "for _ in range(200):\n    model(torch.ones(WIDTH))"),
    ]
    more = {"code": {"outputs": [], "execution_count": None}, "markdown": {}}
    listed = [{"cell_type": k, "source": text, "metadata": {}, **more[k]} for k, text in cells]
    write("helper.py", "WIDTH = 4")
    write(
        "my.ipynb",
        json.dumps({"cells": listed, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}),
    )


def test_a_notebook_runs_its_code_cells(quick):
    write_notebook()
    builds(quick, "loop:my.ipynb", a="")
    assert bench().cell("a")["timing"]["work"]["step"] == "module Linear"


@pytest.mark.slow
def test_two_releases_are_timed_and_compared_on_ranks_a_pool_and_a_notebook(engine):
    shutil.copy(ROOT / "tests/support/ddp.py", ".")
    shutil.copy("ddp.py", "spawned.py")
    write("serve.py", SERVER)
    write_notebook()
    commands = "spawned.py", "torchrun --nproc-per-node 2 ddp.py", "serve.py", "my.ipynb"
    workloads = [f"--workload=loop:{command}" for command in commands]
    result = bench("cpu-conda", "--torch=2.8.0,2.13.0", f"--engine={engine}", *workloads, budget=90)
    cells = [cell for cell in result.comparison["cells"] if "2.13.0" in cell["build"]]
    assert [cell["timing"]["ranks"] for cell in cells] == [2, 2, 1, 1]
    assert [cell["agreement"]["kind"] for cell in cells] == ["agree"] * 4
    assert [cell["coverage"][0]["ending"] for cell in cells] == ["end"] * 4
    assert len(result.comparison["comparisons"]) == 4
