"""How much of the noise comes with each process, and how much with each turn.

More turns cure only the second. See Kalibera and Jones, "Rigorous Benchmarking in Reasonable Time".
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, variance

from torchmatrix.model.run import Run, Sample
from torchmatrix.model.sweeps import peers_of

_LEAST_LUCK = 0.01**2  # a few rounds cannot show that there is none


@dataclass(frozen=True)
class Noise:
    """Of one comparison, as variances of a round's log-ratio."""

    process: float
    turns: float  # in a round like the last one
    so_far: float  # the sum over the finished rounds, of both kinds
    gap: float  # the size of the mean log-ratio
    gap_error: float  # its standard error


def noises(run: Run) -> Iterator[Noise]:
    """For the comparisons of the last round."""
    baselines = {case.name: run.baselines[case.device] for case in run.cases}
    references = {case: peers[0] for case, peers in peers_of(run).items()}
    pairs: dict[tuple[str, str, str], dict[int, tuple[Sample, Sample]]] = defaultdict(dict)
    for finished in run.rounds:
        bases = {(s.case, s.group): s for s in finished.samples if s.build == baselines[s.case]}
        for sample in finished.samples:
            for case in (sample.case, references[sample.case]):
                base = bases.get((case, sample.group), sample)
                if base is not sample:
                    pairs[sample.build, sample.case, case][finished.number] = sample, base
    for rounds in pairs.values():
        if run.rounds[-1].number in rounds:
            yield _noise(list(rounds.values()))


def _noise(rounds: list[tuple[Sample, Sample]]) -> Noise:
    ratios = [_log_ratios(*pair) for pair in rounds]
    steps = [len(turns) * ours.steps for turns, (ours, _) in zip(ratios, rounds, strict=True)]
    per_step = [
        variance(turns) * ours.steps
        for turns, (ours, _) in zip(ratios, rounds, strict=True)
        if len(turns) > 1
    ]
    from_turns = [fmean(per_step or [0]) / count for count in steps]
    means = list(map(fmean, ratios))
    between = variance(means) if len(means) > 2 else 0
    process = max(between - fmean(from_turns), _LEAST_LUCK)
    so_far = process * len(rounds) + sum(from_turns)
    return Noise(
        process=process,
        turns=from_turns[-1],
        so_far=so_far,
        gap=abs(fmean(means)),
        gap_error=math.sqrt(so_far) / len(rounds),
    )


def _log_ratios(ours: Sample, theirs: Sample) -> list[float]:
    pairs = zip(ours.figures or ours.turns, theirs.figures or theirs.turns, strict=False)
    return [math.log(other / own) for own, other in pairs]
