"""Packs the GPU checks into one file, for a machine that has PyTorch and nothing else."""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from uv import find_uv_bin

HERE = Path(__file__).parent
# All that a run on `existing` builds imports: no Docker SDK, installer or chart renderer.
NEEDED = (
    *("filelock", "jinja2", "numpy", "packaging", "pip-requirements-parser"),
    *("platformdirs", "pydantic", "python-dotenv", "pyyaml", "scipy", "tabulate"),
)
GLIBC_VERSIONS = ("2_17", "2_27", "2_28")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="that machine's version of Python, such as 3.12")
    parser.add_argument("--machine", default="x86_64", help="or aarch64")
    parser.add_argument("--out", type=Path, default=Path("dist/torchmatrix-gpu.pyz"))
    flags = parser.parse_args()
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as wheels:
        build = [find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", wheels]
        subprocess.run([*build, HERE.parents[1]], check=True)
        tags = [f"manylinux_{glibc}" for glibc in GLIBC_VERSIONS] + ["manylinux2014"]
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        download += [f"--python-version={flags.python}", f"--dest={wheels}"]
        download += [f"--platform={tag}_{flags.machine}" for tag in tags]
        subprocess.run([*download, *NEEDED], check=True)
        with zipfile.ZipFile(flags.out, "w") as archive:
            archive.write(HERE / "unpack.py", "__main__.py")
            archive.writestr("python-version", flags.python)
            for path in (*HERE.rglob("*.py"), HERE / "stand_in/nvidia-smi"):
                archive.write(path, f"checks/{path.relative_to(HERE)}")
            for path in Path(wheels).glob("*.whl"):
                archive.write(path, f"wheels/{path.name}")
    megabytes = flags.out.stat().st_size / 1e6
    print(f"Wrote {flags.out} ({megabytes:.0f} MB). There, run: python {flags.out.name}")


if __name__ == "__main__":
    main()
