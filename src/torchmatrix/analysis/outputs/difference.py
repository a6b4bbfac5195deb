"""One way in which two runs differ, before any control has been run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchmatrix.analysis.outputs.quoting import Mask
from torchmatrix.analysis.outputs.wording import Names
from torchmatrix.model.results import Distance

ONLY_NEW = "the baseline has nothing to compare it with"

# A key is the same for one result in every comparison with the baseline, so that a difference
# between the builds can be set beside the one between the baseline and a control.
Key = tuple[object, ...]


@dataclass(frozen=True)
class Difference:
    source: str
    distance: Distance
    # This returns the rest of the result's name and a sentence. It is slow, and seldom called.
    describe: Callable[[Mask], tuple[str, str]]
    is_tensor: bool = False
    is_wording: bool = False  # This is set if lines of the source have been lost.
    bookkeeping: str = ""
    problem: str = ""
    tolerance: float | None = None  # With None, the whole program's tolerance applies.


Differences = Iterator[tuple[Key, Difference]]


@dataclass(frozen=True)
class BuildFacts:
    """This holds what is known about the two builds before they run."""

    names: Names
    # Each fact has a word that a line must contain to state it, and then the value in each build,
    # such as a version.
    facts: frozenset[tuple[str, str, str]] = frozenset()

    def is_fact(self, context: str, ours: str, theirs: str) -> bool:
        return any((ours, theirs) == pair[1:] and pair[0] in context.lower() for pair in self.facts)


def fixed_description(text: str, part: str = "") -> Callable[[Mask], tuple[str, str]]:
    return lambda mask: (mask(part), mask(text))  # The name of a file or a key may hold a secret.


def quoted(text: str) -> str:
    return f'"{text}"'
