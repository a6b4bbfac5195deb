"""Converts earlier formats to the current one as they are read, without changing their files.

No other code knows of the earlier formats.
"""

from typing import Any

from torchmatrix.method.parameters import MOST_BATCHES
from torchmatrix.model.run import FORMAT
from torchmatrix.model.secrets import shown_value

Json = dict[str, Any]
_NOTES = {
    1: "This run has format 1: it timed only the first steps of each process, so it can miss "
    "periodic work and late changes. Its outputs are a sample of the first step's.",
    2: "This run has format 2: it kept the time of each turn, and not of each step.",
}


def migrated(data: Json) -> Json:
    """Convert any of our JSON files to the current format.

    Raise LookupError or TypeError for a damaged one.
    """
    if data["format"] == FORMAT:
        return data
    if repo := data.get("arguments", {}).get("repo"):  # The URL's user was stored as a mask.
        data["arguments"]["repo"] = repo.replace("://***@", "://")
    if "plan" in data:
        data["plan"]["ranks_settings"] = bool(data["plan"].get("sweep_share"))
        data["notes"] = [*data.get("notes", ()), _NOTES[data["format"]]]
        for build in data["builds"]:  # Format 1 masked fewer of the variables.
            env = build.get("env", {})
            build["env"] = {name: shown_value(name, text) for name, text in env.items()}
        data["migrated_from"] = data["format"]
    for agreement in data.get("agreements", ()):
        agreement["is_unseen"] = "cannot be read" in agreement.get("reason", "")
    if "samples" in data:
        data["notes"] = [note for old in data["samples"] for note in _steady_gain(old)]
        data["samples"] = _samples(data["samples"], data.get("traces", ()))
    return data


def _samples(timed: list[Json], traces: list[Json]) -> list[Json]:
    """Convert an old round's samples and traces to samples of the current format.

    A trace was the start of a long process, stored apart. It shows the course and no more.
    """
    forks: dict[object, int] = {}

    def fork(*key: object) -> int:
        return forks.setdefault(key, len(forks))

    samples = []
    for old in timed:
        together = old["case"], old.get("group"), old.get("alone") and old["build"]
        new = {"turns": _timed_turns(old), "fork": fork(*together)}
        samples.append(old | new)
    cells = {(old["build"], old["case"]): old for old in timed}
    for trace in traces:
        if trace["turns"] and (cell := cells.get((trace["build"], trace["case"]))):
            new = {"turns": _traced_turns(trace), "failure": trace.get("failure"), "is_long": True}
            new |= {"fork": fork(trace["case"], *trace["ends"]), "latencies": {}, "gpu": None}
            samples.append(cell | new | {"other_gpu_processes": 0})
    return samples


def _timed_turns(old: Json) -> list[Json]:
    steps, count, peak = old["steps"], len(old["turns"]), old.get("peak_memory", 0)
    starts = old.get("starts") or [2 + index * steps for index in range(count)]
    growth = old.get("growth", 0) / max(count // 2, 1)  # bytes per turn
    return [
        _turn(first, steps, seconds, old)
        | {
            "faults": old.get("faults", 0) * steps,
            "memory": round(peak - growth * (count - 1 - index)),
            "figure": old["figures"][index] if old.get("figures") else None,
        }
        for index, (first, seconds) in enumerate(zip(starts, old["turns"], strict=True))
    ]


def _traced_turns(trace: Json) -> list[Json]:
    return [
        _turn(before + 1, last - before, seconds, trace) | {"is_warm_up": True}
        for before, last, seconds in zip(
            [1, *trace["ends"][:-1]], trace["ends"], trace["turns"], strict=True
        )
    ]


def _turn(first: int, steps: int, seconds: float, old: Json) -> Json:
    """Rebuild the step times of an old turn.

    Its steps took equally long, except for the slow ones, whose extra seconds were stored.
    """
    slow = {int(step) - first: extra for step, extra in old.get("slow_steps", {}).items()}
    slow = {index: extra for index, extra in slow.items() if 0 <= index < steps}
    count, usual = min(steps, MOST_BATCHES) if slow else 1, seconds - sum(slow.values()) / steps
    batches = []
    for number in range(count):
        start, end = steps * number // count, steps * (number + 1) // count
        batches.append(
            usual * (end - start) + sum(slow[index] for index in slow if start <= index < end)
        )
    if min(batches) <= 0:  # The extra seconds were measured against another turn's steps.
        batches = [seconds * steps]
    return {
        "first": first,
        "steps": steps,
        "nanoseconds": [round(1e9 * batch) for batch in batches],
    }


def _steady_gain(old: Json) -> list[str]:
    """Return a note of what the steady allocator gained, if that was measured.

    Format 2 tried that allocator on a cell with many page faults.
    """
    if old.get("steady_saving") is None:
        return []
    usual = sum(old["turns"]) / len(old["turns"])
    gain = 1 / max(1 - old["steady_saving"] / usual, 1e-3)
    return [
        f"With the steady allocator, {old['build']} had {gain:.2f}× the speed on {old['case']}."
    ]
