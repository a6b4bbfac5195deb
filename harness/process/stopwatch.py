"""A clock that stands still between turns, for a request that is under way when one ends."""

from __future__ import annotations

from time import perf_counter_ns

# This holds the time for which the clock has stood, and the moment at which it stopped, if it
# stands now.
_state: tuple[int, int | None] = 0, None


def now() -> int:
    stood, since = _state
    return (since or perf_counter_ns()) - stood


def stop() -> None:
    global _state
    _state = _state[0], _state[1] or perf_counter_ns()


def resume() -> None:
    global _state
    _state = perf_counter_ns() - now(), None
