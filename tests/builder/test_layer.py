import pytest

from torchmatrix.builder.layer import layer_for
from torchmatrix.model.build import Build
from torchmatrix.model.case import Case, Workload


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
    case = Case(Workload("w", requirements=tuple(lines)), {}, {"device": "cpu"})
    [step] = layer_for(Build("newest"), [case], None, oldest).steps
    assert set(step.args) - set(lines) == added
