"""Made-up secrets, looked for in all that is printed and written."""

import json
import os
import random
import string
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cli import bench, called, torchmatrix, write
from support.repos import toy_torch
from torchmatrix.commands.explain.reproducer import mask_literals
from torchmatrix.measure.messages import as_shown, new_warnings
from torchmatrix.model.protocol import Failure
from torchmatrix.model.secrets import shown_value, without_secrets
from torchmatrix.model.settings import Credential, Settings
from torchmatrix.system import secrets

TOKEN = "Zx81made-up-Qq7"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())


def written(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return "\n".join(f"{path}\n{path.read_text(errors='replace')}" for path in files)


@pytest.mark.parametrize("name", ["GITHUB_PAT", "DB_PASS", "MYSQL_PWD", "HARMLESS", "MKL_API_KEY"])
def test_a_builds_variable_that_may_be_a_secret_is_masked(name):
    assert TOKEN not in shown_value(name, TOKEN)
    assert shown_value(name, TOKEN) != shown_value(name, "another")


@pytest.mark.parametrize(
    "setting",
    [
        "HF_HUB_OFFLINE=1",
        "DEVICE=cuda",
        "WANDB_MODE=disabled",
        "MAX_TOKENS=4096",
        "TOKEN_LIMIT=4096",
        "USE_AUTH=true",
        "LR=0.000125",
        "KMP_AFFINITY=granularity=fine,compact",
    ],
)
def test_a_plain_setting_stays_readable(setting):
    name, _, value = setting.partition("=")
    secrets.remember_variables({name: value})
    assert shown_value(name, value) == value
    assert secrets.scrubbed(f"it has {value}") == f"it has {value}"


@pytest.mark.parametrize(
    ("name", "value"), [("LOGIN", TOKEN), ("DB_PASSWORD", "horse"), ("SHOP_PASS", "4711")]
)
def test_any_other_variable_is_masked_wherever_it_appears(name, value):
    secrets.remember_variables({name: value})
    assert value not in shown_value(name, value)
    assert secrets.scrubbed(f"it has {value}") == "it has ***"


@pytest.mark.parametrize(
    "text",
    [
        f"postgres://me:ab/{TOKEN}@db/data",
        f"https://{TOKEN}@example.com/x.whl",
        f"https://example.com/x.whl?token={TOKEN}&a=1",
        f"train.py --api-key {TOKEN} --epochs 1",
        f"Authorization: Bearer {TOKEN}",
    ],
)
def test_what_has_the_form_of_a_secret_is_masked(text):
    assert TOKEN not in without_secrets(text)


@pytest.mark.parametrize("text", ["http://host:8080/a@b", "max_tokens=1000000", "--key /etc/a.pem"])
def test_what_only_looks_like_one_stays(text):
    assert without_secrets(text) == text


def test_no_secret_of_a_variable_a_param_or_an_exception_reaches_a_result(stand_in):
    values = [f"{TOKEN}{number}" for number in range(4)]
    write(
        "w.py",
        """
        import os

        def setup(device, api_token):
            if "PLAIN" in os.environ:
                seen = [os.environ[name] for name in ("PLAIN", "FROM_HOST", "DATABASE")]
                raise ValueError(f"\\x1b[31mrefused\\x07 {seen} {api_token} {len(seen[1])}")
            return int
        """,
    )
    env = f"PLAIN: {values[0]}, FROM_HOST: {{from_env: ELSEWHERE}}, "
    env += f"DATABASE: 'postgres://me:a/{values[2]}@db/x'"
    write(
        "matrix.yaml",
        f"builds: {{a: {{{stand_in}}}, b: {{{stand_in}, env: {{{env}}}}}}}\n"
        f"workloads: {{file: w.py, params: {{api_token: {values[3]}}}}}",
    )
    flags = "bench", "--budget", 1, "--out"
    printed = torchmatrix(*flags, "run", status=1, env={"ELSEWHERE": values[1]})
    everything = printed + written("run")
    assert f"*** {len(values[1])}" in Path("run/rounds/0001.json").read_text()
    assert TOKEN not in everything
    assert "\x1b[31m" not in everything and "\\u001b[31m" not in everything
    assert "\x07" not in Path("run/report.md").read_text()
    assert "ELSEWHERE is not set on this host" in torchmatrix(*flags, "unset", status=1)


def test_a_token_in_a_scripts_arguments_is_not_stored_and_is_asked_for_again(stand_in):
    write("s.py", "import sys; sys.exit(f'no {sys.argv[2]}' if len(sys.argv) > 3 else 0)")
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}")
    write("t.py", Path("s.py").read_text())
    commands = [f"python s.py --token {TOKEN}", f"python t.py --token {TOKEN} fail"]
    result = bench(*(f"--workload=command:{command}" for command in commands), status=1)
    assert TOKEN not in result.printed + written("run")
    assert "give --workload again" in torchmatrix("bench", "--resume", "run", status=2)


