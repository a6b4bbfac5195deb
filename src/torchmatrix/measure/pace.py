"""How long the next round's turns go on. It reads only the clock, never which build was faster."""

from torchmatrix.model.run import Round, Run

LEAST_TURNS = 6


def pace(run: Run, done: int, turns: int, left: float) -> tuple[int, float]:
    """The next round's turns and seconds, after `done` rounds since the workers were started.

    `turns` is what the last round had, and `left` the seconds that remain.
    """
    plan = run.plan
    per_turn = max(run.rounds[-1].timed_seconds / turns, 1e-6)
    # The lesser of two, since some rounds also start containers, check outputs or time imports.
    overhead = min(map(_overhead, run.rounds[-min(done, 2) :]))
    overhead /= 2 if done == 1 else 1

    def fitting(rounds: int) -> float:
        return (left / max(rounds - len(run.rounds), 1) - overhead) / per_turn

    wanted = fitting(plan.looks[0])
    if wanted < LEAST_TURNS and done > 1:
        # The first look is out of reach, and a few more thin rounds would be mostly start-up.
        wanted = min(overhead / 2 / per_turn, fitting(plan.least_rounds))
    chosen = min(plan.turns, max(LEAST_TURNS, 2 * int(wanted / 2)))
    return chosen, overhead + chosen * per_turn


def _overhead(finished: Round) -> float:
    """Without its long runs, which later rounds do not have."""
    return max(finished.seconds - finished.timed_seconds - finished.phases.get("long runs", 0), 0)
