import pytest
from docker.errors import DockerException

from torchmatrix.builder.builder import open_builder
from torchmatrix.engines.choose import choose_engine
from torchmatrix.engines.docker import client
from torchmatrix.model.build import Build
from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.model.matrix import Matrix
from torchmatrix.model.settings import Settings


def test_with_no_engine_auto_is_local_and_says_so_and_docker_is_an_error(monkeypatch, capsys):
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent")
    assert open_builder(Matrix((), ()), [], "auto").engine.name == "local"
    assert "No Docker engine" in capsys.readouterr().err
    with pytest.raises(MachineError, match="--engine local"):
        choose_engine("docker", Settings())


def test_a_refused_socket_is_explained_and_is_no_reason_to_fall_back(monkeypatch):
    def refuse(**_):
        raise DockerException("('Connection aborted.', PermissionError(13, 'Permission denied'))")

    monkeypatch.setattr(client.docker, "from_env", refuse)
    with pytest.raises(MachineError, match="usermod"):
        choose_engine("auto", Settings())


def test_an_interpreter_means_the_local_engine_and_does_not_mix_with_an_image():
    interpreter, image = Build("a", "existing", python="/p"), Build("b", "existing", image="i")
    assert choose_engine("auto", Settings(), [interpreter]).name == "local"
    with pytest.raises(InputError, match="within one engine"):
        choose_engine("auto", Settings(), [interpreter, image])
