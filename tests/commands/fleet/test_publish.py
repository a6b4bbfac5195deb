import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.cli import called, write
from support.github import BOT, add_comment, github
from torchmatrix.commands.fleet.excerpt import excerpt
from torchmatrix.commands.fleet.github import PullRequest
from torchmatrix.model.errors import InputError, MachineError

MARKER = "<!-- torchmatrix report -->"


@pytest.fixture
def hub(monkeypatch):
    with github() as server:
        env = {
            "API_URL": server.url,
            "REPOSITORY": "o/r",
            "TOKEN": "write",
            "STEP_SUMMARY": "summary",
        }
        for name, value in env.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        yield server


def waits_of(hub):
    waits = []
    PullRequest(hub.url, "o/r", 7, "write", waits.append).comment(MARKER, "text")
    return waits


def test_the_comment_is_made_once_and_then_found_on_a_later_page(hub, capsys):
    add_comment(hub, {"login": "someone-else"}, f"{MARKER} a copy")
    for _ in range(230):
        add_comment(hub, None, "by a deleted account")
    for text in ("first", "second"):
        write("run/report.md", text)
        assert "c/231" in called(capsys, "publish", "run", "--pull-request", 7)
    [ours] = [comment for comment in hub.comments if comment["user"] == BOT]
    assert ours["body"].startswith(f"{MARKER}\nsecond")
    assert [method for method, _ in hub.requests if method != "GET"] == ["POST", "PATCH"]
    assert hub.comments[0]["body"].endswith("a copy")


def test_a_read_only_token_warns_and_still_writes_the_summary(hub, capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "read")
    write("run/report.md", "the answer")
    assert "::warning::" in called(capsys, "publish", "run", "--pull-request", 7)
    assert Path("summary").read_text().startswith("the answer")


def test_a_huge_report_is_cut_to_both_limits_and_keeps_its_start(hub, capsys):
    write("run/report.md", "**the answer**\n" + "| 1.00× | é |\n" * 200_000)
    called(capsys, "publish", "run", "--pull-request", 7)
    assert 1 << 19 < Path("summary").stat().st_size <= 1 << 20
    assert "**the answer**" in hub.comments[0]["body"]
    assert "Cut short" in hub.comments[0]["body"]


def test_rate_limits_are_waited_out_as_the_headers_say(hub):
    reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 300)}
    secondary = {"message": "You have exceeded a secondary rate limit."}
    hub.refusals += [(403, secondary, {}), (429, {}, {"retry-after": "7"}), (403, {}, reset)]
    assert waits_of(hub) == [60, 7, pytest.approx(290, abs=15)]
    assert len(hub.comments) == 1


def test_a_lost_answer_makes_no_second_comment(hub):
    hub.loses_answers = True
    assert waits_of(hub) == [1]
    assert len(hub.comments) == 1


def test_it_gives_up_with_the_cause(hub):
    hub.refusals += [(503, {}, {})] * 5
    with pytest.raises(MachineError, match="status 503"):
        waits_of(hub)
    with pytest.raises(InputError, match="expired"):
        PullRequest(hub.url, "o/r", 7, "stale").comment(MARKER, "")
    with pytest.raises(InputError, match="no pull request o/r#8"):
        PullRequest(hub.url, "o/r", 8, "write").comment(MARKER, "")


@pytest.mark.parametrize("limit", range(110, 260, 7))
def test_a_cut_closes_its_code_block_and_mentions_nobody(limit):
    text = excerpt("hello @team\n\n````text\n" + "```\n<b>\n" * 30 + "````\n", limit, None)
    assert len(text.encode()) <= limit
    assert "@team" not in text
    assert MarkdownIt().render(text).endswith("folder.</p>\n")
