"""A markdown report, cut to fit a comment or a step summary."""

import re

_PICTURE = re.compile(r"^<picture>\n.*?</picture>\n+", re.M | re.S)


def excerpt(markdown: str, limit: int, whole_at: str | None) -> str:
    """Cut a report to at most `limit` bytes, in whole lines.

    Pictures are removed, because their files are not there to show.
    """
    where = f"[the run's artifacts]({whole_at})" if whole_at else "the run's folder"
    ending = f"\nThe whole report, with its charts, is in {where}.\n"
    room, fence = limit - len(ending.encode()) - len("\nCut short here.\n"), ""
    kept: list[str] = []
    for line in _PICTURE.sub("", markdown).splitlines():
        ticks = re.match(r"`{3,}", line)
        next_fence = "" if line == fence else fence or (ticks[0] if ticks else "")
        # A name such as @team must notify nobody, and padding is only in the way.
        shown = line if fence else re.sub(" {2,}", " ", line).replace("@", "@&#8203;")
        room -= len(shown.encode()) + 1
        if room < len(next_fence) + 1:
            return "\n".join([*kept, *filter(None, [fence]), "\nCut short here.", ending])
        kept.append(shown)
        fence = next_fence
    return "\n".join([*kept, ending])
