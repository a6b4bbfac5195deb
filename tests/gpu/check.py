"""Runs the checks that need a GPU, and writes their results to one file."""

import argparse
import importlib.util
import json
import shutil
import sys
import tempfile
import time
import traceback
from datetime import datetime, timezone
from pathlib import Path

from box import Box, OutOfTimeError
from checks import GROUPS

STATES = {True: "passed", False: "failed", None: "not run"}


def parse_flags():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--python", help="an interpreter with PyTorch; default: this one, or else a new build")
    add("--image", help="a Docker image with PyTorch, in place of an interpreter")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses without a GPU")
    add("--out", type=Path, default=Path("gpu-checks.json"), help="default: gpu-checks.json")
    add("--keep", type=Path, metavar="DIR", help="copy the runs and logs here")
    add(
        "--only",
        action="append",
        type=lambda name: name.replace("_", "-"),
        choices=list(GROUPS),
        help="only this group; may be repeated",
    )
    add("--writable", action="append", default=[], metavar="PATH", help="as in bench")
    add("--seconds", type=float, default=1800, help="for all the checks; default: 1800")
    return parser.parse_args()


def build_keys(flags):
    if flags.image:
        return {"source": "existing", "image": flags.image}
    if flags.python:
        python = shutil.which(flags.python) or sys.exit(f"error: no program {flags.python}")
        return {"source": "existing", "python": str(Path(python).absolute())}
    if importlib.util.find_spec("torch"):
        return {"source": "existing", "python": sys.executable}
    return {"source": "pip", "cuda": 12}


def results_of(group_name, box):
    """What a group found, and then why it stopped, if it did."""
    try:
        for name, held, seen in GROUPS[group_name](box):
            yield {"name": name, "state": STATES[held], "seen": seen}
    except OutOfTimeError:
        yield {"name": group_name, "state": "failed", "seen": "the time ran out"}
    except Exception:
        yield {"name": group_name, "state": "failed", "seen": traceback.format_exc(limit=-2)}


def run_checks(flags, folder):
    box = Box(build_keys(flags), flags.device, folder, time.monotonic() + 3600, flags.writable)
    box.write_matrix("start", {"a": {}}, "matmul")
    if box.keys["source"] != "existing":  # a download does not count against the checks' time
        box.torchmatrix("build", "start")
    started = time.monotonic()
    box.deadline = started + flags.seconds
    if box.on_gpu:
        status, printed = box.torchmatrix("bench", "start", "--require-gpu", "--budget=1")
        if status:
            sys.exit(f"{printed}\nThe checks need a GPU; --device cpu rehearses them without one.")

    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    results = {"started": now, "device": flags.device, "seconds": 0, "checks": []}
    for group_name in GROUPS:
        if flags.only and group_name not in flags.only:
            continue
        for result in results_of(group_name, box):
            results["seconds"] = round(time.monotonic() - started)
            results["checks"].append(result)
            print(f"{results['seconds']:4} s  {result['state']:8} {result['name']}", flush=True)
            if result["state"] != "passed":
                print(f"{'':17}{result['seen']}", flush=True)
            flags.out.write_text(json.dumps(results, indent=1) + "\n")
    return results["checks"]


def main():
    flags = parse_flags()
    with tempfile.TemporaryDirectory() as folder:
        try:
            checks = run_checks(flags, Path(folder))
        finally:
            if flags.keep:
                shutil.copytree(folder, flags.keep, dirs_exist_ok=True)
    counts = [f"{sum(each['state'] == s for each in checks)} {s}" for s in STATES.values()]
    print(f"On {flags.device}: {', '.join(counts)}. The results are in {flags.out}.")
    return int(any(each["state"] == "failed" for each in checks))


if __name__ == "__main__":
    sys.exit(main())
