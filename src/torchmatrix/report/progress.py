"""The estimates so far, while a run is measured. They have no intervals, and decide nothing."""

import math

from torchmatrix.method.estimate import estimate
from torchmatrix.method.times import Times
from torchmatrix.report.figures import duration, factor
from torchmatrix.report.page import Table, plain_table

_MOST_ROWS = 20
_MOST_NAMED = 3


def table_so_far(times: Times) -> str:
    rows = []
    for case in times.run.cases:
        for place in (cell for cell in times.cells(case.name) if cell[1] == case.name):
            if times.seconds(place):
                speedup = _speedup(times, [place])
                rows.append((case.name, place[0], duration(times.mean_seconds(place)), speedup))
    table = Table(("Case", "Build", "So far", "Speedup"), rows[:_MOST_ROWS], ("So far", "Speedup"))
    return plain_table(table) if rows else ""


def line_so_far(times: Times) -> str:
    """Return a line with each build's speedup over all its cases, or else the first cell's time."""
    cells = [(build.name, case.name) for build in times.run.builds for case in times.run.cases]
    timed = list(filter(times.seconds, cells))
    parts = [
        f"{build} {speedup}"
        for build in dict.fromkeys(build for build, _ in timed)
        if (speedup := _speedup(times, [place for place in timed if place[0] == build]))
    ]
    if parts:
        return f"Speedup so far: {', '.join(parts[:_MOST_NAMED])}"
    return f"A step so far: {duration(times.mean_seconds(timed[0]))}" if timed else ""


def _speedup(times: Times, places: list[tuple[str, str]]) -> str:
    others = (place for place in places if place != times.baseline(place[1]))
    ratios = [
        by_round for place in others if (by_round := times.ratios(place, times.baseline(place[1])))
    ]
    return f"{factor(math.exp(estimate(*ratios).mean))}×" if ratios else ""
