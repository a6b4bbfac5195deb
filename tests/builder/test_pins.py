"""From a project's files to exact packages, by the real uv and on indexes of our own."""

import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.cli import write
from support.servers import package, served
from torchmatrix.builder.packages import for_an_existing_build
from torchmatrix.builder.pins import Base, pins_for
from torchmatrix.model.build import Build, Platform
from torchmatrix.model.case import Workload
from torchmatrix.model.dependencies import Parts, Target
from torchmatrix.model.errors import BuildError
from torchmatrix.model.settings import Mirrors, Settings
from torchmatrix.project.dependencies import dependencies_of
from torchmatrix.sources.upstream.lookup import open_lookup
from torchmatrix.sources.upstream.package_files import PUBLIC, fetched

HEAD = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'


class World:
    def __init__(self, folder, stack):
        self.public, self.private = folder / "public", folder / "private"
        for version in ("2.6.0", "2.8.0"):
            package(self.public, "torch", version)
        for version in ("1.0", "2.0"):
            package(self.public, "base", version)
            package(self.public, "top", version, requires=[f"base=={version}"])
            package(self.public, "other", version)
        package(self.public, "kernels", "1.0", requires=["torch==2.6.0"])
        package(self.public, "kernels", "2.0", requires=["torch==2.8.0"])
        package(self.public, "ours", "1.0", "OWNER = 'stranger'", build="9")
        package(self.public, "ours", "9.0", "OWNER = 'stranger'")
        self.own_wheel = package(self.private, "ours", "1.0", "OWNER = 'us'", requires=["base"])
        self.pypi, self.url = (stack.enter_context(served(x)) for x in (self.public, self.private))

    def lock(self, folder="."):
        command = [find_uv_bin(), "lock", "--no-cache", "--quiet", f"--default-index={self.pypi}"]
        subprocess.run(command, cwd=folder, check=True)

    def pins(self, *, torch="2.8.0", python="3.12", packages=(), has=None, at=".", choice=None):
        self.lookup = open_lookup(Settings(mirrors=Mirrors(pypi=self.pypi)), Platform())
        project = Path(at).absolute()
        workload = Workload(
            "w", project=project, root=project, needs_project=True, choice=choice or Parts()
        )
        self.wanted, self.target = dependencies_of([workload]), Target(python, Platform())
        base = Base(self.target, {"torch": torch, **(has or {})})
        found = pins_for(self.wanted, Build("b", packages=packages), base, self.lookup)
        return {pin.name: pin for pin in found}

    def versions(self, **keys):
        return {name: pin.version for name, pin in self.pins(**keys).items()}

    def file_of(self, pin):
        return fetched(pin, self.target, self.lookup).path


@pytest.fixture
def world(tmp_path, own_cache, monkeypatch):
    Path("app").mkdir()
    monkeypatch.chdir("app")
    with ExitStack() as stack:
        yield World(tmp_path, stack)


def test_an_existing_build_may_replace_a_locked_package_that_is_public(world):
    write("pyproject.toml", HEAD + 'dependencies = ["other"]')
    world.lock()
    world.pins()
    base = Base(world.target, {"torch": "2.8.0", "other": "2.0"})
    wanted = replace(
        world.wanted, packages=tuple(replace(p, index=PUBLIC) for p in world.wanted.packages)
    )
    build = Build("b", packages=("other==1.0",))
    [pin] = pins_for(for_an_existing_build(wanted, base), build, base, world.lookup)
    assert pin.version == "1.0"


def test_what_is_not_pinned_fits_the_builds_torch_and_prefers_what_the_build_has(world):
    write("requirements.txt", "torch\nkernels\nother")
    assert world.versions(torch="2.6.0") == {"kernels": "1.0", "other": "2.0"}
    assert world.versions(has={"other": "1.0"}) == {"kernels": "2.0", "other": "1.0"}
    assert all(pin.index == PUBLIC for pin in world.pins().values())


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_conflict_with_torch_is_named(world, is_locked):
    write("pyproject.toml", HEAD + 'dependencies = ["torch==2.6.0", "kernels==1.0", "other"]')
    if is_locked:
        world.lock()
    with pytest.raises(BuildError, match=r"kernels 1\.0 needs torch 2\.6\.0, not 2\.8\.0"):
        world.pins()
    assert world.versions(packages=("kernels",))["kernels"] == "2.0"


