"""Watches Hugging Face's `generate`: what it gives, how many tokens, and how soon the first."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from typing import Any, Callable

from ..process import stopwatch
from .imports import after_import


@dataclass
class GenerateCall:
    started: int
    first_token: int = 0  # nanoseconds after the start
    prompt: int = 0  # This is the length of the prompt.
    tokens: int = 0  # It has added this many tokens, in all its sequences.


# Each listener is given the tokens and the call.
listeners: list[Callable[[Any, GenerateCall], object]] = []
finished: list[GenerateCall] = []  # These calls have ended in this turn.
_own = threading.local()


def is_under_way() -> bool:
    return hasattr(_own, "request")


def watch() -> None:
    after_import("transformers.generation.utils", _watch)


def _watch(module: Any) -> None:
    import torch

    usual, criteria = module.GenerationMixin.generate, module.StoppingCriteriaList
    usual_test = criteria.__call__

    @functools.wraps(usual)
    def generate(*args: Any, **kwargs: Any) -> Any:
        if is_under_way():  # This is a call within a call, as for a draft model.
            return usual(*args, **kwargs)
        request = _own.request = GenerateCall(stopwatch.now())
        try:
            result = usual(*args, **kwargs)
        finally:
            del _own.request
        if torch.is_tensor(tokens := getattr(result, "sequences", result)):
            if request.first_token:
                request.tokens = tokens[..., request.prompt :].numel()
                finished.append(request)
            for listener in listeners:
                listener(tokens, request)
        return result

    # `generate` calls this after each token, to ask whether to stop.
    def test(self: Any, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
        request = getattr(_own, "request", None)
        if request and not request.first_token:
            input_ids[..., -1:].tolist()  # This waits for a GPU, as the loop is about to do anyway.
            request.first_token = max(stopwatch.now() - request.started, 1)
            request.prompt = input_ids.shape[-1] - 1
        return usual_test(self, input_ids, *args, **kwargs)

    module.GenerationMixin.generate, criteria.__call__ = generate, test
