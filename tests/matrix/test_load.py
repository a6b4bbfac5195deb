from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.matrix.builds import name_of
from torchmatrix.matrix.load import load_matrix
from torchmatrix.matrix.selection import select
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.errors import InputError
from torchmatrix.model.run import BuildRecord
from torchmatrix.runner.records import baselines
from torchmatrix.sources import why_not
from torchmatrix.system.paths import asset

X86 = Platform()


def names(builds):
    return [build.name for build in builds]


def test_the_shipped_matrix_defaults_to_three_cpu_builds_and_has_cuda11_source():
    matrix = load_matrix(asset("matrix.yaml"))
    assert names(select(matrix, [], X86)) == ["cpu-pip", "cpu-conda", "cpu-conda-openblas"]
    assert names(select(matrix, ["cuda11-source"], X86)) == ["cuda11-source"]
    assert len(matrix.builds) == 32


def test_a_name_holds_the_axes_that_are_not_at_their_default(matrix_of):
    matrix = matrix_of("matrix: {cuda: [none, cu128], source: conda, torch: [latest, 2.10]}")
    assert names(matrix.builds) == [
        *("cpu-conda", "cpu-conda-torch2.10", "cuda12.8-conda", "cuda12.8-conda-torch2.10")
    ]


AXES = st.builds(
    Build,
    name=st.just(""),
    source=st.sampled_from(["pip", "conda", "source", "intel"]),
    cuda=st.sampled_from([None, "11", "11.8", "12"]),
    blas=st.sampled_from(["mkl", "openblas", "blis"]),
    torch=st.sampled_from(["latest", "2.1", "2.10"]),
    python=st.sampled_from([None, "3.10"]),
    frontend=st.sampled_from(["python", "cpp"]),
)


@given(st.lists(AXES, min_size=2, max_size=30))
def test_different_builds_never_share_a_name(builds):
    assert len({name_of(build) for build in builds}) == len({repr(build) for build in builds})


def test_exclude_drops_the_builds_that_match_every_key_of_a_rule(matrix_of):
    matrix = matrix_of(
        "matrix: {source: [conda, source], blas: [mkl, OpenBLAS]}\n"
        "exclude: [{source: source, blas: openblas}]"
    )
    assert names(matrix.builds) == ["cpu-conda", "cpu-conda-openblas", "cpu-source"]


def test_named_builds_without_a_matrix_are_the_only_ones_and_scalars_stay_text(matrix_of):
    [build] = matrix_of(
        "builds:\n  mine: {source: source, ref: 0123456, python: 3.10, build_env: {USE_X: OFF}}"
    ).builds
    assert (build.tree.ref, build.python, build.build_env) == ("0123456", "3.10", {"USE_X": "OFF"})


def test_merge_keys_work_and_paths_are_relative_to_the_file(tmp_path):
    Path("sub").mkdir()
    Path("sub/m.yaml").write_text(
        "builds:\n  a: &a {source: existing, python: env/python}\n  b: {<<: *a, env: {X: 1}}"
    )
    a, b = load_matrix(Path("sub/m.yaml")).builds
    assert a.python == b.python == str(tmp_path / "sub/env/python")
    assert b.env == {"X": "1"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(encoding):
    Path("m.yaml").write_bytes("matrix:\r\n  source: [conda]\r\n".encode(encoding))
    assert names(load_matrix(Path("m.yaml")).builds) == ["cpu-conda"]


def test_other_spellings_read_like_the_clean_ones(matrix_of):
    clean = matrix_of(
        "matrix: {source: [conda], blas: [mkl, openblas], cuda: ['11.8'], python: ['3.10']}"
    )
    typed = matrix_of(
        "matrix: {source: Conda, blas: [MKL, OpenBLAS], cuda: [cu118, 11.8], python: 3.10}"
    )
    assert typed == clean


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "matrix:\n  soruce: [pip]",
            'matrix.yaml:2: unknown key "soruce" (did you mean "source"?)',
        ),
        (
            "matrix:\n  blas:\n    - opnblas",
            ':3: unknown BLAS "opnblas" (did you mean "openblas"?)',
        ),
        ("matrix: {cuda: [9]}", ':1: "9" is not a CUDA version'),
        ("matrix: {cuda: []}", ":1: this list is empty"),
        ("matrix: {source: existing}", 'it goes under "builds"'),
        ("\nbaseline: cpu-pipp", ':2: unknown build "cpu-pipp" (did you mean "cpu-pip"?)'),
        ("default: [cpu-pop]", ':1: unknown build "cpu-pop"'),
        ("baseline: {cuda: cpu-pip}", "cpu-pip has no CUDA"),
        ("device: cpu\ndevice: cuda", ':2: duplicate key "device" (first on line 1)'),
        ("matrix:\n\tcuda: 11", ":2: YAML does not allow a tab"),
        ("matrix: [", "not valid YAML"),
        ("# nothing", "the file is empty"),
        ("- pip", "expected a mapping"),
        ("a: &a [*a]", "does an alias contain itself"),
        ("gate: {threshold: 0.1}", "ambiguous; write 0.1% or 10%"),
        ("memory: 16", "not an amount such as 16 GB"),
        ("builds: {a: {options: {device: cpu}}}", 'unknown key "device"'),
        ("registry: 'x/y; id'", "is not a repository"),
        (BOMB, "aliases expand to more than"),
        ("exclude: {source: pip}", "no build is left"),
        ("builds: {a: {source: conda, ref: x}}", '"ref" goes with source: source or intel'),
        ("builds: {a: {source: existing}}", 'needs "image: NAME" or "python: PATH"'),
        ("builds: {a: {source: intel, onednn: false}}", 'needs a "repo"'),
        ("builds: {a: {source: source, cudnn: true}}", "needs a CUDA build"),
        ("builds: {a: {env: {A B: 1}}}", "is not a variable's name"),
        ("builds: {a: {system_packages: ['x; id']}}", "is not a Debian package"),
        ('base_image: "x\\nRUN id"', "is not an image's name"),
        ("matrix: {}\nbuilds: {cpu-pip: {}}", 'already has a build "cpu-pip"'),
        (
            "mirrors: {conda: 'https://example.org/t/abc/conda-forge'}",
            "would be stored in the image",
        ),
    ],
)
def test_a_mistake_names_its_place_and_cause(matrix_of, text, message):
    with pytest.raises(InputError) as caught:
        matrix_of(text)
    assert message in str(caught.value)