@pytest.mark.parametrize(
    "line",
    [f"x @ https://me:a/{TOKEN}@example.com/x.whl", f"x @ https://{TOKEN}@example.com/x.whl"],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_a_requirement_with_a_password_is_refused_without_repeating_it(stand_in, line, is_file):
    write("w.py", "def setup(device): return int")
    write("requirements.txt", line)
    wanted = "requirements.txt" if is_file else f"['{line}']"
    workload = f"{{file: w.py, requirements: {wanted}}}"
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: {workload}")
    printed = torchmatrix("bench", status=2)
    assert "password" in printed and TOKEN not in printed


def test_a_token_in_build_env_becomes_an_argument_of_the_dockerfile(tmp_path, capsys, own_cache):
    keys = f"repo: '{toy_torch(tmp_path)}', build_env: {{UPLOAD: {TOKEN}, USE_XNNPACK: 0}}"
    write("matrix.yaml", f"builds: {{a: {{source: source, torch: 2.7.1, {keys}}}}}")
    printed = called(capsys, "render", "a", "--out", "out", stderr=True)
    assert "--build-arg UPLOAD" in printed
    assert "USE_XNNPACK=0" in written("out") and TOKEN not in written("out")


def test_a_step_gets_the_credentials_of_the_servers_that_it_uses():
    index, repository = "https://index.example", "https://git.example"
    settings = Settings(
        credentials=(Credential(index, "u", "p1"), Credential(repository, "u", "p2"))
    )
    given = settings.step_env(f"{index}/simple")["FTP_PROXY"]
    assert "p1" in given and "p2" not in given
    assert "FTP_PROXY" not in settings.step_env(f"{index}.org/simple")


LEAKING = """
    import os, warnings

    def setup(device, how):
        token, jwt = os.environ["SERVICE_TOKEN"], os.environ["LONG_JWT"]
        if how == "warn":
            warnings.warn(f"expires soon: {jwt}" if "SIDE" in os.environ else "all is well")
            return int
        raise RuntimeError({
            "short": f"the server refused {token}",
            "long": f"the server refused {jwt}",
            "cut": "x" * 246 + f" {token} was refused",
            "dotenv": "cannot log in with " + repr(open(".env").read().split("=")),
        }[how])
    """


def made_up(length):
    return "".join(random.Random(length).choices(string.ascii_letters + string.digits, k=length))


def pieces(secret, length=8):
    return [secret[start : start + length] for start in range(len(secret) - length + 1)]


def test_no_part_of_a_long_secret_or_of_one_in_a_dotenv_file_reaches_a_result(stand_in):
    variables = {"SERVICE_TOKEN": made_up(41), "LONG_JWT": made_up(400)}
    write("fail.py", LEAKING)
    write(".env", f"DEBUG=true\nDB_PASSWORD={made_up(14)}\n")
    env = ", ".join(f"{name}: {{from_env: {name}}}" for name in variables)
    write(
        "matrix.yaml",
        f"builds:\n a: {{{stand_in}, env: {{{env}}}}}\n"
        f" b: {{{stand_in}, env: {{{env}, SIDE: b}}}}\n"
        "workloads: {file: fail.py, params: {how: [short, long, cut, warn, dotenv]}}",
    )
    everything = torchmatrix("bench", "--budget=1", "--out=run", status=1, env=variables)
    everything += written("run")
    assert "expires soon: ***" in everything and "cannot log in with ['DEBUG', 'true" in everything
    for secret in (*variables.values(), made_up(14)):
        assert [piece for piece in pieces(secret) if piece in everything] == []


@pytest.mark.parametrize(
    "line",
    [
        "export KEY='{}' # the shop's",
        'KEY = "{}"\r\n',
        "\ufeffKEY={}",
        "not a setting\nURL=postgres://me:{}@db/shop",
    ],
)
def test_a_dotenv_file_is_read_as_people_write_it(line):
    Path(".env").write_bytes(f"{line.format(TOKEN)}\nWORKERS=1\nDEBUG=true\nMODE=train".encode())
    secrets.remember_env_files(Path())
    assert secrets.scrubbed(f"1 true train {TOKEN}") == "1 true train ***"


@pytest.mark.parametrize(
    "name", ["prod.env", ".env.local", ".envrc", "deploy/eu/.env", ".ci/a.env"]
)
def test_a_dotenv_file_is_found_under_any_usual_name_in_any_subfolder(name):
    write(name, f"LOGIN={TOKEN}")
    secrets.remember_env_files(Path())
    assert secrets.scrubbed(f"as {TOKEN}") == "as ***"


def test_the_search_for_dotenv_files_passes_over_environments_pipes_and_circles():
    write(".env/pyvenv.cfg", "")
    write(".env/lib/sample.env", "NAME=of-a-library")
    write("env.py", "NAME='of-the-code'")
    write("config/.env", f"LOGIN={TOKEN}")
    os.mkfifo("pipe.env")
    Path("config/up").symlink_to("..")
    Path("itself").symlink_to("itself")
    secrets.remember_env_files(Path())
    assert secrets.scrubbed(f"of-a-library of-the-code {TOKEN}") == "of-a-library of-the-code ***"


def test_warnings_are_compared_before_they_are_masked():
    old, new = "UserWarning: login=first-name", "UserWarning: login=other-name"
    secrets.remember(["first-name", "other-name"])
    assert new_warnings([new], [old]) == ("UserWarning: login=***",)
    assert new_warnings([new], [new]) == ()


def test_a_reproducer_keeps_its_code_and_loses_its_secrets():
    secrets.remember([TOKEN])
    source = f"API_KEY = 'horse'\nsecret = f(x, 'mean', \"{TOKEN}\")  # as {TOKEN}\nf(x, 'mean')"
    masked = mask_literals(source)
    assert masked.startswith("API_KEY = '***'\nsecret = f(x, ")
    assert masked.endswith("\"***\")  # as ***\nf(x, 'mean')")


QUOTING = """
    import json, os, sys, warnings, torch

    def value_in(path):
        return open(path).read().strip().partition("=")[2]

    is_b, how = os.environ["SIDE"] == "b", sys.argv[1]
    accuracy, config = 0.25 if is_b else 0.75, json.load(open("config.json"))
    logins = [value_in(path) for path in (".env", "config/.env", "prod.env")]
    if how == "fails" and is_b:
        warnings.warn(f"old logins {logins}")
        raise ValueError(config, logins)
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    for step in range(40):
        optimizer.zero_grad(); weight.square().sum().backward(); optimizer.step()
    if how == "prints":
        print({**config, "logins": logins, "accuracy": accuracy})
    if how == "saves":
        json.dump({logins[1]: accuracy}, open(f"m-{logins[2]}.json", "w"))
    """


def test_no_secret_that_a_script_prints_saves_or_raises_is_quoted(quick):
    write("s.py", QUOTING)
    write(".env", "API_TOKEN=madeUpRoot81xT55aa")
    write("config/.env", "TRACKER_LOGIN=madeUpSubdir73kkQ1")
    write("prod.env", "TRACKER_LOGIN=madeUpProdenv55zz9")
    write("config.json", '{"api_key": "madeUpConfig19pp4R", "max_tokens": 4096}')
    builds = ", ".join(f"{side}: {{{quick}, env: {{SIDE: {side}}}}}" for side in "ab")
    loops = ", ".join(f"{{loop: s.py {how}, name: {how}}}" for how in ("prints", "saves", "fails"))
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: [{loops}]")
    result = bench("--rounds=1", budget=30, status=1)
    assert "madeUp" not in result.printed + written("run")
    reasons = [result.cell("b", how)["agreement"]["reason"] for how in ("prints", "saves")]
    assert reasons == [
        """it prints "…'accuracy': 0.25…" in b and "…'accuracy': 0.75…" in a""",
        'm-***.json[***] is "0.25" in b and "0.75" in a',
    ]
    assert "{'api_key': '***', 'max_tokens': 4096}, ['***', '***', '***']" in written("run")
    assert result.builds["b"]["env"]["SIDE"] == "b"


# The words around a secret have other letters than it has, so that any piece of it shows.
@given(
    secret=st.text("QWXZ789+/=_'\"\\ \n", min_size=12, max_size=600).map(lambda s: f"Q{s}Z"),
    before=st.integers(0, 4100) | st.integers(secrets.SEARCHED - 700, secrets.SEARCHED + 100),
    after=st.integers(0, 4100) | st.integers(secrets.SEARCHED - 700, secrets.SEARCHED + 100),
    filler=st.sampled_from(["a", "ab ", "error: a.\n", "\x1b[0ma"]),
    spelled=st.sampled_from([str, repr, json.dumps, quote_plus]),
)
def test_a_secret_at_any_place_in_any_message_is_masked_whole(
    secret, before, after, filler, spelled
):
    text = (filler * before)[:before] + f" {spelled(secret)} " + (filler * after)[:after]
    with patch.object(secrets, "_known", {secret}):
        failure = as_shown(Failure("error", text, text))
        shown = failure.reason + failure.detail + "".join(new_warnings([text], []))
    assert not set(shown) & set("QWXZ789")