def test_a_package_that_does_not_exist_is_traced_to_its_line(world):
    write("requirements.txt", "other\nBase==404")
    with pytest.raises(BuildError, match=r"cannot install requirements.txt:2 \(base\): .*404"):
        world.pins()


def test_a_builds_own_package_moves_what_it_needs_and_nothing_else(world):
    write("requirements.txt", "top==1.0\nbase==1.0\nother==1.0")
    assert world.versions(packages=("top==2.0",)) == {"top": "2.0", "base": "2.0", "other": "1.0"}
    with pytest.raises(BuildError, match=r"top 1\.0 needs base 1\.0, not 2\.0"):
        world.pins(packages=("base==2.0",))


@pytest.mark.parametrize("is_locked", [False, True])
def test_an_override_holds(world, is_locked):
    manifest = 'dependencies = ["top==1.0"]\n[tool.uv]\noverride-dependencies = ["base==2.0"]'
    write("pyproject.toml", HEAD + manifest)
    if is_locked:
        world.lock()
    assert world.versions() == {"top": "1.0", "base": "2.0"}


def test_a_lock_that_forks_gives_each_python_its_own(world):
    forks = [
        f"\"{name}=={old}; python_version < '3.11'\", \"{name}=={new}; python_version >= '3.11'\""
        for name, old, new in (("torch", "2.6.0", "2.8.0"), ("other", "1.0", "2.0"))
    ]
    write("pyproject.toml", HEAD + f"dependencies = [{', '.join(forks)}]")
    world.lock()
    for python, torch, other in (("3.10", "2.6.0", "1.0"), ("3.12", "2.8.0", "2.0")):
        assert world.versions(python=python) == {"other": other}
        assert [each.version for each in world.wanted.with_torch_on(world.target)] == [torch]


@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize("layout", ["explicit", "flat", "member"])
def test_a_private_package_of_uv_never_comes_from_pypi(world, layout, is_locked):
    url, kind = (f"{world.url}/ours/", "flat") if layout == "flat" else (world.url, "simple")
    indexes = f"""
        [tool.uv.sources]
        ours = {{index = "own"}}
        [[tool.uv.index]]
        name = "own"
        url = "{url}"
        format = "{kind}"
        explicit = true
        """
    wants, at = 'dependencies = ["ours"]\n', "."
    if layout == "member":
        at = "members/one"
        write(f"{at}/pyproject.toml", HEAD.replace('"p"', '"one"') + wants)
        wants = '[tool.uv.workspace]\nmembers = ["members/*"]\n'
    write("pyproject.toml", HEAD + wants + indexes)
    if is_locked:
        world.lock()
    pins = world.pins(at=at)
    assert world.file_of(pins["ours"]).read_bytes() == world.own_wheel.read_bytes()
    assert pins["base"].index == PUBLIC


@pytest.mark.parametrize(
    "option", ["--extra-index-url {}", "--find-links {}/ours/", "-f ../private/ours"]
)
def test_a_private_package_of_a_requirements_file_never_comes_from_pypi(world, option):
    write("requirements.txt", f"{option.format(world.url)}\nours")
    assert world.file_of(world.pins()["ours"]).read_bytes() == world.own_wheel.read_bytes()


def test_a_package_that_runs_in_place_is_not_sought_on_pypi(world):
    write("ours/pyproject.toml", HEAD.replace('"p"', '"ours"'))
    write("app/pyproject.toml", HEAD + 'dependencies = ["ours>=1", "other"]')
    write("requirements.txt", "-e ./app\n-e ./ours")
    assert world.versions() == {"other": "2.0"}
    with pytest.raises(BuildError, match="ours is a package of your own"):
        world.pins(packages=("ours==9.0",))


def test_a_file_with_another_hash_than_the_locks_is_refused(world):
    write("requirements.txt", f"--extra-index-url {world.url}\nours==1.0 --hash=sha256:{'0' * 64}")
    with pytest.raises(BuildError, match=r"requirements\.txt:2: ours-1.0.* has another hash"):
        world.file_of(world.pins()["ours"])


def test_extras_choose_among_a_lock(world):
    write(
        "pyproject.toml",
        HEAD + '[project.optional-dependencies]\ncpu = ["torch", "base"]\nmore = ["other"]',
    )
    world.lock()
    assert world.versions() == {"base": "2.0"}
    assert world.versions(choice=Parts(("more",))) == {"base": "2.0", "other": "2.0"}
