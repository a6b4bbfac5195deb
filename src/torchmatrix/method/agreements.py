"""A cell's outputs are compared at several stages. This gives one result for them all."""

from collections.abc import Iterable
from dataclasses import replace

from torchmatrix.model.run import Agreement
from torchmatrix.model.sweeps import Place


def merged_agreements(found: Iterable[Agreement]) -> dict[Place, Agreement]:
    merged: dict[Place, Agreement] = {}
    for each in found:
        earlier = merged.get(place := (each.build, each.case))
        merged[place] = _merged(earlier, each) if earlier else each
    return merged


def _merged(first: Agreement, later: Agreement) -> Agreement:
    """The worse of the two, with the figures of the first steps and the notes of both."""
    worse = max(first, later, key=lambda x: (x.disqualifies, x.is_unseen, x.kind != "agree"))
    figures = first.figures
    if figures and later.error != 0:
        figures = replace(figures, identical=False)
    return replace(
        worse,
        figures=figures,
        steps=max(first.steps, later.steps),
        notes=tuple(dict.fromkeys(first.notes + later.notes)),
        new_warnings=tuple(dict.fromkeys(first.new_warnings + later.new_warnings)),
    )
