"""What `explain` prints: what differs, where the time goes, what closes it, and the conclusion."""

from collections.abc import Iterator, Sequence

from torchmatrix.analysis.differences import can_matter
from torchmatrix.commands.explain.experiments import Experiment
from torchmatrix.commands.explain.factors import has_a_factor
from torchmatrix.commands.explain.imports import ImportGap, import_section, import_sentence
from torchmatrix.model.comparison import Analysis, Comparison
from torchmatrix.model.dependencies import module_of
from torchmatrix.model.explanation import BuildDifference, Gap, Split
from torchmatrix.model.run import Profile, Run
from torchmatrix.report import splits, tables, why
from torchmatrix.report.figures import MISSING, duration, factor, interval, listing
from torchmatrix.report.findings import findings
from torchmatrix.report.gpu import kernel_table
from torchmatrix.report.page import Block, Bullets, Heading, Table, section

TOGETHER = "all of these together"
_SHOWN_DIFFERENCES = 25


def explanation(
    run: Run,
    analysis: Analysis,
    comparison: Comparison | None,
    experiments: Sequence[Experiment],
    imports: ImportGap | None = None,
) -> list[Block]:
    """Return the page that `explain` prints.

    `comparison` is the gap that was followed up, if any.
    """
    first, second = (build.name for build in run.builds)
    differing = analysis.differences.get(second, ())
    rows = [
        (difference.what, difference.theirs, difference.ours)
        for difference in differing[:_SHOWN_DIFFERENCES]
    ]
    if len(differing) > len(rows):
        rows.append((f"{len(differing) - len(rows)} more packages", "", ""))
    gap = next((gap for gap in analysis.gaps if comparison and gap.case == comparison.case), None)
    in_import = _share_in_import(analysis, comparison, imports)
    conclusion = (
        _conclusion(comparison, analysis, experiments, in_import)
        if comparison
        else _no_gap(run, analysis)
    )
    return [
        *section("Speed", tables.speed(run, analysis), Bullets(findings(run, analysis))),
        Heading("What differs"),
        Table(("", first, second), rows) if rows else "Nothing that we can see.",
        why.hazards(analysis),
        *(block for split in analysis.splits for block in splits.blocks(split)),
        *(section(f"Where the time goes in {gap.case}", *_where(gap)) if gap else []),
        *import_section(imports),
        *section("What closes the gap", _experiments(experiments)),
        Heading("Conclusion"),
        f"{conclusion} {import_sentence(imports)}" if imports else conclusion,
    ]


def _share_in_import(
    analysis: Analysis, comparison: Comparison | None, imports: ImportGap | None
) -> float:
    """Return the share of a gap between whole processes that is spent in the import.

    Return 0 for any other gap. Only whole processes lack step numbers.
    """
    if not (comparison and imports):
        return 0
    timings = {
        cell.build: cell.timing
        for cell in analysis.cells
        if cell.timing and cell.case == comparison.case
    }
    slow, fast = timings[imports.slow], timings[imports.fast]
    if slow.steps_seen or slow.figure is not None or slow.seconds <= fast.seconds:
        return 0
    return imports.extra / (slow.seconds - fast.seconds)


def _where(gap: Gap) -> list[Block]:
    def state(profile: Profile) -> tuple[str, ...]:
        figures = f"{profile.faults:,.0f}", duration(profile.system_seconds or None)
        return profile.build, *figures, "; ".join(profile.kernels[:3])

    rows = [
        (
            part.operator,
            part.shapes,
            duration(part.slow_seconds),
            duration(part.fast_seconds),
            f"{part.share:.0%}",
        )
        for part in gap.shapes
        if part.share >= 0.01
    ]
    figures = gap.slow.build, gap.fast.build, "Share of the gap"
    counts = "Page faults/step", "System time/step"
    return [
        Table(("Operator", "Shapes", *figures), rows, figures),
        kernel_table(gap),
        Table(("Build", *counts, "Kernels"), [state(gap.slow), state(gap.fast)], counts).filled(),
    ]


def _experiments(experiments: Sequence[Experiment]) -> Table:
    rows = [
        (experiment.factor.name, "equal already", "", "")
        if experiment.factor.is_equal
        else (
            experiment.factor.name,
            experiment.factor.differing,
            _percent(experiment.share),
            _range(experiment) or MISSING,
        )
        for experiment in experiments
    ]
    headers = "Made equal", "Slow against fast", "Gap removed", "Interval"
    return Table(headers, rows, ("Gap removed",)).filled()


def _percent(share: float | None) -> str:
    return "failed to run" if share is None else f"{share:.0%}"


def _range(experiment: Experiment) -> str:
    return "" if experiment.low is None else f"{experiment.low:.0%} to {experiment.high:.0%}"


