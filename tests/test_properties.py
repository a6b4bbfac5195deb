import json
import math
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.runs import empty_run, saved, turns_of
from torchmatrix.engines.docker.dockerfile import settings_dockerfile
from torchmatrix.engines.pipe import STDERR, STDOUT, Streams
from torchmatrix.matrix.cases import expand, is_selected, shard_of
from torchmatrix.model.case import Case, Workload
from torchmatrix.model.names import slug
from torchmatrix.model.protocol import Pieces, ReadPieces, decode_reply, encode_reply
from torchmatrix.model.run import Outcome, Round, Sample
from torchmatrix.store.runs import load_run

AXES = {
    "cuda": ["none", "11", "12", "12.8"],
    "source": ["pip", "conda", "source", "intel"],
    "blas": ["mkl", "openblas", "blis"],
    "torch": ["latest", "2.1", "2.10"],
    "python": ["3.10", "3.12"],
}
matrices = st.fixed_dictionaries(
    {},
    optional={
        axis: st.lists(st.sampled_from(v), min_size=1, unique=True) for axis, v in AXES.items()
    },
)
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


@with_files
@given(matrices)
def test_a_matrix_is_its_cross_product_and_more_rows_rename_nothing(matrix_of, axes):
    builds = matrix_of(json.dumps({"matrix": axes})).builds
    assert len({build.name for build in builds}) == math.prod(map(len, axes.values()))
    wider = matrix_of(json.dumps({"matrix": {axis: AXES[axis] for axis in axes}})).builds
    assert all(build in wider for build in builds)


@given(st.text(), st.text())
def test_any_name_gives_a_safe_folder_of_its_own(first, second):
    assert re.fullmatch(r"[a-z0-9][a-z0-9._-]*", slug(first)) and ".." not in slug(first)
    assert (slug(first) == slug(second)) == (first == second)


@given(st.text(st.characters(exclude_characters="\n"), min_size=1), st.text("ab[],=*"))
def test_a_case_is_selected_by_its_own_name(name, value):
    case = Case(Workload(name), {"p": value}, {"device": "cpu"})
    assert is_selected(case.name, [case.name]) and is_selected(case.name, [name])


@given(st.integers(1, 30), st.data())
def test_shards_hold_each_case_once(size, data):
    cases = expand([Workload("w", params={"n": tuple(range(size))})], ["cpu", "cuda"])
    count = data.draw(st.integers(1, len(cases)))
    shards = [shard_of(cases, index, count) for index in range(1, count + 1)]
    assert all(shards)
    assert sorted(case.name for shard in shards for case in shard) == sorted(c.name for c in cases)


@given(st.text("a $(){}`'\"\\#-=;"))
def test_a_value_in_an_env_line_is_read_back_as_it_was(value):
    """Between double quotes, Docker takes backslashes and dollars as a shell does."""
    line = settings_dockerfile("image", {"X": value}).splitlines()[-1].replace("`", r"\`")
    script = f'{line.removeprefix("ENV ")}; printf %s "$X"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == value


@given(
    st.lists(st.dictionaries(st.text(), st.text() | st.integers()), min_size=1), st.integers(1, 50)
)
def test_messages_cross_the_pipe_whole_however_they_are_cut(messages, size):
    data = b"".join(json.dumps(message).encode() + b"\n" for message in messages)
    chunks = [(STDOUT, data[start : start + size]) for start in range(0, len(data), size)]
    streams = Streams()
    streams.drain(
        lambda: (each for chunk in chunks for each in (chunk, (STDERR, b"\xff\n"))), final=True
    )
    assert [json.loads(streams.receive(10)) for _ in messages] == messages


@given(
    st.lists(st.lists(st.binary() | st.sampled_from([b"\n", b"pieces: 1\n"])), max_size=3),
    st.integers(1, 40),
)
def test_raw_pieces_cross_the_pipe_whole_whatever_they_hold(batches, size):
    replies = [Pieces(tuple(batch)) for batch in batches]
    data = b"".join(encode_reply(reply) + b"\n" for reply in replies)
    streams = Streams()
    streams.drain(
        lambda: ((STDOUT, data[at : at + size]) for at in range(0, len(data), size)), final=True
    )
    assert [decode_reply(streams.receive(10), ReadPieces([])) for _ in replies] == replies


@with_files
@given(
    st.text(),
    st.lists(st.floats(1e-9, 1e4), min_size=1),
    st.dictionaries(st.integers(0, 3000), st.integers(1, 9)),
)
def test_any_run_comes_back_as_it_was_stored(text, turns, latencies):
    sample = Sample(text, text, turns_of(turns), turns[0], latencies=latencies)
    finished = Round(1, 1.0, (sample,), (Outcome(text, text, "error", text, text),))
    run = replace(empty_run([text], [text]), rounds=(finished,))
    assert load_run(saved(run, Path("run"))) == run
