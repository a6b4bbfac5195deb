"""Vega-Lite charts as SVG, in a light and a dark theme."""

import importlib.util
import json
import re
import resource
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torchmatrix.report.page import Picture
from torchmatrix.system import console

Spec = dict[str, Any]
_LIMIT = 120  # seconds
_UNPRINTABLE = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Chart:
    name: str
    description: str  # This is always our own text, never a user's.
    spec: Spec

    @property
    def picture(self) -> Picture:
        return Picture(f"charts/{self.name}", self.description)


def _theme(ink: str, grid: str, colours: list[str]) -> Spec:
    labels = {"labelColor": ink, "titleColor": ink, "labelFontSize": 12, "titleFontSize": 12}
    return {
        "background": "transparent",
        "font": "Helvetica, Arial, sans-serif",
        "view": {"stroke": None},
        "axis": {**labels, "gridColor": grid, "domainColor": grid, "tickColor": grid},
        "header": {**labels, "labelFontWeight": "bold", "labelLimit": 520},
        "legend": {**labels, "orient": "bottom", "labelLimit": 260},
        "title": {"color": ink, "subtitleColor": ink, "anchor": "start", "limit": 640},
        "range": {"category": colours},
        "mark": {"color": colours[0]},
        "text": {"color": ink, "fontSize": 12},
        "rule": {"color": ink},
        "rect": {"color": grid, "opacity": 0.6},
    }


# These are Okabe and Ito's colours, which stay apart for colour-blind readers.
_SHARED = ["#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8c8c8c"]
THEMES = {
    "light": _theme("#1f2328", "#d1d9e0", ["#0072b2", *_SHARED]),
    "dark": _theme("#f0f6fc", "#3d444d", ["#56b4e9", *_SHARED]),
}


def label(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def can_draw() -> bool:
    """Return whether the chart renderer is installed.

    A machine that only measures may lack it, and its reports then have no charts.
    """
    return importlib.util.find_spec("vl_convert") is not None


def svg_files(charts: Iterable[Chart]) -> dict[str, str]:
    """Return the charts as SVG by file name, or an empty dict if they cannot be drawn."""
    specs = {
        f"{chart.picture.name}-{name}.svg": {**chart.spec, "config": theme}
        for chart in charts
        for name, theme in THEMES.items()
    }
    return (_rendered(specs) or {}) if specs else {}


def script() -> str:
    """Return Vega, Vega-Lite and vegaEmbed as a script for a page, or "" if bundling them fails."""
    return _rendered(None) or ""


def _rendered(specs: dict[str, Spec] | None) -> Any:
    if not can_draw():
        return None
    command = [sys.executable, "-m", "torchmatrix.report.renderer"]
    try:
        process = subprocess.run(
            command,
            input=json.dumps(specs).encode(),
            capture_output=True,
            timeout=_LIMIT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        cause = ", which needs more address space than `ulimit -v` allows" if is_limited else ""
        console.say(f"warning: some charts are left out, since their renderer failed{cause}.")
        return None
    return json.loads(process.stdout)
