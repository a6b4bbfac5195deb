"""Sends requests over several connections. Each sends its next one when it has its answer."""

from __future__ import annotations

import base64
import http.client
import threading
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Iterator, Sequence, Tuple

from ..protocol import HttpRequest

Address = Tuple[str, int]


@dataclass(frozen=True)
class Exchange:
    """An Exchange is one request and its answer.

    The moments are in nanoseconds, by `perf_counter_ns`.
    """

    number: int  # This counts from 0, and goes on through each pass of the requests.
    status: int
    content_type: str
    encoding: str
    body: bytes
    sent: int
    # This is when the body began, since a streaming server sends its headers at once.
    first_byte: int
    ended: int


class RequestError(Exception):
    def __init__(self, number: int, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.number = number


class Client:
    def __init__(self, address: Address, requests: Sequence[HttpRequest], timeout: float) -> None:
        self._address, self._timeout, self._requests = address, timeout, requests
        self._bodies = [
            None if request.body is None else base64.b64decode(request.body) for request in requests
        ]

    def send(self, numbers: range, concurrency: int) -> list[Exchange]:
        """Return the exchanges in the order in which they ended.

        The connections are new each time. A server closes those that it has not heard from, and
        one with several workers would keep its first, chance division of them.
        """
        waiting, exchanges = iter(numbers), []
        errors: list[RequestError] = []

        def work() -> None:
            try:
                for exchange in self._exchanges(waiting):
                    exchanges.append(exchange)
                    if errors:
                        return
            except RequestError as error:
                errors.append(error)

        threads = [threading.Thread(target=work) for _ in range(concurrency - 1)]
        for thread in threads:
            thread.start()
        work()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return sorted(exchanges, key=lambda exchange: exchange.ended)

    def _exchanges(self, numbers: Iterator[int]) -> Iterator[Exchange]:
        connection = http.client.HTTPConnection(*self._address, timeout=self._timeout)
        try:
            for number in numbers:
                try:
                    yield self._exchange(connection, number)
                except (OSError, http.client.HTTPException) as error:
                    raise RequestError(number, error) from None
        finally:
            connection.close()

    def _exchange(self, connection: http.client.HTTPConnection, number: int) -> Exchange:
        index = number % len(self._requests)
        request, sent = self._requests[index], perf_counter_ns()
        connection.request(request.method, request.path, self._bodies[index], request.headers)
        response = connection.getresponse()
        body = response.read(1)
        first_byte = perf_counter_ns()
        body += response.read()
        ended = perf_counter_ns()
        content_type, encoding = (
            response.getheader(header, "") for header in ("Content-Type", "Content-Encoding")
        )
        return Exchange(
            number, response.status, content_type, encoding, body, sent, first_byte, ended
        )
