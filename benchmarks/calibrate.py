"""What this machine resolves, beside hyperfine, pyperf, torch.utils.benchmark and asv.

Each finished trial is added to a journal, so running the command again goes on where it stopped.
"""

import argparse
import itertools
import json
import math
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import costs
import overlap
import prediction
import trials
from peers import PEERS
from summary import summary

from torchmatrix.engines.docker.client import connect

Trial = tuple[dict[str, Any], Callable[[Path], dict[str, Any]]]
OWN_REPEATS = 3  # of 4 steps: 12 runs on identical builds and 12 with 10% of extra work
PEER_TRIES = 5  # Each tool gets this many, which go round the steps.
PARTS = ("ours", "neighbour", "prediction", "overlap", "peers", "costs", "cold build")


def planned(torch: str, plain_runs: int) -> dict[str, list[Trial]]:
    python = cache(partial(_python, torch))
    predict = partial(prediction.predict, most_runs=plain_runs)

    def ours(repeat: int, step: str, gap: str, *, noisy: bool) -> Trial:
        return (
            {"tool": "torchmatrix", "step": step, "noisy": noisy, "gap": gap, "repeat": repeat},
            partial(trials.ours, torch=torch, step=step, noisy=noisy, gap=gap),
        )

    def peer(folder: Path, **chosen: Any) -> dict[str, Any]:
        return trials.peer(folder, python(), **chosen)

    own_tries = list(itertools.product(range(OWN_REPEATS), trials.STEPS))
    tries = own_tries[:PEER_TRIES]
    peers: list[Trial] = [
        ({"tool": name, "step": step, "repeat": repeat}, partial(peer, name=name, step=step))
        for name, (repeat, step) in itertools.product(PEERS, tries)
    ]
    beside_peers = [ours(*trial, gap, noisy=False) for trial in tries for gap in trials.GAPS]
    small_gaps = [(*trial, gap) for trial in own_tries for gap in ("identical", "10%")]
    measures = {"share": costs.timed_share, "overhead": costs.overhead, "start-up": costs.start_up}
    measures |= {"large output": costs.large_output, "watching": costs.watching}
    if connect():
        measures |= {"container": costs.container}
    for engine in ("local", "docker") if connect() else ("local",):
        measures[f"protected step, {engine}"] = partial(costs.protected_step, engine=engine)
        measures[f"variant, {engine}"] = partial(costs.variant, engine=engine)
        measures[f"protected loader, {engine}"] = partial(costs.protected_loader, engine=engine)
    python()  # so that no trial's time holds the install
    return {
        "ours": [ours(*trial, noisy=False) for trial in small_gaps],
        "neighbour": [ours(*trial, noisy=True) for trial in small_gaps],
        "prediction": [
            ({"tool": "prediction", "pair": pair}, partial(predict, pair=pair))
            for pair in prediction.PAIRS
        ],
        "overlap": [
            ({"tool": "overlap", "program": name}, partial(overlap.predict, program=name))
            for name in overlap.PROGRAMS
        ],
        "peers": [*peers, *beside_peers],
        "costs": [({"tool": name}, measure) for name, measure in measures.items()],
        "cold build": [({"tool": "cold build"}, costs.cold_build)] if connect() else [],
    }


def _python(torch: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return trials.install(Path(folder), torch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--journal", type=Path, default=Path("results/calibration.jsonl"), metavar="FILE")
    add("--only", choices=PARTS, action="append", help="may be repeated")
    add("--minutes", type=float, default=math.inf, help="start no trial after this long")
    add("--torch", default="2.3.1", help="the conda build to run in; default %(default)s")
    add("--plain-runs", type=int, default=40, help="the most for a side of a prediction's truth")
    add("--step", choices=trials.STEPS, action="append", help="only trials on it; may be repeated")
    args = parser.parse_args()

    args.journal.parent.mkdir(parents=True, exist_ok=True)
    args.journal.touch()
    entries = [json.loads(line) for line in args.journal.read_text().splitlines()]
    if other := {entry["torch"] for entry in entries} - {args.torch}:
        parser.error(f"{args.journal} is about torch {other.pop()}; name another --journal")
    if "peers" in (args.only or PARTS) and not shutil.which("hyperfine"):
        parser.error("the peers include hyperfine; install it, or choose other parts with --only")
    parts = planned(args.torch, args.plain_runs)
    by_key = {repr(trial[0]): trial for part in PARTS for trial in parts[part]}
    everything = list(by_key.values())  # A trial that two parts share is run once.
    # Mixed, so that the machine's good and bad hours fall on every tool alike.
    random.Random(0).shuffle(everything)
    everything.sort(key=lambda trial: trial[0]["tool"] == "cold build")  # it leaves the disk busy
    wanted = [key for part in args.only or PARTS for key, _ in parts[part]]
    chosen = [trial for trial in everything if trial[0] in wanted]
    steps = (None, *(args.step or trials.STEPS))
    chosen = [trial for trial in chosen if trial[0].get("step") in steps]
    waiting = [t for t in chosen if not any(t[0].items() <= entry.items() for entry in entries)]
    deadline = time.monotonic() + 60 * args.minutes
    for number, (key, run) in enumerate(waiting, len(chosen) - len(waiting) + 1):
        if time.monotonic() > deadline:
            break
        print(f"{number} of {len(chosen)}: {key}", flush=True)
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            found = run(Path(folder))
        entries.append({**key, "torch": args.torch, **found, "took": time.monotonic() - started})
        with args.journal.open("a") as journal:
            journal.write(json.dumps(entries[-1]) + "\n")
    print(f"\n{summary(entries)}\n\n{prediction.table(entries)}\n\n{overlap.table(entries)}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command goes on from here.") from None
