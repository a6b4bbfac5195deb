"""What the controls of first steps and of whole runs have in common."""

from dataclasses import dataclass

from torchmatrix.analysis.outputs.difference import BuildFacts
from torchmatrix.analysis.outputs.facts import facts_of
from torchmatrix.model.protocol import Alteration, Fingerprint, Seeds

# A control changes weights by this share, which is several times what rounding does.
NUDGES = {"float32": 2e-6, "tf32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2, "float64": 1e-14}
REPEAT = Alteration(is_disturbed=True)
# With fewer, one value in a few hundred would lie beyond the spread by mere luck.
OTHER_SEEDS = [
    Alteration(is_disturbed=True, has_common_draws=True, other_seeds=number)
    for number in range(1, 5)
]


@dataclass(frozen=True)
class Rules:
    """The rules hold the accepted differences and the fingerprints for a run's comparisons."""

    accepted: tuple[str, ...] = ()
    fingerprints: dict[str, Fingerprint | None] | None = None  # These are by build.

    def sides(self, build: str, baseline: str) -> BuildFacts:
        known = self.fingerprints or {}
        return BuildFacts((build, baseline), facts_of(known.get(build), known.get(baseline)))


def common_draws(own: Seeds, of_baseline: Seeds) -> Alteration:
    """Return the alteration that gives a build the same random numbers as the baseline.

    A program that seeds itself from the clock is given the seeds of the baseline's first run.
    """
    seeds = {
        key: values for key, values in of_baseline.items() if len(own.get(key, ())) == len(values)
    }
    return Alteration(is_disturbed=True, has_common_draws=True, seeds=seeds)


def have_other_seeds(ours: Seeds, theirs: Seeds) -> bool:
    return any(theirs.get(key, seeds) != seeds for key, seeds in ours.items())
