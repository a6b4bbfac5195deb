"""A case that is an unchanged HTTP server. Its first step starts it, and later ones send requests.

The client runs in this process, and the server in its children.
"""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from time import perf_counter_ns
from typing import Any

from ..process import cores, memory
from ..protocol import (
    HttpRequest,
    Open,
    ReadResults,
    Request,
    Results,
    Sampled,
    SampleTurn,
    Timed,
    Turn,
    skipped,
)
from ..results.sampling import allow_sampling, sampling
from ..serving.answers import by_route
from ..serving.client import Client, Exchange, RequestError
from ..serving.server import Server
from .case import Case, Steps
from .loading import enter
from .prepare import Preparer

# With several connections, a step has this many requests for each, so that the server is under its
# full load for most of even a short turn.
_WAVES = 4
_MOST_COMPARED = 500  # Later answers are compared only if the file has more requests than this.
_SHARE_OF_LIMIT = 0.9  # We give up before the supervisor does, to be able to show the log.
_QUOTED = 200  # characters


class ServerCase(Case):
    def __init__(self, request: Open) -> None:
        super().__init__(request)
        self.is_built_in = True  # This process itself puts nothing on the GPU.
        self._requests = request.requests
        self._concurrency = int(request.params["concurrency"])
        self._size = 1 if self._concurrency == 1 else _WAVES * self._concurrency
        self._most_kept = max(_MOST_COMPARED, len(self._requests)) if request.is_followed else 0
        self._sent = 0
        self._kept: list[Exchange] = []
        self._first_statuses: dict[int, int] = {}  # These are by the request's place in its file.
        self._client: Client | None = None
        self.answer = self._answer

    def open(self) -> Steps[None]:
        if sys.platform != "linux":
            raise skipped("a server can be compared only on Linux, or with --engine docker")
        Preparer(self.request.options, self.request.extension).require_use()
        self.work.update(samples=self._size, unit="requests")
        enter(self.request)
        yield from ()

    def _answer(self, request: Request[Any]) -> Steps[object]:
        yield from ()
        if isinstance(request, Turn):
            return self._take_turn(request.steps)
        if isinstance(request, SampleTurn):
            return self._sample(request.steps)
        assert isinstance(request, ReadResults)
        return self._results()

    def _take_turn(self, steps: int) -> Timed:
        if not self._client:
            return self._start()
        processes = self._server.processes()
        waits, started = cores.waits(processes), perf_counter_ns()
        exchanges = self._send(steps * self._size)
        waited = cores.longest_wait(waits, cores.waits(processes))
        ends = [exchange.ended for exchange in exchanges[self._size - 1 :: self._size]]
        return replace(
            self._timed([end - start for start, end in zip([started, *ends], ends)], processes),
            waited=waited,
            latencies=[exchange.ended - exchange.sent for exchange in exchanges],
            first_bytes=[exchange.first_byte - exchange.sent for exchange in exchanges],
        )

    def _sample(self, steps: int) -> Sampled:
        with sampling(self._server.processes()[0], is_server=True) as result:
            self._send(steps * self._size)
        return result[0]

    def _results(self) -> Results:
        """Return the server's answers.

        First send the requests that no turn has come to, so that each has an answer.
        """
        if not self._client:
            return Results(steps=0)
        steps = 1 + math.ceil(min(self._sent, self._most_kept) / self._size)
        self._send(len(self._requests) - self._sent)
        answers = by_route(self._kept, self._requests)
        return Results(steps, answers=answers, answered=len(self._kept))

    def _start(self) -> Timed:
        params, limit = self.request.params, _SHARE_OF_LIMIT * self.request.time_limit
        before_start = allow_sampling if self.request.is_sampled else None
        started = perf_counter_ns()
        self._server = Server(params["command"], params.get("variables", ""), before_start)
        address = self._server.wait_until_ready(params.get("ready"), limit)
        nanoseconds, cpu_seconds = perf_counter_ns() - started, self._server.cpu_seconds()
        self._server.wait_until_quiet()
        self._client = Client(address, self._requests, limit)
        return replace(
            self._timed([nanoseconds], self._server.processes()), cpu_seconds=cpu_seconds
        )

    def _timed(self, nanoseconds: list[int], processes: list[int]) -> Timed:
        peak = sum(map(memory.peak_of, processes))
        return Timed(nanoseconds, faults=0, waited=0, peak_memory=peak, peak_gpu_memory=None)

    def _send(self, count: int) -> list[Exchange]:
        assert self._client
        numbers = range(self._sent, self._sent + count)
        try:
            exchanges = self._client.send(numbers, self._concurrency)
        except RequestError as error:
            described = self._described(error.number)
            self._server.require_alive(f"at {described}", patience=1)
            raise self._server.failure(
                f"the server gave no answer to {described}: {error}"
            ) from None
        self._sent += len(numbers)
        self._kept += [exchange for exchange in exchanges if exchange.number < self._most_kept]
        for exchange in sorted(exchanges, key=lambda exchange: exchange.number):
            self._require_no_error(exchange)
        return exchanges

    def _require_no_error(self, exchange: Exchange) -> None:
        """Raise a failure if the answer's status shows an error.

        A refusal such as 404 may be right, but not if all requests are refused, nor if the same
        request was answered before.
        """
        statuses, status = self._first_statuses, exchange.status
        first = statuses.setdefault(exchange.number % len(self._requests), status)
        if status < 400:
            return
        refuses_all = len(statuses) == len(self._requests) and min(statuses.values()) >= 400
        if status >= 500 or first < 400 or refuses_all:
            reason = f"the server answered {status} to {self._described(exchange.number)}"
            if status < 500:
                reason += ", and refused all others" if refuses_all else " when that was repeated"
            body = exchange.body.decode(errors="replace").strip()
            raise self._server.failure(f"{reason}: {body}" if 0 < len(body) < _QUOTED else reason)

    def _described(self, number: int) -> str:
        request: HttpRequest = self._requests[number % len(self._requests)]
        return f"{request.method} {request.path.partition('?')[0]} (line {request.line})"
