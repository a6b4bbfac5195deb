"""Real releases of torch and of other packages, whose changes show late in a program."""

from pathlib import Path

import pytest

from support.cli import Result, offered_last, torchmatrix, write
from support.repos import commit, git

pytestmark = pytest.mark.slow
TRANSFORMERS = "torch==2.8.0\naccelerate\ntransformers=={}"
TRAINING = """
    import numpy as np, torch
    model = torch.nn.Linear(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    pixels = np.random.default_rng(0).integers(0, 255, (32, 16), dtype=np.uint8)
    for step in range(300):
        x = torch.from_numpy(pixels.astype(np.float32) / float(pixels.max() + 100))
        loss = (model(x) - 1).square().mean()
        LATER
        optimizer.zero_grad(); loss.backward(); optimizer.step()
    """


@pytest.fixture
def upgrade(engine):
    def run(workload, *flags, status, budget=20):
        flags = f"--workload={workload}", f"--engine={engine}", f"--budget={budget}", *flags
        return torchmatrix("upgrade", "cpu-conda", *flags, status=status)

    return run


def line(printed):
    return " ".join(printed.split())


def changed_lock(before, after):
    write("requirements.txt", before)
    git(".", "init")
    commit(".")
    write("requirements.txt", after)


def test_an_early_end_is_not_safe_and_a_failure_on_both_sides_is_not_shown(upgrade):
    write("requirements.txt", "torch==2.5.1\nnumpy")
    stops = "if step == 50 and torch.__version__ >= '2.6': print('loss is NaN'); break"
    write("train.py", TRAINING.replace("LATER", stops))
    printed = line(upgrade("loop:train.py", "--to=2.13.0", status=4))
    assert "ends after 50 steps in new" in printed
    assert "loss is NaN" in printed
    write("train.py", TRAINING.replace("LATER", "assert step < 200"))
    assert "Not shown" in upgrade("loop:train.py", "--to=2.13.0", status=5)


@pytest.mark.parametrize(
    ("fault", "found"),
    [("x = x * (1 + is_new)", "w.py:7"), ("time.sleep(0.02 * is_new)", "slower")],
)
def test_the_command_that_is_to_find_the_operator_runs(interpreters, fault, found):
    code = f"""
        import time, torch
        is_new = torch.__version__ >= "2.13"
        def setup(device):
            def step():
                x = torch.ones(64, 64) @ torch.ones(64, 64)
                {fault}
                return x
            return step
        """
    write("w.py", code)
    write("requirements.txt", "torch==2.8.0")
    flags = "cpu-conda", "--to=2.13.0", "--workload=w.py", "--engine=local"
    command = offered_last(torchmatrix("upgrade", *flags, status=4), "explain", "--budget=30")
    printed = line(torchmatrix(*command))
    assert found in printed


def test_a_test_that_newly_fails_is_named(upgrade):
    write("requirements.txt", "torch==2.5.1\nnumpy")
    test = """
        import argparse, torch

        def test_shape(): assert torch.ones(2).shape == (2,)

        def test_round_trip(tmp_path):
            torch.save(argparse.Namespace(), tmp_path / "c.pt")
            torch.load(tmp_path / "c.pt")
        """
    write("tests/test_model.py", test)
    printed = line(upgrade("tests:tests", "--to=2.13.0", status=4))
    assert "tests/test_model.py::test_round_trip newly fails" in printed
    assert "test_shape" not in printed


def test_inputs_that_a_new_numpy_corrupts_are_not_safe(upgrade):
    write("train.py", TRAINING.replace("LATER", ""))
    changed_lock("torch==2.8.0\nnumpy==1.26.4", "torch==2.8.0\nnumpy==2.2.6")
    printed = line(upgrade("loop:train.py", "--base=HEAD", status=4))
    assert "input[0] already has other values" in printed


def test_a_librarys_cache_is_no_result_and_the_generated_tokens_are(upgrade):
    script = """
        import sys, torch, transformers
        config = transformers.GPT2Config(vocab_size=500, n_embd=32, n_layer=1, n_head=2)
        model = transformers.GPT2LMHeadModel(config).eval()
        source = torch.Generator().manual_seed(0)
        for _, weight in sorted(model.named_parameters()):
            weight.data.normal_(generator=source)
        is_new = transformers.__version__ >= "5"
        for request in range(20):
            banned = list(range(499)) if is_new and request == int(sys.argv[1]) else None
            prompt = torch.randint(500, (1, 9), generator=source)
            model.generate(prompt, max_new_tokens=1 if request == 19 else 4, suppress_tokens=banned)
        """
    write("serve.py", script)
    changed_lock(TRANSFORMERS.format("4.56.2"), TRANSFORMERS.format("5.27.1"))
    write("matrix.yaml", "matrix: {source: conda}\ngate: {threshold: 900%, memory: 900%}")
    printed = line(upgrade("loop:serve.py 99", "--base=HEAD", status=0, budget=30))
    assert "ran to its end, 20 steps" in printed
    printed = line(upgrade("loop:serve.py 19", "--base=HEAD", status=4, budget=30))
    assert "1 of 20 generated results differ; number 20" in printed


