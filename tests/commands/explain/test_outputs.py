"""`explain --outputs` on real builds."""

import os
import subprocess
from pathlib import Path

import pytest

from support.changes import ATTENTION, old_and_new
from support.cli import conclusion, torchmatrix, write
from torchmatrix.builder.builder import open_builder
from torchmatrix.matrix.load import load_matrix

BACKWARD = """
    import os, torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0] * (3 if "FAULT" in os.environ else 2)

    class Block(torch.nn.Linear):
        def forward(self, x):
            return Square.apply(super().forward(x))

    def setup(device):
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), Block(8, 8), torch.nn.Linear(8, 1))
        x = torch.rand(4, 8)

        def step():
            model.zero_grad()
            loss = model(x).sum()
            loss.backward()
            return loss

        return step
    """

TEN_LAYERS = """
    import torch
    from torch import nn

    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return x * self.factor

    def setup(device):
        before = [nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), Scale(1e-7)]
        after = [nn.LayerNorm(64, eps=1e-20), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)]
        model = nn.Sequential(*before, nn.ELU(), *after, nn.Softmax(-1)).requires_grad_(False)
        x = torch.rand(32, 64)
        return lambda: model(x)
    """


def explained(*builds, engine="local", out="out"):
    return conclusion(
        torchmatrix("explain", *builds, "--outputs", "--engine", engine, "--out", out)
    )


def reproduced(python):
    """What the script says of each build, alone in a folder and with none of our variables."""
    Path("alone").mkdir(exist_ok=True)
    Path("alone/bug.py").write_text(Path("out/reproduce.py").read_text())
    env = {"PATH": os.defpath}
    lines = subprocess.check_output([python, "bug.py"], cwd="alone", env=env, text=True)
    return [line.partition("): ")[2] for line in lines.splitlines()[1:]]


def local_pythons():
    matrix = load_matrix(Path("matrix.yaml"))
    ready = open_builder(matrix, matrix.builds, "local").prepare(matrix.builds)
    return [each.install.python for each in ready]


def test_a_fault_in_a_backward_pass_is_named_and_identical_builds_have_none(quick, interpreters):
    write("w.py", BACKWARD)
    builds = f"a: {{{quick}}}, twin: {{{quick}}}, b: {{{quick}, env: {{FAULT: 1}}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: w.py")
    said = explained("a", "b")
    assert "the backward pass of Square.apply, in the module model.1 (Block), at w.py:16" in said
    assert "A finite difference in float64 bears out a." in said
    against_a, against_b = reproduced(interpreters["openblas"])
    assert against_a.startswith("differs in 32 of 32 values")
    assert against_b == "the same"
    assert explained("a", "twin", out="twin").startswith("There is nothing to explain")


@pytest.mark.slow
def test_elu_is_named_in_the_middle_of_a_net(engine):
    old_and_new("2.3.1", "2.13.0", TEN_LAYERS)
    said = explained("old", "new", engine=engine)
    assert "part at torch.nn.functional.elu, in the module model.4 (ELU), at w.py:" in said
    assert "float64 bears out new." in said
    old, new = map(reproduced, local_pythons())
    assert old[0] == new[1] == "the same"
    assert old[1].startswith("differs in") and new[0].startswith("differs in")


@pytest.mark.slow
def test_attention_is_named_for_a_row_that_may_attend_to_nothing(engine):
    old_and_new("2.3.1", "2.6.0", ATTENTION, "{how: padded_row}")
    said = explained("old", "new", engine=engine)
    assert "part at torch.nn.functional.scaled_dot_product_attention, at w.py:" in said
    assert "NaN in 2,048 of 32,768 values in old alone" in said
    assert reproduced(local_pythons()[1])[0].startswith("differs in 2,048 of 32,768 values")
