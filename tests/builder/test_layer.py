import pytest

from torchmatrix.builder.layer import own_requirements, with_transformers_limit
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