def test_a_vocabulary_may_go_if_transformers_saved_it_and_not_if_the_program_did(upgrade):
    script = """
        import os, sys, tokenizers, torch, transformers
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(["ab ab ab"], show_progress=False)
        transformers.GPT2TokenizerFast.from_pretrained("given").save_pretrained("saved")
        os.remove("saved/tokenizer.json")  # The two releases convert this tokenizer differently.
        if "own" in sys.argv and transformers.__version__ < "5":
            trained.save_model(".")
        """
    write("save.py", script)
    write("given/vocab.json", '{"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}')
    write("given/merges.txt", "#version: 0.2\na b\n")
    changed_lock(TRANSFORMERS.format("4.56.2"), TRANSFORMERS.format("5.27.1"))
    printed = upgrade("script:save.py", "--base=HEAD", "--no-timing", status=0)
    assert "file: saved/merges.txt" in line(printed)
    printed = line(upgrade("script:save.py own", "--base=HEAD", "--no-timing", status=4))
    assert "only old writes merges.txt" in printed


def test_a_model_that_now_runs_in_float16_is_not_safe(upgrade):
    code = """
        import tempfile, torch
        from transformers import AutoModel, BertConfig, BertModel

        def setup(device):
            config = BertConfig(vocab_size=99, hidden_size=24, num_hidden_layers=1)
            with tempfile.TemporaryDirectory() as folder:
                BertModel(config).half().save_pretrained(folder)
                model = AutoModel.from_pretrained(folder).eval()
            return lambda: model(torch.arange(9)[None]).last_hidden_state.mean(1).float()
        """
    write("embed.py", code)
    changed_lock(TRANSFORMERS.format("4.56.2"), TRANSFORMERS.format("5.27.1"))
    printed = line(upgrade("embed.py", "--base=HEAD", status=4))
    assert "Not safe: the change of the lock (transformers 4.56.2 → 5.27.1)" in printed
    assert "the model runs in float16" in printed


def test_a_long_trainer_script_reaches_its_end_and_has_no_leak(upgrade):
    script = """
        import torch, transformers as t
        config = t.DistilBertConfig(vocab_size=9999, dim=64, n_layers=1, n_heads=2, hidden_dim=64)
        rows = [{"input_ids": torch.randint(9999, (16,)), "labels": n % 2} for n in range(192)]
        flags = t.TrainingArguments(
            "out", num_train_epochs=9999, gradient_accumulation_steps=2, eval_strategy="steps",
            eval_steps=10, save_steps=10, save_total_limit=1, logging_steps=5, report_to=[])
        model = t.DistilBertForSequenceClassification(config)
        trainer = t.Trainer(model, flags, train_dataset=rows, eval_dataset=rows[:32])
        trainer.train()
        print(trainer.evaluate())
        trainer.save_model("out/final")
        """
    write("train.py", script)
    write("requirements.txt", TRANSFORMERS.format("4.56.2"))
    write("matrix.yaml", "matrix: {source: conda}\ngate: {threshold: 900%, memory: 900%}")
    printed = upgrade("loop:train.py", "--to=2.13.0", "--out=run", status=0, budget=30)
    assert "and then to its end with shortened loaders" in line(printed)
    assert not any(cell["timing"]["leak"] for cell in Result("run").comparison["cells"])


def test_a_lightning_script_gets_an_answer_within_a_small_budget_and_can_be_resumed(upgrade):
    script = """
        import lightning, torch
        from torch.utils.data import DataLoader

        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
            def training_step(self, batch, _): return self.net(batch).square().mean()
            def validation_step(self, batch, _): self.log("loss", self.net(batch).mean())
            def configure_optimizers(self): return torch.optim.AdamW(self.parameters())

        data = DataLoader(torch.rand(2048, 8), 32, shuffle=True, num_workers=1)
        lightning.Trainer(max_epochs=2).fit(Net(), data, DataLoader(torch.rand(64, 8), 32))
        """
    write("train.py", script)
    write("requirements.txt", "torch==2.8.0\nlightning==2.5.5")
    write("matrix.yaml", "matrix: {source: conda}\ngate: {threshold: 900%, memory: 900%}")
    printed = upgrade("loop:train.py", "--to=2.13.0", "--out=run", status=0, budget=8)
    assert "ran to its end, 128 steps" in line(printed)
    rounds = len(list(Path("run/rounds").iterdir()))
    assert "Safe" in torchmatrix("upgrade", "--resume", "run", "--budget", 1)
    assert len(list(Path("run/rounds").iterdir())) == rounds + 1
