"""What the report says about outputs."""

from torchmatrix.model.comparison import Analysis
from torchmatrix.model.run import Agreement, OutputFigures
from torchmatrix.report.figures import MISSING
from torchmatrix.report.page import Block, Table

_DIGITS = 7  # A loss is shown with as many digits as float32 has.


def in_brief(agreement: Agreement | None) -> str:
    if agreement is None:
        return ""
    if agreement.kind == "not comparable":
        return f"not comparable: {agreement.reason}"
    kind = "NaN" if agreement.kind == "nan" else agreement.kind
    if agreement.error:
        return f"{kind} ({agreement.error:.0e})"
    return "equal" if agreement.is_identical and agreement.kind == "agree" else kind


def details(analysis: Analysis) -> list[Block]:
    rows = []
    losses: dict[tuple[str, str], str] = {}
    for cell in analysis.cells:
        if cell.agreement and (figures := cell.agreement.figures):
            rows.append((cell.case, cell.build, *(text for _, text in facts(figures))))
            if figures.losses:
                losses.setdefault((cell.case, "baseline"), _losses(figures.baseline_losses))
                losses[cell.case, cell.build] = _losses(figures.losses)
    if not rows:
        return []
    headers = [header for header, _ in facts(OutputFigures(identical=True, steps=0))]
    return [
        Table(("Case", "Build", *headers), rows).filled(),
        Table(("Case", "Build", "Loss at each step"), [(*key, row) for key, row in losses.items()]),
    ]


def facts(figures: OutputFigures) -> list[tuple[str, str]]:
    gradients = weights = argmax = MISSING
    if figures.gradient_error is not None:
        gradients = f"{figures.gradient_error:.0e}" if figures.gradient_error else "equal"
        if figures.gradients_off:
            gradients += f"; {figures.gradients_off:,} values beyond the tolerance"
    if figures.weight_error is not None:
        weights = f"{figures.weight_error:.0e} of their change" if figures.weight_error else "equal"
    if figures.rows:
        argmax = f"{figures.rows_changed:,} of {figures.rows:,} rows"
    return [
        ("First steps checked", str(figures.steps)),
        ("Bit-identical", "yes" if figures.identical else "no"),
        ("Values that differ", f"{figures.differing:,} of {figures.values:,}"),
        ("Worst value", figures.worst or MISSING),
        ("Argmax changed", argmax),
        ("Gradient error", gradients),
        ("Weight error", weights),
    ]


def _losses(values: tuple[float | None, ...]) -> str:
    return ", ".join("not finite" if value is None else f"{value:.{_DIGITS}g}" for value in values)
