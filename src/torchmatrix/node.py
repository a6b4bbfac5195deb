"""What a Ray node runs: `bench`, with its request as JSON on standard input."""

import sys

from pydantic import TypeAdapter

from torchmatrix.cli import exit_code_of
from torchmatrix.commands.bench import bench
from torchmatrix.commands.bench.request import BenchRequest

if __name__ == "__main__":
    request = TypeAdapter(BenchRequest).validate_json(sys.stdin.buffer.read())
    raise SystemExit(exit_code_of(lambda: bench(request)))
