"""How the network is asked. Answers are kept, so a warm machine is quick and works offline."""

import json
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from torchmatrix.model.build import Platform
from torchmatrix.model.errors import UnreachableError
from torchmatrix.model.names import digest
from torchmatrix.model.settings import Settings
from torchmatrix.system.paths import cache, write_atomically
from torchmatrix.system.platform import local_platform

T = TypeVar("T")
FRESH_SECONDS = 12 * 3600


@dataclass(frozen=True)
class AnswerCache:
    refresh: bool = False
    _asked: dict[tuple[str, float], Any] = field(default_factory=dict)

    def recall(
        self,
        question: object,
        ask: Callable[[], T],
        *,
        fresh_for: float = FRESH_SECONDS,
        remember_unreachable: bool = False,
    ) -> T:
        """Return a fresh cached answer, else the result of `ask()`, else an old cached answer.

        Answers must be JSON values.
        """
        key = digest(question)
        if (key, fresh_for) not in self._asked:
            self._asked[key, fresh_for] = self._entry(key, ask, fresh_for, remember_unreachable)
        entry = self._asked[key, fresh_for]
        if "answer" not in entry:
            raise UnreachableError(entry["silence"])
        return cast(T, entry["answer"])

    def _entry(
        self, key: str, ask: Callable[[], object], fresh_for: float, remember_unreachable: bool
    ) -> dict[str, Any]:
        path = cache("resolved", f"{key}.json")
        try:
            entry: dict[str, Any] = json.loads(path.read_text())
        except (OSError, ValueError):
            entry = {}
        if not self.refresh and 0 <= time.time() - entry.get("time", math.inf) < fresh_for:
            return entry
        try:
            entry = {"answer": ask()}
        except UnreachableError as error:
            entry["silence"] = str(error)
            if not remember_unreachable:
                return entry
        write_atomically(path, json.dumps({**entry, "time": time.time()}))
        return entry


@dataclass(frozen=True)
class Lookup:
    settings: Settings
    platform: Platform  # The builds are for this platform.
    answers: AnswerCache


def open_lookup(
    settings: Settings, platform: Platform | None = None, *, refresh: bool = False
) -> Lookup:
    # git, rattler and huggingface_hub take the proxy and CA bundle only from the environment.
    os.environ.update(settings.client_env())
    return Lookup(settings, platform or local_platform(), AnswerCache(refresh))
