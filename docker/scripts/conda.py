"""Solves conda specs and installs them into $PREFIX.

usage: conda.py [--cuda VERSION] SPEC...
"""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import rattler


async def install(specs: "list[str]") -> None:
    downloads = Path(os.environ["DOWNLOADS"], "conda")
    client = rattler.Client.default_client()
    records = await rattler.solve(
        [os.environ.get("CONDA_MIRROR") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata", client=client),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    for record in sorted(records, key=lambda record: record.file_name):
        print(" +", record.file_name)
    print(f"Installing {len(records)} conda packages")
    await rattler.install(
        records,
        os.environ["PREFIX"],
        cache_dir=downloads / "packages",
        client=client,
        show_progress=False,
    )
    if any(record.name.normalized == "pytorch" for record in records):
        leave_bytecode()


def leave_bytecode() -> None:
    """The packages bring none, and every new container would compile what it imports again.

    torch.optim imports torch._dynamo. A torch that does not import is reported by the check.
    """
    python = Path(os.environ["PREFIX"], "bin", "python")
    subprocess.run([python, "-c", "import torch, torch._dynamo"], capture_output=True)


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if arguments[0] == "--cuda":
        # No GPU is visible while an image builds, and without one CUDA packages do not solve.
        os.environ["CONDA_OVERRIDE_CUDA"] = arguments[1]
        arguments = arguments[2:]
    status = 0
    try:
        asyncio.run(install(arguments))
    except Exception as error:
        print(f"error: {error}")
        status = 1
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down
