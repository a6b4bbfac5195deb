"""A cell's results are compared at several stages. This gives one verdict for them all."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from torchmatrix.method.judge import judged
from torchmatrix.model.run import Agreement
from torchmatrix.model.sweeps import Place


def with_verdict(agreement: Agreement, accepted: Sequence[str]) -> Agreement:
    """Judge the agreement's results, and let the worst of them decide its kind.

    An agreement without results is returned as it is.
    """
    if not agreement.results:
        return agreement
    results = tuple(judged(result, accepted) for result in agreement.results)
    agreement = replace(agreement, results=results, is_unseen=False)
    if changed := agreement.in_state("changed"):
        kind = agreement.kind if agreement.disqualifies else "differs"
        return replace(agreement, kind=kind, reason=changed[0].text)
    if unread := agreement.in_state("not compared"):
        problem = unread[0].problem or "it varies too widely by itself for a fault to show"
        reason = f"{unread[0].text}; {problem}" if unread[0].text else problem
        return replace(agreement, kind="not comparable", reason=reason, is_unseen=True)
    return replace(agreement, kind="agree", reason="")


def merged_agreements(
    agreements: Iterable[Agreement], accepted: Sequence[str]
) -> dict[Place, Agreement]:
    merged: dict[Place, Agreement] = {}
    for agreement in (with_verdict(stored, accepted) for stored in agreements):
        earlier = merged.get(place := (agreement.build, agreement.case))
        merged[place] = _merged(earlier, agreement) if earlier else agreement
    return merged


def _merged(first: Agreement, later: Agreement) -> Agreement:
    """Return the worse of the two, with the figures of the first steps and the results of both."""
    worse = max(
        first,
        later,
        key=lambda agreement: (
            agreement.disqualifies,
            agreement.is_unseen,
            agreement.kind != "agree",
        ),
    )
    figures = first.figures
    if figures and not later.is_identical:
        figures = replace(figures, identical=False)
    read = tuple(dict.fromkeys(first.old_files_read + later.old_files_read))
    unread = dict.fromkeys(first.old_files_unread + later.old_files_unread)
    return replace(
        worse,
        old_files_read=read,
        old_files_unread=tuple(name for name in unread if name not in read),
        figures=figures,
        steps=max(first.steps, later.steps),
        notes=tuple(dict.fromkeys(first.notes + later.notes)),
        new_warnings=tuple(dict.fromkeys(first.new_warnings + later.new_warnings)),
        results=tuple(dict.fromkeys(first.results + later.results)),
        parting=later.parting or first.parting,
    )
