import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright
from scale import made_up, rounds

from support.needs import missing
from support.runs import saved, simulated, with_first_round
from torchmatrix.model.run import Coverage, Outcome, Upgrade
from torchmatrix.report.write import write_report

SCRIPT = "</script><script>alert(1)</script>"
TIMES = {"a|b": 1, SCRIPT: 0.5, "=1+1": 2, "__proto__": 1}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        missing("no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens a run's report. Any error, dialog or request for another file fails the test."""
    page, problems = browser.new_context(offline=True).new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda found: problems.append(found))
    page.on("console", lambda found: found.type == "error" and problems.append(found.text))
    page.on("request", lambda found: found.url.endswith(".html") or problems.append(found.url))

    def open_report(run, width=1280):
        write_report(saved(run, "run"))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path("run/report.html").resolve().as_uri())
        expect(page.locator(".chart svg").first).to_be_visible(timeout=60_000)
        return page

    yield open_report
    assert problems == []


def cells(page, row=0):
    return page.locator("#map tbody tr").nth(row).locator("button").all_text_contents()


def test_names_stay_text_and_a_cell_opens_its_details(opened):
    run = simulated(TIMES, noise=0.001, cases=["<img src=x onerror=alert(1)>", "x|y\x01"])
    outcome = Outcome("=1+1", "x|y\x01", "error", "it broke", SCRIPT)
    page = opened(with_first_round(run, outcomes=(outcome,)))
    assert page.locator("#answer").text_content().strip().startswith(f"Use {SCRIPT}. Avoid")
    assert page.locator("#map thead th").all_text_contents() == ["Case", *TIMES]
    assert cells(page)[1:] == ["2.00×\n▲ faster", "0.50×\n▼ slower", "1.00×\n= same"]
    assert "=1+1" in page.locator(".chart svg text").all_text_contents()
    assert "=1+1" in ElementTree.parse("run/charts/speedups-dark.svg").getroot().itertext()

    page.locator("#map button").nth(1).click()
    expect(page.locator("#about")).to_contain_text("First call")
    expect(page.locator("#rounds .role-mark path")).to_have_count(2 * len(run.rounds))
    page.keyboard.press("Escape")
    page.select_option("#verdict", "problem")
    expect(page.locator("#map tbody tr")).to_have_count(1)
    page.get_by_role("button", name="error").click()
    expect(page.locator("#about pre")).to_have_text(SCRIPT)


def test_another_baseline_gives_the_ratios_and_verdicts_against_it(opened):
    page = opened(simulated(TIMES, noise=0.001))
    page.select_option("#baseline", "=1+1")
    expected = ["2.00×\n▲ faster", "4.00×\n▲ faster", "2.00 s\nbaseline", "2.00×\n▲ faster"]
    assert cells(page) == expected
    page.select_option("#baseline", "__proto__")
    assert cells(page)[0] == "1.00×\n= same"


def test_the_first_view_of_an_upgrade_has_its_answer_its_origin_and_both_plots(opened):
    run = simulated({"old": 1, "new": 1}, noise=0.001)
    points = tuple((step, 1 / step) for step in range(1, 50))
    curves = {"old": points, "new": (*points[:30], (31, None))}
    coverage = tuple(
        Coverage(
            build, "case", "full run", 49, "end", is_loss=True, curve=curve, step_seconds=points
        )
        for build, curve in curves.items()
    )
    failure = Outcome("new", "case", "error", "it broke")
    run = with_first_round(run, coverage=coverage, outcomes=(failure,))
    page = opened(replace(run, upgrade=Upgrade("cpu-pip", "2.7.1", "2.8.0")), width=1366)
    for text in (
        "Not safe",
        "torchmatrix upgrade cpu-pip --to=2.8.0",
        "a CPU, 2 cores; 2026-01-01",
    ):
        expect(page.get_by_text(text).first).to_be_in_viewport(ratio=1)
    for plot in (page.get_by_label(f"{what} by step, for each") for what in ("Loss", "Time")):
        expect(plot).to_be_in_viewport(ratio=1)
        expect(plot.locator(".mark-line path")).to_have_count(2)
    expect(page.locator("#filters")).to_be_hidden()
    assert "RUN_DIR" not in page.content()


@pytest.mark.slow
def test_a_large_run_fits_a_phone_and_can_be_filtered(opened):
    run = made_up(20, 200)
    page = opened(replace(run, rounds=tuple(rounds(run, 5, 2))), width=390)
    assert page.locator("#map button").count() == 4000
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.fill("#cases", "NET39")
    page.fill("#builds", "-19")
    assert page.locator("#map button").count() == 5
    assert "throughput-1-dark.svg" in Path("run/report.md").read_text()
