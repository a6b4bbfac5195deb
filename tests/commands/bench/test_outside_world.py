"""A workload is started many times, and reaches the outside world only as far as it is allowed."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import Result, bench, torchmatrix, write
from support.registry import model_registry
from support.users import ordinary_user

SEND = """
    import os, socket, sys, urllib.request

    def get(path):
        return urllib.request.urlopen(f"{os.environ['REGISTRY']}/{path}", timeout=5).read()

    def send(text):
        try:
            get(text)
        except OSError:
            pass
        with socket.socket(socket.AF_UNIX) as connection:
            if not connection.connect_ex(os.environ["REGISTRY_SOCKET"]):
                connection.sendall(f"{text}\\n".encode())

    if __name__ == "__main__":
        send(sys.argv[1])
    """
PUBLISHING = """
    import subprocess, sys, time, torch
    from send import send

    def send_in_three_ways(text):
        send(text)
        subprocess.run([sys.executable, "send.py", text], check=True)
        subprocess.run(f"{sys.executable} send.py {text}", shell=True, check=True)

    send_in_three_ways("start")
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.utils.data.DataLoader(torch.rand(100_000, 4)):
        optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()
        time.sleep(0.002)
    send_in_three_ways("publish")
    """
# These need no real torch. Their step is the function `work`.
DOWNLOADING = """
    import os, pathlib, time
    from send import get

    def fetched(path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(get("download"))
        return int(path.read_text())

    def work():
        time.sleep(0.002)
        return float(value)

    value = fetched(pathlib.Path("data/set.bin"))
    value += fetched(pathlib.Path.home() / ".cache/torch/hub/weights")
    assert not os.path.exists("checkpoint"), "it would resume where the full run ended"
    for step in range(1, 61):
        work()
        pathlib.Path("checkpoint").write_text(str(step))
    get(f"publish-{step}-steps")
    """
REPORTING = """
    import os
    from send import get

    def work():
        return 1.0

    if os.environ.get("TRACKER_MODE") != "disabled":
        get("new-run")
    for _ in range(20):
        work()
    """


def two_builds(build, script, more=""):
    write("work/send.py", SEND)
    write("work/train.py", script)
    step = ", step: work" if "def work" in script else ""
    builds = ", ".join(f"{side}: {{{build}, env: {{SIDE: {side}}}}}" for side in "ab")
    workload = f"{{loop: work/train.py{step}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {workload}\n{more}")


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with model_registry("home/api") as started:
        yield started


def with_full_run(*flags, budget=2):
    return bench(*flags, "--rounds=1", budget=budget)


def stages(result):
    return {each["stage"]: each["ending"] for each in result.cell("b")["coverage"]}


def test_the_senders_reach_the_registry_in_a_plain_run(registry):
    write("send.py", SEND)
    env = {"REGISTRY": registry.url, "REGISTRY_SOCKET": str(registry.socket)}
    subprocess.run([sys.executable, "send.py", "hello"], env=env, check=True)
    assert "hello" in registry.received


@pytest.mark.parametrize("flag", ["--mount", pytest.param("--writable", marks=pytest.mark.slow)])
def test_nothing_arrives_from_any_launch_or_from_what_it_starts(real, registry, flag):
    two_builds(real, PUBLISHING)
    result = with_full_run(*registry.flags, f"{flag}={registry.socket.parent}")
    assert stages(result) == {"full run": "limit", "shortened run": "end"}
    assert registry.received == []


@pytest.mark.slow_in_docker
def test_nor_does_it_for_a_user_without_privileges(real, interpreters, monkeypatch):
    with ordinary_user(interpreters["openblas"]) as user:
        monkeypatch.chdir(user.home)
        with model_registry("api") as registry:
            two_builds(real, PUBLISHING)
            user.takes_over()
            user.torchmatrix("bench", *registry.flags, "--writable=api", "--budget=1", "--out=run")
        assert Result("run").cell("b")["timing"]
        assert registry.received == []


def test_the_full_run_alone_gets_the_network_and_later_launches_get_its_downloads(real, registry):
    two_builds(real, DOWNLOADING)
    result = bench("--network", "a", "b", *registry.flags, budget=6)
    assert sorted(registry.received) == ["download"] * 4 + ["publish-60-steps"] * 2
    assert stages(result) == {"full run": "end"}
    assert result.cell("b")["agreement"]["kind"] == "agree"
    assert not Path("work/data").exists()
    assert not Path("home/.cache/torch").exists()


def test_a_setup_file_downloads_once_in_each_build(stand_in, registry):
    write("send.py", SEND)
    write(
        "model.py",
        """
        import pathlib
        from send import get

        def setup(device):
            if not pathlib.Path("weights").exists():
                pathlib.Path("weights").write_bytes(get("download"))
            return {"step": int, "samples": int(pathlib.Path("weights").read_text())}
        """,
    )
    builds = f"a: {{{stand_in}}}, b: {{{stand_in}}}"
    write("matrix.yaml", f"builds: {{{builds}}}\nworkloads: {{file: model.py, network: true}}")
    assert bench(*registry.flags).cell("b")["timing"]["work"]["samples"] == 7
    assert registry.received == ["download"] * 2


def test_a_full_run_that_is_cut_short_publishes_nothing_on_its_way_out(stand_in, registry):
    two_builds(
        stand_in,
        """
        import atexit, subprocess, sys, time
        from send import get

        def work():
            time.sleep(0.002)

        waiting = "import send, sys; sys.stdin.read(); send.get('orphaned')"
        helper = subprocess.Popen(
            [sys.executable, "-c", waiting], stdin=-1, start_new_session=True
        )
        atexit.register(get, "atexit")
        try:
            while True:
                work()
        finally:
            get("finally")
        """,
    )
    assert stages(bench("--network", *registry.flags)) == {"full run": "limit"}
    assert registry.received == []


def test_each_failure_for_lack_of_a_network_names_the_next_thing_to_try(stand_in, registry):
    two_builds(stand_in, REPORTING)
    reason = bench(*registry.flags, status=1, out="none").cell("b")["outcome"]["reason"]
    assert "run it once by hand" in reason and "with --network" in reason
    assert bench(*registry.flags, "--env=TRACKER_MODE=disabled", out="off").cell("b")["timing"]
    assert registry.received == []

    once = bench(*registry.flags, "--network", status=1, out="once")
    assert "--network=all" in once.cell("b")["outcome"]["reason"]
    assert registry.received == ["new-run"] * 2

    every = bench(*registry.flags, "--network=all", out="all")
    assert "train will be started many times" in every.printed
    assert every.cell("b")["timing"]


@pytest.mark.parametrize("workload", ["loop:work/train.py", "script:work/train.py"])
def test_a_build_that_alone_lacks_the_network_is_not_blamed(stand_in, workload):
    two_builds(
        stand_in,
        """
        import os, socket

        def work():
            pass

        if os.environ["SIDE"] == "b":
            socket.gethostbyname("models.example.invalid")
        for _ in range(20):
            work()
        """,
    )
    step = ["--step=work"] if workload.startswith("loop") else []
    result = bench(f"--workload={workload}", *step, status=1)
    assert {check["cause"] for check in result.comparison["checks"]} == {"unseen"}
    assert "Avoid" not in result.markdown


LOOKING = """
    import os, pathlib, socket, torch

    def work():
        return next(batches).sum()

    server = socket.create_server((socket.gethostname(), int(os.environ["PORT"])))
    socket.create_connection(("localhost", int(os.environ["PORT"]))).close()
    assert socket.gethostname() == os.environ["HOST"]
    assert not pathlib.Path(os.environ["IN_MEMORY"]).exists()
    pathlib.Path("/dev/shm/left-by-a-workload").touch(exist_ok=False)
    home, torch_home = pathlib.Path(os.environ["HF_HOME"]), pathlib.Path(torch.hub.get_dir())
    for cached in ("hub/model", "datasets/rows", "accelerate/default_config.yaml"):
        (home / cached).read_text()
    (home / "datasets/rows.lock").touch()
    (torch_home / "checkpoints/weights").read_text()
    assert (home / "token").exists() == (os.environ["ENGINE"] == "local")
    names = "HF_HUB_OFFLINE", "WANDB_MODE", "NEPTUNE_MODE", "UNRELATED"
    assert [os.getenv(name) for name in names] == ["1", "disabled", "offline", None]
    batches = iter(torch.utils.data.DataLoader(torch.ones(10_000, 4), num_workers=1))
    while True:
        work()
    """


def test_each_launch_has_its_own_ports_and_memory_and_the_users_caches(
    real, engine, tmp_path, monkeypatch
):
    two_builds(real, LOOKING)
    for name in ("hub/model", "datasets/rows", "accelerate/default_config.yaml", "token"):
        write(f"hf/{name}", "")
    write("torch/hub/checkpoints/weights", "")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    for name, value in {
        "WANDB_MODE": "disabled",
        "NEPTUNE_MODE": "async",
        "UNRELATED": "1",
    }.items():
        monkeypatch.setenv(name, value)
    in_memory = Path(f"/dev/shm/torchmatrix-tests-{os.getpid()}")
    in_memory.touch()
    try:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            given = {"PORT": taken.getsockname()[1], "HOST": socket.gethostname(), "ENGINE": engine}
            given["IN_MEMORY"] = in_memory
            result = bench(*(f"--env={name}={value}" for name, value in given.items()))
    finally:
        in_memory.unlink()
    assert result.cell("b")["timing"]
    assert not Path("/dev/shm/left-by-a-workload").exists()
    assert not Path("hf/datasets/rows.lock").exists()


@pytest.mark.timed  # It must run alone, since it looks at the whole machine.
def test_a_built_in_workload_leaves_nothing_in_shared_memory(interpreters):
    write("matrix.yaml", f"builds: {{a: {{source: existing, python: '{interpreters['mkl']}'}}}}")
    before = set(Path("/dev/shm").iterdir())
    bench("--workload=matmul")
    assert set(Path("/dev/shm").iterdir()) <= before


def test_a_container_with_a_network_gets_the_login_file(image):
    write("hf/token", "7")
    write(
        "work/w.py",
        """
        import os

        def setup(device):
            return {"step": int, "samples": int(open(os.environ["HF_HOME"] + "/token").read())}
        """,
    )
    write("matrix.yaml", f"builds: {{a: {{source: existing, image: '{image}'}}}}")
    assert bench("--workload=work/w.py", "--network").cell("a")["timing"]["work"]["samples"] == 7


def test_an_altered_launch_never_writes_through_writable(quick, tmp_path):
    two_builds(
        quick,
        f"""
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5))
        for _ in range(5000):
            model(torch.ones(4))
            with open("{tmp_path}/logs/dropout", "a") as log:
                print(model[1].p, file=log)
        """,
    )
    assert bench("--writable=logs").cell("b")["agreement"]["kind"] == "agree"
    assert set(Path("logs/dropout").read_text().split()) == {"0.5"}


def test_a_variable_that_is_not_set_or_is_misspelled_is_refused():
    assert "--env: NO_SUCH is not set here" in torchmatrix("bench", "--env=NO_SUCH", status=2)
    assert "write NAME or NAME=VALUE" in torchmatrix("bench", "--env=A B=1", status=2)


def test_the_value_of_a_variable_is_in_no_result_and_a_resumed_run_asks_for_it(stand_in):
    write("w.py", "import os\ndef setup(device): raise ValueError(os.environ['LOGIN'])")
    write("matrix.yaml", f"builds: {{a: {{{stand_in}}}}}\nworkloads: w.py")
    printed = bench("--env=LOGIN=madeUp-1234", status=1).printed
    stored = [path.read_text() for path in Path("run").rglob("*") if path.is_file()]
    assert "ValueError: ***" in printed
    assert not any("madeUp" in text for text in (printed, *stored))
    assert "give --env again" in torchmatrix("bench", "--resume=run", status=2)


@pytest.mark.slow
def test_a_model_that_the_user_has_cached_loads_without_a_network(engine, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    files = "['*.json', 'vocab.txt', 'model.safetensors']"
    download = f"import huggingface_hub as h; h.snapshot_download('{name}', allow_patterns={files})"
    subprocess.run([sys.executable, "-c", download], check=True)
    write("work/requirements.txt", "transformers")
    write(
        "work/embed.py",
        f"""
        import torch
        from transformers import AutoModel, AutoTokenizer

        tokenizer, model = (x.from_pretrained("{name}") for x in (AutoTokenizer, AutoModel))
        with torch.no_grad():
            for number in range(200):
                model(**tokenizer(f"Sentence {{number}}", return_tensors="pt"))
        """,
    )
    write("matrix.yaml", "builds: {a: {source: conda, blas: openblas}}")
    result = bench("--workload=loop:work/embed.py", f"--engine={engine}")
    assert result.cell("a")["timing"]["work"]["step"] == "module BertModel"
