"""An unchanged HTTP server is timed by its client, and its answers are results."""

import json
import shutil
import socket
import uuid

import pytest

from support.cli import ROOT, bench, marked_processes, torchmatrix, write

REQUESTS = [
    *({"path": "/embed", "json": {"x": number}} for number in range(1, 5)),
    {"path": "/stream"},
    {"path": "/nothing"},
]


def project(keys, builds, more="", port=8123):
    """`builds` has the variables of each."""
    shutil.copy(ROOT / "tests/support/http_server.py", "app.py")
    write("requests.jsonl", "\n".join(map(json.dumps, REQUESTS)))
    lines = [f"  {name}: {{{keys}, env: {json.dumps(env)}}}" for name, env in builds.items()]
    workload = f"{{serve: python app.py {port}, requests: requests.jsonl{more}}}"
    write("matrix.yaml", "\n".join([f"workloads: [{workload}]", "builds:", *lines]))


def test_answers_are_compared_by_value_and_streams_after_they_are_joined(quick):
    harmless, faults = ("rounding", "other cuts"), ("scaled", "other text", "other status")
    builds = {fault.replace(" ", "-"): {"FAULT": fault} for fault in (*harmless, *faults)}
    project(quick, {"a": {}, **builds}, ", ready: /health")
    result = bench()
    found = {name: result.cell(name)["agreement"] for name in builds}
    assert [each["kind"] for each in found.values()] == ["agree"] * 2 + ["differs"] * 3
    assert "POST /embed[1][body][vector]" in found["scaled"]["reason"]
    assert "HTTP 404" in found["other-status"]["reason"]


@pytest.mark.slow_in_docker
def test_a_server_with_two_workers_gets_its_figures_and_a_port_of_its_own(real):
    mark = uuid.uuid4().hex
    with socket.create_server(("127.0.0.1", 0)) as users_service:
        builds = {"one": {"MARK": mark}, "two": {"MARK": mark, "TWO_WORKERS": 1}}
        project(real, builds, ", concurrency: [1, 4]", users_service.getsockname()[1])
        result = bench()
        users_service.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_service.accept()
    one, two = (result.cell(build, "concurrency=4")["timing"] for build in builds)
    assert two["peak_memory"] > 1.4 * one["peak_memory"]
    assert one["work"]["unit"] == "requests"
    assert 0 < one["first_byte"] <= one["p50"] < one["first_call"]
    assert result.cell("two", "concurrency=4")["agreement"]["kind"] == "agree"
    assert "Ready after" in result.printed
    assert not marked_processes(mark)


def test_a_server_that_fails_is_reported_with_its_own_log_and_leaves_no_process(quick):
    expected = {
        "dies": ("ended with status 3 at POST /embed (line 3)", "The model has gone."),
        "errors": ("answered 500 to POST /embed (line 3): sorry", "The model has gone."),
        "cannot start": ("ended with status 1 before it was ready", "no such model"),
        "never ready": ("not ready after 4 s: it listens on no port", "Still loading."),
    }
    mark = uuid.uuid4().hex
    builds = {fault.replace(" ", "-"): {"FAULT": fault, "MARK": mark} for fault in expected}
    project(quick, {"a": {}, **builds}, ", time_limit: 4.4")
    result = bench(status=1)
    for name, (reason, log) in zip(builds, expected.values(), strict=True):
        outcome = result.cell(name)["outcome"]
        assert reason in outcome["reason"] and log in outcome["detail"]
    assert result.cell("cannot-start")["outcome"]["error_type"] == "ImportError"
    assert not marked_processes(mark)


def test_a_server_that_refuses_every_request_is_not_timed_as_a_fast_one(quick):
    project(quick, {"a": {}})
    write("wrong.jsonl", '{"path": "/typo"}')
    words = "--requests=wrong.jsonl", "--", "python", "app.py", "8123"
    assert "answered 404 to GET /typo" in torchmatrix("bench", "--budget=1", *words, status=1)
    flags = "--workload=serve:python app.py 8123", "--budget=1"
    assert "--requests FILE" in torchmatrix("bench", *flags, status=2)
