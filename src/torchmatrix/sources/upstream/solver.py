"""Answers one question about a conda channel, from JSON on stdin to JSON on stdout.

It is a process of its own so that rattler's threads do not outlive the question.
"""

import asyncio
import json
import os
import sys
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.networking import AddHeadersMiddleware, RetryMiddleware


def _virtual(subdir: str, cuda: str | None) -> list[rattler.GenericVirtualPackage]:
    """Describe the machine that will install the packages, which need not be this one."""
    system = {"__osx": "14"} if subdir.startswith("osx") else {"__linux": "5.4", "__glibc": "2.36"}
    versions = {"__unix": "0", **system, **({"__cuda": cuda} if cuda else {})}
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in versions.items()
    ]


async def answer(question: dict[str, Any]) -> object:
    headers = AddHeadersMiddleware(lambda host, _path: question["headers"].get(host))
    client = rattler.Client([RetryMiddleware(2), headers])
    gateway = rattler.Gateway(cache_dir=question["cache"], client=client)
    channels = [question["channel"]]
    subdirs = [rattler.Subdir(question["subdir"]), rattler.Subdir("noarch")]
    if question["verb"] == "list":
        results = await gateway.query(channels, subdirs, question["specs"], recursive=False)
        return [[str(record.version), str(record.build)] for part in results for record in part]
    try:
        await rattler.solve(
            channels,
            question["specs"],
            gateway=gateway,
            platforms=subdirs,
            virtual_packages=_virtual(question["subdir"], question["cuda"]),
        )
    except SolverError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    status = 0
    try:
        print(json.dumps(asyncio.run(answer(json.load(sys.stdin)))), flush=True)
    except Exception as error:
        print(str(error).splitlines()[0], file=sys.stderr, flush=True)
        status = 1
    os._exit(status)
