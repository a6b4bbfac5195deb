from dataclasses import replace
from pathlib import Path

from support.cli import called, write
from support.runs import saved, simulated
from torchmatrix.commands.history.tracks import tracks
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.run import Upgrade


def night(day, slowdown=1.0, machine_speed=1.0, torch="2.8.0", cpu="a CPU"):
    run = simulated({"base": machine_speed, "new": machine_speed * slowdown}, seed=day)
    new = replace(run.builds[1], fingerprint=Fingerprint(torch, "3.12.1"))
    changes = {"builds": (run.builds[0], new), "host": replace(run.host, cpu=cpu)}
    return f"day-{day}", replace(run, started=f"2026-01-{day:02}", **changes)


def test_a_planted_change_is_marked_with_its_cause_and_a_slow_day_is_not(capsys):
    nights = [night(1), night(2, machine_speed=3), night(3, 1.3, torch="2.9.0")]
    for name, run in (*nights, night(4, 1.3, torch="2.9.0")):
        saved(run, f"results/{name}")
    write("results/broken/run.json", "{")
    printed = called(capsys, "history")
    assert printed.count("changed: 1.") == 1
    assert "In day-3, new is 1.3" in printed
    assert "new: torch 2.8.0 → 2.9.0" in printed
    assert "× slower" in Path("results/history/charts/history-1-light.svg").read_text()


def test_unlike_machines_have_tracks_of_their_own():
    found = tracks([night(1), night(2, 2.0, cpu="another CPU"), night(3)])
    assert [[point.change for point in track.points] for track in found] == [[None, None], [None]]


def test_a_drift_too_slow_to_see_overnight_is_marked():
    [track] = tracks(night(day, 1.02**day) for day in range(1, 7))
    assert any(point.change for point in track.points)


def test_an_upgrade_and_a_run_of_the_same_versions_share_a_track():
    first = simulated({"cpu-torch2.8.0": 1.0, "cpu-torch2.9.0": 1.0}, seed=1)
    second = simulated({"old": 1.0, "new": 1.3}, seed=2)
    asked = Upgrade("cpu", old_torch="2.8.0", new_torch="2.9.0")
    runs = (
        replace(first, started="2026-01-01"),
        replace(second, started="2026-01-02", upgrade=asked),
    )
    [track] = tracks(zip(("bench", "upgrade"), runs, strict=True))
    assert track.points[1].since == "bench"
