import pytest

from torchmatrix.engines.docker.engine import DockerEngine
from torchmatrix.measure.bundle import write_bundle
from torchmatrix.model.build import Build
from torchmatrix.model.cards import Card
from torchmatrix.model.engine import Launch
from torchmatrix.model.errors import GpuRefusedError
from torchmatrix.model.settings import Settings
from torchmatrix.system.gpus import host_cards, processes_on


@pytest.fixture
def start(client, image, tmp_path, monkeypatch):
    """Starts a worker, and keeps what the real engine recorded of its container."""
    write_bundle(tmp_path / "bundle")
    real_start, recorded = client.start, {}

    def spy(container):
        recorded.update(client.inspect_container(container)["HostConfig"])
        real_start(container)

    def start(gpus, runtime="nvidia"):
        engine = DockerEngine(client, Settings(gpu_runtime=runtime))
        install = engine.adopt(Build("b", "existing", image=image))
        try:
            engine.start(install, Launch(tmp_path / "bundle", {}, gpus)).close()
        except GpuRefusedError as error:
            return recorded, str(error)
        return recorded, None

    monkeypatch.setattr(client, "start", spy)
    return start


@pytest.mark.parametrize(
    ("gpus", "runtime", "expected"),
    [
        ("all", "nvidia", {"Count": -1, "Capabilities": [["gpu"]]}),
        ("0,1", "nvidia", {"Count": 0, "DeviceIDs": ["0", "1"], "Capabilities": [["gpu"]]}),
        ("all", "cdi", {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}),
    ],
)
def test_the_request_reaches_the_engine(start, gpus, runtime, expected):
    [request] = start(gpus, runtime)[0]["DeviceRequests"]
    assert expected.items() <= request.items()


@pytest.mark.skipif(bool(host_cards()), reason="this host has a GPU")
def test_an_engine_with_no_gpu_refuses_and_no_container_is_left(start, client):
    before = client.containers(all=True, quiet=True)
    assert "Docker gave no GPU" in start("all")[1]
    assert client.containers(all=True, quiet=True) == before


def test_a_cpu_worker_has_no_gpu_network_or_privilege_and_enough_shared_memory(start):
    config, refusal = start(None)
    assert refusal is None
    assert not config["DeviceRequests"]
    assert (config["NetworkMode"], config["CapDrop"]) == ("none", ["ALL"])
    assert config["Memory"] > config["ShmSize"] >= 1 << 30


@pytest.mark.parametrize(("folders", "expected"), [(["/etc/cdi"], "cdi"), ([], "nvidia")])
def test_cdi_goes_before_the_hook_where_docker_takes_it(client, monkeypatch, folders, expected):
    offered = {"Runtimes": {"nvidia": {}}, "DiscoveredDevices": [{"ID": "nvidia.com/gpu=0"}]}
    info = {**client.info(), **offered, "CDISpecDirs": folders}
    monkeypatch.setattr(client, "info", lambda: info)
    assert DockerEngine(client, Settings())._gpu_runtime == expected


def test_images_are_listed_by_an_engine_whose_disk_usage_has_no_lists(client, image, monkeypatch):
    monkeypatch.setattr(client, "df", dict)
    assert any(image in each.name for each in DockerEngine(client, Settings()).stored())


def test_the_host_counts_the_processes_on_a_card(monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$1" = --id=GPU-1 ] && printf "12\\n345\\n"')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [processes_on(Card(0, uuid, "", "")) for uuid in ("GPU-1", "GPU-2")] == [2, None]
