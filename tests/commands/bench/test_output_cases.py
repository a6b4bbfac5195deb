"""Real PyTorch on results that differ where a sample, a first step or one tolerance cannot see."""

from pathlib import Path

import pytest

from support.changes import ATTENTION, ELU, old_and_new
from support.cli import bench, decided, write

PLANTED = """
    import collections, dataclasses, itertools, os, threading, numpy, torch

    @dataclasses.dataclass
    class Result:
        logits: torch.Tensor

    Pair = collections.namedtuple("Pair", "left right")

    def setup(device, fault):
        x, calls = torch.rand(1024, 2048), itertools.count()
        is_b = os.environ["SIDE"] == "b"
        one = float("nan") if is_b else 1.0

        def step():
            y = x + 1
            if fault == "later" and is_b and next(calls):
                y *= 2
            if fault == "column" and is_b:
                y[:, -1] = 0
            if fault == "masked":
                y *= 3 if is_b else 1
                y[:, 0] = -1e9
            return {
                "dtype": lambda: y.half() if is_b else y,
                "text": lambda: {"text": "dog" if is_b else "cat", "tokens": 1},
                "dataclass": lambda: (Result(y * one), len(y)),
                "long_list": lambda: y[0, :300].tolist() + [one] * 700,
                "kinds": lambda: Pair(b"ab" if is_b else b"aa", numpy.arange(4) + is_b),
                "unread": lambda: (y[0], threading.Lock()),
            }.get(fault, lambda: y)()

        return step
    """
FOUND = {
    "later": ("differs", "output at step 2 differs in 2,097,152 of 2,097,152 values"),
    "column": ("differs", "output differs in 1,024 of 2,097,152 values"),
    "masked": ("differs", "output differs in 2,096,128 of 2,097,152 values"),
    "dtype": ("differs", "output is float16 of shape [1024, 2048] in b and float32"),
    "text": ("differs", "output['text'] is 'dog' in b and 'cat' in a"),
    "dataclass": ("nan", "output[0].logits is NaN in 2,097,152 of 2,097,152 values in b alone"),
    "long_list": ("nan", "output is NaN in 700 of 1,000 values in b alone; the worst, at [300]"),
    "kinds": ("differs", "output.left is 'ab' in b and 'aa' in a"),
    "unread": ("not comparable", "output[1] (lock) cannot be read"),
}


def two_sides(keys, code, params):
    write("w.py", code)
    builds = ", ".join(f"{side}: {{{keys}, env: {{SIDE: {side}}}}}" for side in "ab")
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {{file: w.py, params: {params}}}")


def said(result):
    return " ".join(result.printed.split())


@pytest.mark.slow_in_docker
def test_each_hidden_error_is_a_finding_that_says_where(real):
    two_sides(real, PLANTED, f"{{fault: [{', '.join(FOUND)}]}}")
    result = bench()
    for fault, (kind, words) in FOUND.items():
        assert result.cell("b", f"={fault}]")["agreement"]["kind"] == kind
        assert words in said(result)


def test_training_is_followed_and_the_same_random_numbers_are_compared(quick):
    code = """
        import os, torch

        def setup(device, how):
            model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.2))
            data = torch.utils.data.DataLoader(torch.rand(16, 8), batch_size=16)
            rate = 0.2 if how == "rate" and os.environ["SIDE"] == "b" else 0.1
            optimizer = torch.optim.SGD(model.parameters(), rate)

            def step():
                loss = model(next(iter(data))).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                return loss.item()

            return step
        """
    two_sides(quick, code, "{how: [alike, rate]}")
    result = bench()
    alike, rate = (result.cell("b", how)["agreement"] for how in ("alike", "rate"))
    assert (alike["kind"], alike["figures"]["identical"]) == ("agree", True)
    losses, others = rate["figures"]["losses"], rate["figures"]["baseline_losses"]
    assert rate["kind"] == "differs"
    assert losses[0] == others[0] and losses[-1] < others[-1]
    assert rate["figures"]["gradient_error"] == 0
    assert rate["figures"]["weight_error"] > 0.3


@pytest.mark.slow
def test_elus_small_values_are_a_note_beside_large_ones_and_else_a_difference(engine):
    old_and_new("2.3.1", "2.13.0", ELU, "{mixed: [true, false]}")
    result = bench("--engine", engine)
    assert result.cell("new", "mixed=true")["agreement"]["kind"] == "agree"
    assert "65,536 of 131,072 values of output are wholly different, but tiny" in said(result)
    assert result.cell("new", "mixed=false")["agreement"]["kind"] == "differs"


@pytest.mark.slow
def test_attentions_nans_and_strides(engine):
    old_and_new("2.3.1", "2.6.0", ATTENTION, "{how: [bad_input, padded_row, plain]}")
    result = bench("--engine", engine)
    assert result.cell("new", "bad_input")["agreement"]["kind"] == "agree"
    assert result.cell("old", "bad_input")["agreement"] is None
    padded = result.cell("old", "padded_row")["agreement"]
    assert padded["kind"] == "nan"
    assert "NaN in 2,048 of 32,768 values in old alone" in padded["reason"]
    plain = result.cell("new", "plain")["agreement"]
    assert plain["kind"] == "agree"
    assert "the strides of output are" in plain["notes"][0]


@pytest.mark.slow
def test_another_random_stream_is_nobodys_fault_and_the_speed_is_still_told(engine):
    code = """
        import torch

        def setup(device, own_seed):
            weights = torch.rand(8, 32000) + 0.01
            generator = lambda: torch.Generator().manual_seed(7) if own_seed else None
            return lambda: torch.multinomial(weights, 1, generator=generator())
        """
    old_and_new("2.6.0", "2.8.0", code, "{own_seed: [false, true]}")
    result = decided(bench("--engine", engine, budget=90), "new", "own_seed=true")
    found = result.cell("new", "own_seed=true")["agreement"]
    assert (found["kind"], found["results"][0]["state"]) == ("agree", "varies")
    assert not result.comparison["standings"][0]["disqualified"]
    assert result.compared("new", "own_seed=true")["speedup"] < 0.5
    assert "Avoid new: old is" in result.comparison["answer"]


@pytest.mark.slow
def test_a_checkpoint_that_no_longer_loads_is_the_answer(engine):
    code = """
        import argparse, io, torch

        def setup(device):
            saved = io.BytesIO()
            torch.save({"flags": argparse.Namespace(rate=0.01), "weights": torch.ones(9)}, saved)
            return lambda: torch.load(io.BytesIO(saved.getvalue()))["weights"]
        """
    old_and_new("2.3.1", "2.6.0", code)
    result = bench("--engine", engine, status=1)
    assert "Avoid new: it fails" in result.comparison["answer"]
    assert "argparse.Namespace" in result.comparison["answer"]
    for path in Path("run").glob("report.*"):
        assert "\x1b" not in path.read_text()
