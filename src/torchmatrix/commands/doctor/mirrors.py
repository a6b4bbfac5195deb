"""Whether each mirror answers right now, for `doctor`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from torchmatrix.model.engine import Diagnosis
from torchmatrix.model.errors import MachineError, UnreachableError
from torchmatrix.sources.upstream import git
from torchmatrix.sources.upstream.channel import packages_named
from torchmatrix.sources.upstream.indexes import TIMEOUT, http_for, wheels_on
from torchmatrix.sources.upstream.lookup import AnswerCache, Lookup

T = TypeVar("T")


class _Forgetful(AnswerCache):
    def recall(self, question: object, ask: Callable[[], T], **_: float) -> T:
        return ask()


def diagnose_mirrors(lookup: Lookup, debian: str | None) -> list[Diagnosis]:
    lookup = replace(lookup, answers=_Forgetful())
    mirrors = lookup.settings.mirrors
    # Each check has a subject, a way to ask it, the state if it does not answer, and the fix.
    checks: list[tuple[str, Callable[[], object], str, str]] = [
        (
            "PyPI",
            lambda: wheels_on(mirrors.pypi, "torch", lookup),
            "problem",
            "set mirrors.pypi or proxy",
        ),
        (
            "PyTorch's index",
            lambda: wheels_on(f"{mirrors.pytorch}/cpu", "torch", lookup),
            "warning",
            "pip builds take PyPI's wheels; set mirrors.pytorch to avoid that",
        ),
        (
            "conda-forge",
            lambda: packages_named("pytorch", lookup),
            "problem",
            "set mirrors.conda; without it only pip builds with `python: system` work",
        ),
        (
            "PyTorch's git",
            lambda: git.release_tags(f"{mirrors.git}/pytorch.git", lookup),
            "warning",
            "source builds need mirrors.git, or a `repo` of their own",
        ),
    ]
    if debian:
        checks.append(
            ("Debian", lambda: _has_release(debian, lookup), "problem", "set mirrors.debian")
        )
    diagnoses = []
    for subject, ask, state, fix in checks:
        try:
            answers = bool(ask())
        except MachineError:
            answers = False
        silent = Diagnosis(subject, state, "cannot be reached", fix)
        diagnoses.append(Diagnosis(subject, "ok", "answers") if answers else silent)
    return diagnoses


def _has_release(mirror: str, lookup: Lookup) -> bool:
    import requests

    try:
        with http_for(mirror, lookup) as http:
            return http.get(f"{mirror}/dists/bookworm/InRelease", timeout=TIMEOUT).ok
    except requests.RequestException:
        raise UnreachableError(mirror) from None
