"""Findings of a case that has several ranks."""

from collections.abc import Iterator

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.finding import Finding, Kind, finding
from torchmatrix.model.run import Run

# A rank lags if the others wait for it for more than this share of a step. Ranks that merely share
# cores wait for each other less than that.
_LAGS = 0.25


def communication(run: Run, _analysis: Analysis) -> Iterator[Finding]:
    """Yield findings about the time that ranks spend communicating, and about a rank that lags.

    The rank that spends least time in collectives is the one that the others wait for.
    """
    for case in (case.name for case in run.cases):
        profiles = [
            profile
            for profile in run.profiles
            if profile.case == case and len(profile.communication) > 1
        ]
        if profiles := [profile for profile in profiles if max(profile.communication)]:
            shares = {
                profile.build: min(min(profile.communication) / profile.seconds, 1)
                for profile in profiles
            }
            ranks = len(profiles[0].communication)
            yield finding(Kind.COMMUNICATION, case=case, ranks=ranks, shares=shares)
        for profile in profiles:
            least, second = sorted(profile.communication)[:2]
            if (share := min((second - least) / profile.seconds, 1)) > _LAGS:
                rank = profile.communication.index(least)
                yield finding(Kind.RANK_LAGS, profile.build, case, rank=rank, share=share)
