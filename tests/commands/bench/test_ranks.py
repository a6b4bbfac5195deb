"""Training on several ranks of real PyTorch, over gloo."""

import shutil

import pytest

from support.cli import (
    ROOT,
    bench,
    conclusion,
    decided,
    marked_processes,
    offered,
    torchmatrix,
    write,
)

TORCHRUN = "torchrun --nproc-per-node 2 ddp.py"


def matrix(keys, workload, *faults, more=""):
    """The baseline `a`, and a build for each fault. The script knows no fault called `twin`."""
    shutil.copy(ROOT / "tests/support/ddp.py", ".")
    builds = [f"  {name}: {{{keys}, env: {{FAULT: {name}}}}}" for name in ("a", *faults)]
    write(
        "matrix.yaml", "\n".join(["builds:", *builds, f"workloads: [{{loop: {workload}{more}}}]"])
    )


def to_the_full_run(status=0):
    return bench("--rounds=1", budget=60, status=status)


@pytest.mark.slow_in_docker
def test_builds_share_a_fixed_port_and_a_wrong_gradient_is_found_on_its_rank(real):
    matrix(real, TORCHRUN, "doubled")
    result = bench()
    found = result.cell("doubled")["agreement"]
    assert found["kind"] == "differs"
    assert found["reason"].startswith("the gradient of") and "on rank 1" in found["reason"]
    assert result.cell("a")["timing"]["ranks"] == 2
    assert "has 2 ranks" in result.printed


@pytest.mark.slow
def test_a_slow_rank_is_named_and_a_twin_is_not_called_different(quick):
    matrix(quick, TORCHRUN, "twin", "slow")
    result = decided(bench(budget=100), "slow")
    assert result.compared("slow")["verdict"] == "slower"
    assert result.compared("twin")["verdict"] in ("same", "unsure")
    [lag] = [text for text in result.comparison["findings"] if " lags " in text]
    assert lag.startswith("Rank 1 lags in slow")
    assert result.cell("twin")["agreement"]["kind"] == "agree"


@pytest.mark.slow
def test_spawned_ranks_are_followed_to_their_end_and_so_is_the_script_after_them(real):
    matrix(real, "ddp.py", "twin", "late", "after")
    result = to_the_full_run()
    twin = result.cell("twin")
    assert [(c["ending"], c["steps"]) for c in twin["coverage"]] == [("end", 40)]
    assert twin["agreement"]["kind"] == "agree"
    assert "the loss on rank 1 at step 31" in result.cell("late")["agreement"]["reason"]
    assert 'it prints "total -1' in result.cell("after")["agreement"]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("workload", [TORCHRUN, "ddp.py"], ids=["torchrun", "spawn"])
def test_a_rank_that_fails_fails_its_cell_and_leaves_no_process(quick, workload):
    matrix(quick, workload, "killed", "hangs", "raises", more=", time_limit: 30")
    result = bench(status=1)
    reasons = {x: result.cell(x)["outcome"]["reason"] for x in ("killed", "hangs", "raises")}
    assert reasons["killed"].startswith("rank 1: killed by SIGKILL")
    assert "rank 1 hangs at ddp.py:" in reasons["hangs"]
    assert reasons["raises"].startswith("rank 1: ValueError: planted")
    assert result.cell("a")["timing"]  # it was frozen for longer than its collectives' time-out
    assert not marked_processes("FAULT=")


@pytest.mark.slow
def test_explain_blames_a_collective(quick):
    matrix(quick, TORCHRUN, "chatty")
    assert "gloo:all_reduce" in torchmatrix("explain", "a", "chatty", "--budget=60")


@pytest.mark.slow
def test_explain_finds_the_operator_that_is_wrong_on_one_rank(quick):
    matrix(quick, TORCHRUN, "doubled")
    found = conclusion(torchmatrix("explain", "a", "doubled", "--outputs"))
    assert "the backward pass of Identity.apply, at ddp.py:" in found
    assert "on rank 1" in found
    assert "bears out a." in found


ENDLESS = """
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer, data = torch.optim.SGD(model.parameters(), 0.01), torch.randn(400_000, 8)
    sampler = torch.utils.data.DistributedSampler(data)
    for epoch in range(20):
        for batch in torch.utils.data.DataLoader(data, 4, sampler=sampler):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    assert dist.get_rank() == 0 or torch.__version__ < "2.10", "no checkpoint"
    """


@pytest.mark.slow
def test_an_upgrade_fails_on_one_rank_after_a_long_training_and_bisect_finds_the_release():
    write("train.py", ENDLESS)
    write("requirements.txt", "torch==2.8.0")
    flags = "--workload=loop:torchrun --nproc-per-node 2 train.py", "--engine=local", "--budget=20"
    printed = torchmatrix("upgrade", "cpu-conda", "--to=2.13.0", *flags, status=4)
    assert "rank 1: AssertionError: no checkpoint" in " ".join(printed.split())
    found = torchmatrix(*offered(printed, "torchmatrix bisect", "--budget=20"))
    assert "began to fail in 2.10.0" in conclusion(found)


LIGHTNING = """
    import lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(160, 8), 4))
    """
ACCELERATE = """
    import accelerate, torch

    accelerator, model = accelerate.Accelerator(cpu=True), torch.nn.Linear(8, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.01))
    for _ in range(40):
        accelerator.backward(model(torch.randn(4, 8)).square().mean())
        optimizer.step()
        optimizer.zero_grad()
    """


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "script", "command", "ranks"),
    [
        ("lightning", LIGHTNING, "train.py", 2),
        ("accelerate", ACCELERATE, "accelerate launch train.py", 1),
        ("accelerate", ACCELERATE, "accelerate launch --multi_gpu --num_processes 2 train.py", 2),
    ],
    ids=["lightning", "accelerate alone", "accelerate"],
)
def test_the_launchers_of_libraries_run_unchanged(quick, package, script, command, ranks):
    write("train.py", script)
    matrix(quick, command, "twin", more=f", requirements: {package}")
    twin = to_the_full_run().cell("twin")
    assert twin["timing"]["ranks"] == ranks
    assert twin["agreement"]["kind"] == "agree"
    assert [(c["ending"], c["steps"]) for c in twin["coverage"]] == [("end", 40)]


@pytest.mark.slow
def test_processes_that_a_script_spawns_before_its_own_steps_are_no_ranks(quick):
    script = """
        import torch

        def prepare(number):
            torch.save(torch.ones(4) * number, f"part{number}.pt")

        if __name__ == "__main__":
            torch.multiprocessing.spawn(prepare, nprocs=2)
            model, x = torch.nn.Linear(4, 1), torch.load("part1.pt")
            for _ in range(100):
                model(x)
        """
    write("train.py", script)
    matrix(quick, "train.py")
    assert bench().cell("a")["timing"]["ranks"] == 1
