"""One pull-request comment, kept up to date through GitHub's REST API."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import requests

from torchmatrix.model.errors import InputError, MachineError
from torchmatrix.system.secrets import start_of

COMMENT_LIMIT = 65_536
_ATTEMPTS = 5
_LONGEST_WAIT = 900.0
_ACTIONS_LOGIN = "github-actions[bot]"


class ReadOnlyError(Exception):
    """The token may not comment, as for a pull request from a fork."""


@dataclass
class _AgainError(Exception):
    cause: str
    seconds: float = 1.0  # The wait doubles with each attempt, unless GitHub has named the time.
    is_named: bool = False


@dataclass(frozen=True)
class PullRequest:
    api: str
    repository: str
    number: int
    token: str = field(repr=False)
    sleep: Callable[[float], None] = time.sleep

    def comment(self, marker: str, text: str) -> str:
        """Create or update our comment that starts with `marker`, and return its URL."""
        for attempt in range(_ATTEMPTS):
            try:
                # Each attempt starts over, because a request that failed may still have made the
                # comment.
                return self._upsert(marker, f"{marker}\n{text}")
            except _AgainError as again:
                cause, wait = again.cause, again.seconds * (1 if again.is_named else 2**attempt)
            if wait > _LONGEST_WAIT or attempt == _ATTEMPTS - 1:
                break
            self.sleep(wait)
        raise MachineError(
            f"GitHub did not take the comment ({cause})", "run this step again later"
        )

    def _upsert(self, marker: str, body: str) -> str:
        issues, login = f"{self.api}/repos/{self.repository}/issues", self._login()
        for comment in self._pages(f"{issues}/{self.number}/comments?per_page=100"):
            # Anyone can write the marker, and a comment's author can be a deleted account.
            is_ours = (comment.get("user") or {}).get("login") == login
            if is_ours and (comment.get("body") or "").startswith(marker):
                reply = self._ask(
                    "PATCH", f"{issues}/comments/{comment['id']}", body, gone_is_ok=True
                )
                if reply.ok:
                    return str(reply.json()["html_url"])
        return str(self._ask("POST", f"{issues}/{self.number}/comments", body).json()["html_url"])

    def _login(self) -> str:
        try:
            return str(self._ask("GET", f"{self.api}/user").json()["login"])
        except ReadOnlyError:  # A workflow's token belongs to no user.
            return _ACTIONS_LOGIN

    def _pages(self, url: str) -> Iterator[dict[str, Any]]:
        while url.startswith(f"{self.api}/"):  # The token must not be sent anywhere else.
            reply = self._ask("GET", url)
            yield from reply.json()
            url = reply.links.get("next", {}).get("url", "")

    def _ask(
        self, method: str, url: str, body: str | None = None, *, gone_is_ok: bool = False
    ) -> requests.Response:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            # The token is set through `auth`, because ~/.netrc would override a plain header.
            request.headers["Authorization"] = f"Bearer {self.token}"
            return request

        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            data = None if body is None else {"body": body}
            reply = requests.request(method, url, json=data, headers=headers, auth=sign, timeout=30)
        except requests.RequestException as error:
            raise _AgainError(type(error).__name__) from None
        if not (reply.ok or (gone_is_ok and reply.status_code == 404)):
            raise self._refusal(reply)
        return reply

    def _refusal(self, reply: requests.Response) -> Exception:
        status, headers = reply.status_code, reply.headers
        if status in (403, 429):
            if headers.get("retry-after", "").isdigit():
                return _AgainError("a rate limit", int(headers["retry-after"]), is_named=True)
            if headers.get("x-ratelimit-remaining") == "0":
                wait = float(headers.get("x-ratelimit-reset", 0)) - time.time()
                return _AgainError("the hourly rate limit", max(wait, 0) + 1, is_named=True)
            if status == 429 or "rate limit" in reply.text.lower():
                return _AgainError("a secondary rate limit", 60)
            return ReadOnlyError()
        if status >= 500:
            return _AgainError(f"status {status}")
        if status == 401:
            return InputError("GitHub does not accept GITHUB_TOKEN", "it may have expired")
        if status == 404:
            return InputError(f"this token sees no pull request {self.repository}#{self.number}")
        return MachineError(f"GitHub refused the comment: {status} {start_of(reply.text, 200)}")
