import json

import pytest
import yaml
from jsonschema import Draft7Validator

from support.cli import ROOT
from torchmatrix.matrix.keys import json_schema

PUBLISHED = json.loads((ROOT / "matrix.schema.json").read_text())


def test_the_published_schema_is_current_and_valid():
    assert json.loads(json.dumps(json_schema())) == PUBLISHED, "run `torchmatrix schema`"
    Draft7Validator.check_schema(PUBLISHED)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ((ROOT / "matrix.yaml").read_text(), True),
        *((path.read_text(), True) for path in sorted(ROOT.glob("examples/*.yaml"))),
        ("matrix: {blas: [MKL, OpenBLAS], cuda: cu118, python: 3.10}", True),
        ("matrix: {soruce: pip}", False),
        ("builds: {a: {source: wheel}}", False),
        ("workloads: [{name: crnn, thread: 1}]", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_schema_takes_what_the_reader_takes(text, is_valid):
    assert Draft7Validator(PUBLISHED).is_valid(yaml.safe_load(text)) == is_valid
