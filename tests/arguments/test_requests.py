import json
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from torchmatrix.arguments.stored import restored, to_stored
from torchmatrix.cli import parse_command
from torchmatrix.commands.bench.request import BenchRequest
from torchmatrix.store.migrations import migrated


def request_of(*words):
    [request] = parse_command(["bench", *words]).args
    return request


def test_flags_become_one_typed_value_that_survives_the_trip_to_a_ray_node():
    request = request_of("a", "--margin=7%", "--gpus=none", "--matrix=m.yaml", "b", "--case=x")
    expected = {"margin": 0.07, "gpus": None, "matrix": Path("m.yaml"), "case": ("x",)}
    assert request == BenchRequest(selectors=("a", "b"), **expected)
    adapter = TypeAdapter(BenchRequest)
    assert adapter.validate_json(adapter.dump_json(request)) == request


def test_a_stored_request_comes_back_but_for_what_is_given_anew():
    request = request_of("a", "--matrix=m.yaml", "--gpus=none", "--sweep=n=1,2", "--shard=1/2")
    stored = json.loads(json.dumps(to_stored(replace(request, budget=5))))
    assert restored(request_of(), stored) == request
    assert restored(request_of("--shard=2/2"), stored).shard == "2/2"


@pytest.mark.parametrize(
    ("given", "back"),
    [
        ("ssh://git@example.org/torch.git", "ssh://git@example.org/torch.git"),
        ("git@example.org:torch.git", "git@example.org:torch.git"),
        ("ssh://git:hunter22@example.org/torch.git", "ssh://git@example.org/torch.git"),
        ("https://me:hunter22@example.org/torch.git", "https://example.org/torch.git"),
        ("https://hunter22@example.org/torch.git", "https://example.org/torch.git"),
    ],
)
def test_a_repository_is_stored_with_its_ssh_account_and_without_its_secret(given, back):
    assert restored(request_of(), to_stored(request_of(f"--repo={given}"))).repo == back


def test_a_user_that_the_first_release_masked_is_never_sent_as_stars():
    stored = migrated({"format": 1, "arguments": {"repo": "https://***@h/r"}})["arguments"]
    assert restored(request_of(), stored).repo == "https://h/r"
