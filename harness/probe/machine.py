"""The machine as a worker sees it. Imports nothing of ours, so `doctor` can run it as a file."""

from __future__ import annotations

import os
import platform
import re
import time
from pathlib import Path
from typing import Any

# This is read at import, since Intel's OpenMP binds the main thread to one core once it starts.
AFFINITY = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
CORES = len(AFFINITY) if AFFINITY else os.cpu_count() or 1
_LOOK_SECONDS = 0.05  # The kernel counts a core's idle time in hundredths of a second.


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def _cgroups(controller: str = "") -> list[str]:
    """Return this process's own cgroup and those above it, each of which may set a limit.

    Version 1 of cgroups has a tree for each controller. Version 2 has one tree, without a name.
    """
    own = re.search(rf"^\d+:{controller}:(/.*)", _read("/proc/self/cgroup"), re.M)
    group = Path(own[1] if own else "/")
    return [f"{Path('/sys/fs/cgroup', controller)}{folder}" for folder in (group, *group.parents)]


def memory_kills() -> int:
    """Return how many processes of this cgroup the kernel has killed for lack of memory.

    The whole machine's count would include other containers and services that hit their own
    limits. It is used only at the root of the tree, which has no count of its own.
    """
    files = [
        *(f"{folder}/memory.events" for folder in _cgroups()),
        *(f"{folder}/memory.oom_control" for folder in _cgroups("memory")),
        "/proc/vmstat",
    ]
    for file in files:
        if count := re.search(r"^oom_kill (\d+)", _read(file), re.M):
            return int(count[1])
    return 0


def available() -> int | None:
    free = re.findall(r"^MemAvailable: +(\d+)", _read("/proc/meminfo"), re.M)
    limits = [_read(f"{folder}/memory.max") for folder in _cgroups()]
    limits.append(_read("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    amounts = [
        *(int(kilobytes) * 1024 for kilobytes in free),
        *(int(limit) for limit in limits if limit.isdigit()),
    ]
    return min(amounts, default=None)


def quota() -> float | None:
    """Return the CPU limit in cores, or None if there is none.

    A limit hides no core, so threads beyond it are throttled.
    """
    limits = [_read(f"{folder}/cpu.max").split() for folder in _cgroups()]
    limits.append([_read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")])
    quotas = [int(pair[0]) / int(pair[1]) for pair in limits if pair and pair[0].isdigit()]
    return min(quotas, default=None)


def counters() -> dict[str, Any]:
    """Return counters of what has held the CPU back. They only ever grow."""
    stats = [_read(f"{folder}/cpu.stat") for folder in _cgroups()]
    micro = re.findall(r"^throttled_usec (\d+)", "\n".join(stats), re.M)
    nano = re.findall(r"^throttled_time (\d+)", _read("/sys/fs/cgroup/cpu/cpu.stat"), re.M)
    ticks = _read("/proc/stat").split()[8:9] or ["0"]
    thermal = Path("/sys/devices/system/cpu").glob("cpu*/thermal_throttle/core_throttle_count")
    return {
        "throttled": max(
            [0, *(int(count) / 1e6 for count in micro), *(int(count) / 1e9 for count in nano)]
        ),
        "stolen": int(ticks[0]) / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1),
        "overheated": sum(int(_read(str(path)) or 0) for path in thermal),
    }


def others_running() -> int:
    """Return how many threads of other programs keep this worker's cores busy just now."""
    counts = []
    for _ in range(3):  # The least of three looks skips a thread that only passes by.
        time.sleep(0.002)
        running = re.search(r"(\d+)/", _read("/proc/loadavg"))
        counts.append(int(running[1]) - 1 if running else 0)
    if min(counts) <= 0 or os.cpu_count() == CORES:
        return max(min(counts), 0)
    # That count is for the whole machine, and a worker may be confined to some of its cores.
    before = _idle_ticks()
    time.sleep(_LOOK_SECONDS)
    ticks = _LOOK_SECONDS * os.sysconf("SC_CLK_TCK")
    busy = [core for core, idle in _idle_ticks().items() if idle - before[core] < ticks / 2]
    return min(*counts, len(busy))


def _idle_ticks() -> dict[int, int]:
    rows = re.findall(r"^cpu(\d+)(?: \d+){3} (\d+) (\d+)", _read("/proc/stat"), re.M)
    idle = {int(core): int(asleep) + int(on_disk) for core, asleep, on_disk in rows}
    return {core: ticks for core, ticks in idle.items() if core in (AFFINITY or ())}


def describe() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", _read("/proc/cpuinfo"), re.M)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "quota": quota(),
        "memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "available": available(),
        "kernel": f"{platform.system()} {platform.release()}",
        "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
    }
