"""`schema`: the matrix file, described for an editor."""

import json

from torchmatrix.arguments.shared import BaseRequest
from torchmatrix.matrix.keys import json_schema


def schema(request: BaseRequest) -> int:
    """Print the matrix file's JSON Schema, for an editor."""
    print(json.dumps(json_schema(), indent=1))
    return 0
