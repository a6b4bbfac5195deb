"""A gap in the time of `import torch`, split by module."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

from torchmatrix.measure.worker import IMPORT_LIMIT, Worker, WorkerSpec
from torchmatrix.model.protocol import Failure, TimeImport
from torchmatrix.report.figures import duration
from torchmatrix.report.page import Block, Table, section
from torchmatrix.system import locks

_PAIRS = 5
_NOTABLE = 1.1  # One import must take this many times as long as the other.
_SHOWN_MODULES, _NAMED_MODULES = 10, 3


@dataclass(frozen=True)
class ImportGap:
    slow: str
    fast: str
    seconds: Mapping[str, Mapping[str, float]]  # by build and module

    def total(self, build: str) -> float:
        return sum(self.seconds[build].values())

    @property
    def extra(self) -> float:
        return self.total(self.slow) - self.total(self.fast)

    @property
    def shares(self) -> dict[str, float]:
        """Return each module's share of the extra time, the largest first.

        The shares add up to 1, since faster modules are left out.
        """
        slow, fast = self.seconds[self.slow], self.seconds[self.fast]
        extras = {name: max(slow[name] - fast.get(name, 0), 0) for name in slow}
        total = sum(extras.values())
        shares = {name: extra / total for name, extra in extras.items() if extra}
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


def import_gap(specs: Sequence[WorkerSpec]) -> ImportGap | None:
    """Time the imports of two builds, and return the gap between them.

    Return None unless one of them is notably slower, and is slower in every pair of imports.
    """
    imports_by_build: dict[str, list[dict[str, float]]] = {spec.name: [] for spec in specs}
    with locks.timing(), ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(spec))) for spec in specs]
        try:
            for worker in workers:
                worker.restart()()
            for _ in range(_PAIRS):
                for worker in workers:
                    imports_by_build[worker.name].append(
                        worker.ask(TimeImport(), IMPORT_LIMIT).seconds
                    )
                workers.reverse()
        except Failure:  # The run has already reported a build that cannot import torch.
            return None
    totals = {
        build: [sum(by_module.values()) for by_module in imports]
        for build, imports in imports_by_build.items()
    }
    fast, slow = sorted(totals, key=lambda build: median(totals[build]))
    is_steady = all(
        slow_total > fast_total
        for slow_total, fast_total in zip(totals[slow], totals[fast], strict=True)
    )
    seconds = {
        build: {
            name: median(by_module.get(name, 0) for by_module in imports) for name in imports[0]
        }
        for build, imports in imports_by_build.items()
    }
    gap = ImportGap(slow, fast, seconds)
    return gap if is_steady and gap.total(slow) > _NOTABLE * gap.total(fast) else None


def import_section(gap: ImportGap | None) -> list[Block]:
    if gap is None:
        return []
    builds = gap.slow, gap.fast
    rows = [
        (name, *(duration(gap.seconds[build].get(name)) for build in builds), f"{share:.0%}")
        for name, share in list(gap.shares.items())[:_SHOWN_MODULES]
        if share >= 0.01
    ]
    figures = *builds, "Share of the extra time"
    return section("Where importing torch takes longer", Table(("Module", *figures), rows, figures))


def import_sentence(gap: ImportGap) -> str:
    parts = [f"{share:.0%} is {name}" for name, share in list(gap.shares.items())[:_NAMED_MODULES]]
    return (
        f"Importing torch takes {duration(gap.total(gap.slow))} in {gap.slow} and "
        f"{duration(gap.total(gap.fast))} in {gap.fast}; of the extra time, {', '.join(parts)}."
    )
