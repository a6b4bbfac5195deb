import pytest

from support.cli import write
from torchmatrix.builder.layer import layer_for, own_requirements, with_transformers_limit
from torchmatrix.matrix.cases import expand
from torchmatrix.model.build import Build
from torchmatrix.model.case import Workload


@pytest.mark.parametrize(
    ("oldest", "lines", "added"),
    [
        ("2.13.0", ["transformers"], set()),
        ("2.3.1", ["transformers", "transformers-stream-generator"], {"transformers<5"}),
        ("2.0.1", ["transformers"], {"transformers<4.52"}),
        ("2.3.1", ["transformers", "transformers==5.1"], set()),
        ("2.3.1", ["timm"], set()),
    ],
)
def test_transformers_is_one_that_takes_the_oldest_torch_compared(oldest, lines, added):
    wanted = with_transformers_limit(own_requirements([Workload("w", requirements=lines)]), oldest)
    assert {each.text for each in wanted.packages} - set(lines) == added


@pytest.mark.parametrize(
    ("code", "flags", "cuda", "has_compiler"),
    [
        ("import re; re.compile('a')", "", None, False),
        ("import torch; torch.compile(print)", "", None, True),
        ("", "--torch_compile", None, True),
        ("", "", "12", True),
    ],
)
def test_a_script_that_may_compile_gets_a_compiler(matrix_of, code, flags, cuda, has_compiler):
    write("train.py", code)
    cases = expand(matrix_of(f"workloads: {{loop: train.py {flags}}}").workloads, ["cpu"])
    layer = layer_for(Build("b", cuda=cuda), cases, None, ())
    assert bool(layer and layer.compiler) == has_compiler
