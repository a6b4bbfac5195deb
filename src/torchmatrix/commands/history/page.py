"""What `history` prints and draws."""

from collections.abc import Sequence
from itertools import groupby

from torchmatrix.commands.history.tracks import Track, TrackPoint
from torchmatrix.report.charts import series_channel, speedup_axis
from torchmatrix.report.drawing import Chart, label
from torchmatrix.report.figures import factor, interval, plural
from torchmatrix.report.page import Block, Bullets, Heading, Table

_MOST_CHARTS, _SHOWN_RUNS, _SHOWN_CAUSES = 50, 10, 5


def history_page(tracks: Sequence[Track]) -> tuple[list[Block], list[Chart]]:
    page: list[Block] = []
    charts: list[Chart] = []
    for (machine, case), group in groupby(tracks, lambda track: (track.machine, track.case)):
        case_tracks = list(group)
        page.append(Heading(f"{case} on {machine}"))
        if len(charts) < _MOST_CHARTS:
            charts.append(_chart(case_tracks, len(charts) + 1))
            page.append(charts[-1].picture)
        page.append(_table(case_tracks))
    changes = [
        _sentence(track, point) for track in tracks for point in track.points if point.change
    ]
    runs = plural(len({point.run for track in tracks for point in track.points}), "run")
    page += [Heading("Changes"), Bullets(changes) if changes else f"None in {runs}."]
    return page, charts


def _table(tracks: Sequence[Track]) -> Table:
    """Return a table of the latest runs, and of every run in which something changed."""
    rows = [
        (
            *(track.build, track.baseline, point.run, f"{factor(point.comparison.speedup)}×"),
            interval(point.comparison),
            f"changed: {_moved(point)}" if point.change else "",
        )
        for track in tracks
        for index, point in enumerate(track.points)
        if point.change or index >= len(track.points) - _SHOWN_RUNS
    ]
    headers = "Build", "Against", "Run", "Speedup", "Interval", "Change"
    return Table(headers, rows, ("Speedup",)).filled()


def _moved(point: TrackPoint) -> str:
    assert point.change
    ratio = factor(max(point.change, 1 / point.change))
    return f"{ratio}× {'faster' if point.change > 1 else 'slower'}"


def _sentence(track: Track, point: TrackPoint) -> str:
    more = len(point.causes) - _SHOWN_CAUSES
    causes = "; ".join(point.causes[:_SHOWN_CAUSES])
    if more > 0:
        causes += f"; and {more} more"
    return (
        f"In {point.run}, {track.build} is {_moved(point)} on {track.case} than in {point.since}, "
        f"relative to {track.baseline}. "
        + (f"What changed: {causes}." if causes else "Nothing that we record changed.")
    )


def _chart(tracks: Sequence[Track], number: int) -> Chart:
    rows = [
        {
            **{key: getattr(point.comparison, key) for key in ("speedup", "low", "high")},
            "run": label(point.run),
            "started": point.started,
            "pair": label(f"{track.build} against {track.baseline}"),
            "change": _moved(point) if point.change else "",
        }
        for track in tracks
        for point in track.points
    ]
    comparisons = [point.comparison for track in tracks for point in track.points]
    y = {**speedup_axis(comparisons, 0.05), "title": "Speedup"}
    pair = series_channel("pair", rows)
    axis = {"labelAngle": -35, "labelOverlap": True, "labelLimit": 120}
    x = {"field": "run", "title": None, "sort": {"field": "started", "op": "min"}, "axis": axis}
    position = {"x": x, "y": {"field": "speedup", **y}}
    changed = [{"filter": "datum.change"}]
    layers = [
        {
            "mark": "rule",
            "encoding": {
                "x": x,
                "y": {"field": "low", **y},
                "y2": {"field": "high"},
                "color": pair,
            },
        },
        {"mark": "line", "encoding": {**position, "color": pair}},
        {
            "mark": {"type": "point", "filled": True, "size": 70},
            "encoding": {**position, "color": pair, "shape": pair},
        },
        {
            "transform": changed,
            "mark": {"type": "rule", "strokeDash": [3, 3]},
            "encoding": {"x": x},
        },
        {
            "transform": changed,
            "mark": {"type": "text", "align": "left", "dx": 8, "dy": -10, "fontWeight": "bold"},
            "encoding": {**position, "text": {"field": "change"}},
        },
    ]
    spec = {"data": {"values": rows}, "width": 560, "height": 180, "layer": layers}
    return Chart(f"history-{number}", "Speedups over the runs, with changes marked", spec)