def test_a_credential_is_taken_out_of_its_url(matrix_of):
    matrix = matrix_of("builds: {a: {index: 'https://me:p%40ssword@example.org/simple'}}")
    assert matrix.builds[0].index == "https://example.org/simple"
    assert "ssword" not in repr(matrix)
    assert matrix.settings.redact("p@ssword or p%40ssword") == "*** or ***"


def test_a_variable_overrides_the_file_which_overrides_pip(matrix_of, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://pip.example.org/simple")
    assert matrix_of("{}").settings.mirrors.pypi == "https://pip.example.org/simple"
    text = "mirrors: {pypi: 'https://file.example.org'}"
    assert matrix_of(text).settings.mirrors.pypi == "https://file.example.org"
    monkeypatch.setenv("TORCHMATRIX_MIRROR_PYPI", "https://variable.example.org")
    assert matrix_of(text).settings.mirrors.pypi == "https://variable.example.org"


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"blas": "openblas"}, "MKL built in"),
        ({"cuda": "11", "torch": "2.9.1"}, "the last torch for CUDA 11 is 2.7.1"),
        ({"cuda": "13", "torch": "2.8"}, "no wheels for CUDA 13"),
        ({"cuda": "13.1"}, "no wheels for CUDA 13.1"),
        ({"source": "conda", "cuda": "11", "torch": "2.6"}, "2.5.1"),
        ({"source": "intel", "cuda": "12"}, "no CUDA"),
        ({"source": "intel", "torch": "2.9"}, "ended at 2.8"),
        ({"torch": "1.13", "python": "3.12"}, "Python 3.8 to 3.10"),
    ],
)
def test_a_combination_that_does_not_exist_has_a_reason(axes, reason):
    assert reason in why_not(Build("", **axes), X86)


@pytest.mark.parametrize("axes", [{"torch": "2.40", "cuda": "13"}, {"cuda": "14"}])
def test_a_version_newer_than_the_tables_is_tried(axes):
    assert why_not(Build("", **axes), X86) is None


def test_a_glob_passes_over_what_cannot_exist_and_a_name_does_not():
    matrix = load_matrix(asset("matrix.yaml"))
    assert names(select(matrix, ["cpu-pip*"], X86)) == ["cpu-pip"]
    with pytest.raises(InputError, match="cpu-pip-openblas cannot exist"):
        select(matrix, ["cpu-pip", "cpu-pip-openblas"], X86)


def test_each_device_gets_the_configured_baseline_or_its_first_build():
    builds = [
        BuildRecord("a", "pip"),
        BuildRecord("b", "pip", failure="broken"),
        BuildRecord("c", "pip", ("cpu", "cuda")),
    ]
    assert baselines(builds, {"cpu": "b", "cuda": "b"}) == {"cpu": "b", "cuda": "c"}
    assert baselines(builds, {"cpu": "unselected"}) == {"cpu": "a", "cuda": "c"}
