"""A line each on outputs, speed and memory, in words that need no manual."""

import math
from collections.abc import Sequence

from torchmatrix.analysis.costs import is_notable_memory
from torchmatrix.analysis.coverage import has_reached_end
from torchmatrix.model.comparison import Cell, Comparison, Cost, Standing
from torchmatrix.model.protocol import Fingerprint
from torchmatrix.model.releases import numbers
from torchmatrix.model.run import BuildRecord, Run
from torchmatrix.report.figures import confidence, factor, interval, listing, plural, size
from torchmatrix.report.results import sameness

# A change this large in one case is named, so that an average does not hide it.
_LARGE = math.log(1.25)
_MOST_NAMED = 4


def outputs(cells: Sequence[Cell], baseline: str) -> str:
    faulty = [cell.build for cell in cells if cell.agreement and cell.agreement.disqualifies]
    others = [cell for cell in cells if cell.timing and cell.build not in (baseline, *faulty)]
    unchecked = {
        cell.case for cell in others if not (cell.agreement and cell.agreement.kind == "agree")
    }
    checked = [
        cell.agreement for cell in others if cell.agreement and cell.agreement.kind == "agree"
    ]
    parts = [f"there is a fault in {listing(faulty, 'and')}"] if faulty else []
    if checked:
        how_alike = sameness(checked)
        parts.append(
            f"elsewhere {how_alike}" if faulty or unchecked else f"{how_alike} in every build"
        )
        parts[-1] += extent([cell for cell in others if cell.agreement in checked])
    if unchecked:
        where = min(unchecked) if len(unchecked) == 1 else f"{len(unchecked)} cases"
        parts.insert(1 if faulty else 0, f"not fully compared on {where}")
    return "; ".join(parts)


def extent(cells: Sequence[Cell]) -> str:
    """Say over how many steps the cells' outputs were compared."""
    counts = [
        max(agreement.steps, agreement.figures.steps)
        for cell in cells
        if (agreement := cell.agreement) and agreement.figures
    ]
    if not counts:
        return ""
    if all((full := cell.covered("full run")) and full.ending == "end" for cell in cells):
        return f", to the program's end after {min(counts):,} steps"
    least = "at least " if len(set(counts)) > 1 else ""
    text = f", over {least}{min(counts):,} steps"
    if all(has_reached_end(cell) and cell.covered("shortened run") for cell in cells):
        text += " and a shortened run"
    return text


def speed(run: Run, standing: Standing, compared: Sequence[Comparison]) -> str:
    """Describe the speed of the builds, including any that has something else held against it."""
    overall = sorted(standing.overall, key=lambda comparison: -abs(math.log(comparison.speedup)))
    parts = [
        f"{comparison.build} has {_against(run, comparison)}"
        for comparison in overall[:_MOST_NAMED]
    ]
    if overall[_MOST_NAMED:]:
        parts.append(f"{plural(len(overall) - _MOST_NAMED, 'more build')} in the table")
    usual = {comparison.build: comparison.speedup for comparison in overall}
    apart = {
        comparison: gap
        for comparison in compared
        if (gap := abs(math.log(comparison.speedup / usual.get(comparison.build, 1)))) > _LARGE
        and abs(math.log(comparison.speedup)) > _LARGE
        and not (comparison.low and comparison.verdict == "unsure")
    }
    for comparison in sorted(apart, key=lambda comparison: -apart[comparison])[:_MOST_NAMED]:
        parts.append(f"on {comparison.case}, {comparison.build} has {_against(run, comparison)}")
    over = f"over {len(standing.cases)} cases" if len(standing.cases) > 1 else ""
    text = "; ".join(parts) or "see each case in the table"
    if standing.winner:
        where = over or f"on {standing.cases[0]}"
        return (
            f"{standing.winner} is fastest {where}, with {confidence(run.plan)} confidence. {text}"
        )
    return f"{over.capitalize()}, {text}" if over else text


def _against(run: Run, comparison: Comparison) -> str:
    aside = [interval(comparison) if comparison.low is not None else "so far"]
    aside += filter(None, [differences(run, comparison)])
    return f"{factor(comparison.speedup)}× the speed of {comparison.baseline} ({'; '.join(aside)})"


def differences(run: Run, compared: Comparison) -> str:
    """List the versions and threads in which two builds differ, which a verdict compares too."""
    return ", ".join(differences_by_axis(run, compared).values())


def differences_by_axis(run: Run, compared: Comparison) -> dict[str, str]:
    records = {record.name: record for record in run.builds}
    cases = [case for case in run.cases if compared.case in (case.name, case.device)]
    sets_threads = all("threads" in case.values for case in cases)
    ours, theirs = (
        _axes(record.fingerprint) | ({} if sets_threads else _threads(record))
        for record in (records[compared.build], records[compared.baseline])
    )
    return {
        axis: f"{axis} {value} against {theirs[axis]}"
        for axis, value in ours.items()
        if theirs.get(axis, value) != value
    }


def _threads(record: BuildRecord) -> dict[str, str]:
    count = record.options.get("threads", record.fingerprint and record.fingerprint.threads)
    return {"threads": str(count)} if count else {}


def _axes(fingerprint: Fingerprint | None) -> dict[str, str]:
    if fingerprint is None:
        return {}
    axes = {"torch": numbers(fingerprint.torch), "Python": numbers(fingerprint.python)[:2]}
    if fingerprint.gpu and fingerprint.cuda:
        axes["CUDA"] = numbers(fingerprint.cuda)
        axes |= {"cuDNN": numbers(fingerprint.cudnn)} if fingerprint.cudnn else {}
    return {axis: ".".join(map(str, version)) for axis, version in axes.items()}


def memory(cells: Sequence[Cell], costs: Sequence[Cost]) -> str:
    peaks: dict[str, int] = {}
    for cell in cells:
        if cell.timing:
            used = cell.timing.peak_gpu_memory or cell.timing.peak_memory
            peaks[cell.build] = max(peaks.get(cell.build, 0), used)
    least, most = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
    text = f"The peak is about {size(peaks[most])} in every build"
    if peaks[most] > 1.1 * peaks[least]:
        text = f"The peak is from {size(peaks[least])} in {least} to {size(peaks[most])} in {most}"
    notable = [cost for cost in costs if is_notable_memory(cost)]
    if worst := max(notable, key=lambda cost: abs(math.log(cost.ratio)), default=None):
        text += (
            f"; {worst.case} itself needs {size(round(worst.value))} in {worst.build} and "
            f"{size(round(worst.baseline_value))} in {worst.baseline}"
        )
    return text
