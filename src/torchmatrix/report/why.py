"""The part of an explanation that every report has: differences, hazards and operators."""

from collections.abc import Sequence

from torchmatrix.analysis.differences import can_matter
from torchmatrix.model.comparison import Analysis, decided
from torchmatrix.model.explanation import OUTSIDE, BuildDifference, Gap, Part
from torchmatrix.model.run import Run
from torchmatrix.report import splits
from torchmatrix.report.commands import explain_command
from torchmatrix.report.figures import factor
from torchmatrix.report.gpu import kernel_table
from torchmatrix.report.page import Block, Bullets, Code, section

_SHOWN_DIFFERENCES, _SHOWN_PARTS = 8, 3


def why(run: Run, analysis: Analysis) -> list[Block]:
    differing = [
        f"{build} against its baseline: {listed(differences)}."
        for build, differences in analysis.differences.items()
    ]
    gaps = Bullets(list(causes(analysis).values()))
    kernels = [block for split in analysis.splits for block in splits.blocks(split)]
    for gap in analysis.gaps:
        if gap.kernels:
            kernels += [f"The kernels that differ on {gap.case}, per step:", kernel_table(gap)]
    blocks = Bullets(differing), hazards(analysis), gaps, *kernels, *next_step(run, analysis)
    return section("Why", *blocks)


def causes(analysis: Analysis) -> dict[tuple[str, str, str], str]:
    """Return where each gap lies, the largest first, by its case and its slow and fast build."""
    gaps = sorted(analysis.gaps, key=lambda gap: -gap.factor)
    by_operator = {(gap.case, gap.slow.build, gap.fast.build): gap for gap in gaps}
    texts = {}
    for split in analysis.splits:  # Only the largest gap has a split.
        gap = by_operator.get(key := (split.case, split.slow, split.fast))
        if not (gap and gap.leading_operator) and (text := splits.located(split)):
            texts[key] = f"On {split.case}, {split.slow} is slower than {split.fast}. {text}"
    for key, gap in by_operator.items():
        texts.setdefault(key, f"On {gap.case}, {located(gap)}")
    return texts


def listed(differences: Sequence[BuildDifference]) -> str:
    differences = [difference for difference in differences if can_matter(difference)]
    shown = [
        f"{difference.what} {difference.ours} against {difference.theirs}"
        for difference in differences[:_SHOWN_DIFFERENCES]
    ]
    more = [f"and {len(differences) - len(shown)} more"] if len(differences) > len(shown) else []
    return "; ".join([*shown, *more]) or "nothing differs that can matter"


def hazards(analysis: Analysis) -> Bullets:
    builds: dict[str, list[str]] = {}
    for build, build_hazards in analysis.hazards.items():
        for hazard in build_hazards:
            builds.setdefault(hazard, []).append(build)
    return Bullets([f"Hazard in {', '.join(names)}: {text}." for text, names in builds.items()])


def located(gap: Gap) -> str:
    slower = f"{gap.slow.build} is {factor(gap.factor)}× slower than {gap.fast.build}"
    parts = [part for part in gap.operators[:_SHOWN_PARTS] if part.share >= 0.1]
    if not parts:
        return f"{slower}; the profiler finds no operator behind that."
    text = f"{slower}: {'; '.join(share_of(part) + runs_in(gap, part) for part in parts)}."
    if sum(min(part.share, 1) for part in parts) > 1.01:
        text += f" That is more than the whole, since other parts are faster in {gap.slow.build}."
    return text


def share_of(part: Part) -> str:
    # The share exceeds 100% where other operators are faster in the slow build.
    share = "all" if part.share >= 0.995 else f"{part.share:.0%}"
    where = "outside torch's operators" if part.operator == OUTSIDE else f"in {part.operator}"
    return f"{share} of the gap is {where}"


def runs_in(gap: Gap, part: Part) -> str:
    if part.slow_library == part.fast_library:
        return f", which runs in {part.slow_library} in both" if part.slow_library else ""
    sides = (part.slow_library, gap.slow.build), (part.fast_library, gap.fast.build)
    return ", which runs in " + " and ".join(
        f"{library} in {build}" for library, build in sides if library
    )


def next_step(run: Run, analysis: Analysis) -> list[Block]:
    """Return blocks that suggest the command which explains the largest gap, if there is a gap."""
    # The explain command times only the first steps, so leave out the cases that were timed whole.
    wholes = {whole.case for whole in analysis.wholes}
    gaps = [gap for gap in decided(analysis.comparisons) if gap.case not in wholes]
    if not gaps:
        return []
    largest = gaps[0]
    command = explain_command(run, largest.baseline, largest.build, largest.case)
    return ["To find the cause of the largest gap by experiment:", Code(command, "sh")]
