import os
import subprocess
import sysconfig
from pathlib import Path

import iniconfig  # noqa: F401 (no toolchain has it, so it must come from pyproject.toml)
from setuptools import Distribution, setup


class Binary(Distribution):
    def has_ext_modules(self):
        return True


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


version = os.environ.get("PYTORCH_BUILD_VERSION", "2.7.1a0")
cuda = None
if os.environ["USE_CUDA"] == "1":
    cuda = output("nvcc", "--version").split("release ")[1].split(",")[0]
commit = output("git", "rev-parse", "HEAD")
Path("torch/version.py").write_text(f"number, cuda, git_version = {(version, cuda, commit)!r}\n")

include = sysconfig.get_path("include")
subprocess.check_call(["cmake", "-B", "build", "-G", "Ninja", f"-DPYTHON_INCLUDE={include}"])
subprocess.check_call(["cmake", "--build", "build", "-j", os.environ["MAX_JOBS"]])
setup(
    name="torch",
    version=version,
    packages=["torch"],
    package_data={"torch": ["*.so"]},
    distclass=Binary,
)
