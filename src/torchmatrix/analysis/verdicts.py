"""All that a run shows, as values."""

import statistics
from collections import defaultdict

from torchmatrix.analysis.cells import cells_of, series_of, wholes_of
from torchmatrix.analysis.checks import checks
from torchmatrix.analysis.comparer import Comparer
from torchmatrix.analysis.compiling import compiled
from torchmatrix.analysis.costs import costs
from torchmatrix.analysis.differences import differences, hazards
from torchmatrix.analysis.gaps import gaps
from torchmatrix.analysis.splits import splits
from torchmatrix.analysis.sweeps import Sweeps
from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Run


def analyse(run: Run) -> Analysis:
    comparer = Comparer(run)
    times, sweeps = comparer.times, Sweeps(comparer)
    twins = {build.name: build.twin for build in run.builds}
    all_comparisons = [
        (case, comparison) for case in run.cases for comparison in comparer.comparisons(case)
    ]
    imports = defaultdict(list)
    for finished in run.rounds:
        for build, seconds in finished.imports.items():
            imports[build].append(seconds)
    compared = tuple(
        comparison
        for case, comparison in all_comparisons
        if comparison.baseline == run.baselines[case.device]
    )
    records = {build.name: build for build in run.builds}
    baselines = {comparison.build: comparison.baseline for comparison in reversed(compared)}
    places = [(build, case.name) for case in run.cases for build in comparer.builds[case.device]]
    cells, other_costs = cells_of(times, places), costs(times, compared)
    too_busy = tuple(case.name for case in run.cases if times.is_too_busy(case.name))
    return Analysis(
        too_busy=too_busy,
        cells=cells,
        comparisons=compared,
        frontends=tuple(
            comparison
            for _, comparison in all_comparisons
            if comparison.baseline == twins[comparison.build]
        ),
        standings=tuple(comparer.standing(device) for device in run.baselines),
        imports={build: statistics.median(seconds) for build, seconds in imports.items()},
        differences={
            name: differences(record, records[baselines[name]])
            for name, record in records.items()
            if name in baselines
        },
        hazards={build.name: tuple(hazards(build, run.host, run.profiles)) for build in run.builds},
        gaps=tuple(gaps(run, compared)),
        splits=tuple(splits(run, cells, compared)),
        checks=tuple(checks(run, cells, compared, other_costs, too_busy)),
        costs=other_costs,
        sweeps=tuple(sweeps.judged),
        compiled=tuple(compiled(times, cells, sweeps, compared)),
        wholes=tuple(wholes_of(times)),
        series=tuple(series_of(times, place) for place in places if times.seconds(place)),
    )