def _conclusion(
    comparison: Comparison, analysis: Analysis, experiments: Sequence[Experiment], in_import: float
) -> str:
    gap = next((gap for gap in analysis.gaps if gap.case == comparison.case), None)
    split = next((split for split in analysis.splits if split.case == comparison.case), None)
    differences = analysis.differences.get(comparison.build, ())
    if comparison.speedup > 1:  # The slow build's value is to come first.
        differences = tuple(
            BuildDifference(difference.what, difference.theirs, difference.ours)
            for difference in differences
        )
    assert comparison.low and comparison.high
    slow, fast, ratios = (
        comparison.baseline,
        comparison.build,
        (comparison.speedup, comparison.low, comparison.high),
    )
    if comparison.speedup < 1:
        slow, fast, ratios = (
            fast,
            slow,
            (1 / comparison.speedup, 1 / comparison.high, 1 / comparison.low),
        )
    times, low, high = map(factor, ratios)
    slower = f"{slow} is {times}× slower than {fast} on {comparison.case} ({low} to {high})"
    top = gap.leading_operator if gap else None
    tried = [experiment for experiment in experiments if not experiment.factor.is_equal]
    is_confirmed = any((cause.share or 0) > 0.5 for cause in tried if cause.is_cause)
    sentences = [f"{slower}."]
    if gap and top:  # Beside a confirmed setting, the operator's library would only mislead.
        libraries = "" if is_confirmed else why.runs_in(gap, top)
        sentences = [f"{slower}; {why.share_of(top)}{libraries}."]
    if in_import > 0.5:
        share = "all" if in_import > 0.95 else f"{in_import:.0%}"
        sentences = [f"{slower}; about {share} of the gap is in importing torch."]
    elif split and not top:
        sentences.append(splits.located(split))
    single = [experiment for experiment in tried if experiment.factor.name != TOGETHER]
    causes = [experiment for experiment in single if experiment.is_cause] or [
        experiment for experiment in tried if experiment.is_cause
    ]
    sentences += [
        _cause(cause, single) for cause in sorted(causes, key=lambda cause: -(cause.share or 0))
    ]
    if in_import <= 0.5 and not is_confirmed:
        sentences += _ruled_out(experiments)
        sentences.append(_what_is_left(differences, split))
    return " ".join(filter(None, sentences))


def _ruled_out(experiments: Sequence[Experiment]) -> Iterator[str]:
    single = [experiment for experiment in experiments if experiment.factor.name != TOGETHER]
    closed = [
        experiment
        for experiment in single
        if experiment.share is not None and not (experiment.is_cause or experiment.is_open)
    ]
    if names := [experiment.factor.name for experiment in closed]:
        yield f"Ruled out, since making it equal does not close the gap: {listing(names, 'and')}."
    if names := [experiment.factor.name for experiment in single if experiment.factor.is_equal]:
        yield f"Ruled out, since it is equal already: {listing(names, 'and')}."
    if names := [experiment.factor.name for experiment in single if experiment.is_open]:
        yield f"More --budget is needed to rule out {listing(names, 'and')}."


def _what_is_left(differences: Sequence[BuildDifference], split: Split | None) -> str:
    """Name what differs and no experiment can change. The sampled package is the likeliest."""
    package = split.function.package if split and split.function else None
    left = [difference for difference in differences if not has_a_factor(difference)]
    left = list(filter(can_matter, left))
    left = [difference for difference in left if module_of(difference.what) == package] or left
    if not left:
        return "Nothing else that we can see differs, so the cause is not confirmed."
    return f"What is left, since no setting makes it equal: {why.listed(left)}."


def _cause(experiment: Experiment, single: Sequence[Experiment]) -> str:
    what = f"{experiment.factor.name} ({experiment.factor.differing})"
    if experiment.factor.name == TOGETHER:
        what = " together with ".join(part.factor.name for part in single)
    lead = "The cause" if (experiment.share or 0) > 0.5 else "Part of the cause"
    removed = f"{experiment.share:.0%} of the gap ({_range(experiment)})"
    return f"{lead} is {what}: making that equal removes {removed}."


def _no_gap(run: Run, analysis: Analysis) -> str:
    names = " and ".join(build.name for build in run.builds)
    if not analysis.comparisons:
        return f"There is nothing to explain: no case could be timed in both {names}."
    unsure = [entry for entry in analysis.comparisons if entry.verdict == "unsure"]
    if not unsure:
        return f"There is nothing to explain: {names} are the same to within {run.plan.margin:.0%}."
    comparison = unsure[0]
    return (
        f"There is nothing to explain: no difference between {names} is established. On "
        f"{comparison.case} the speedup is {factor(comparison.speedup)}× ({interval(comparison)}); "
        "more --budget would narrow that."
    )
