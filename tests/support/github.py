"""The comment endpoints of GitHub's REST API, as its docs describe them, on the loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

BOT = {"login": "github-actions[bot]"}
NOT_ALLOWED = {"message": "Resource not accessible by integration"}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        hub.requests.append((self.command, url.path))
        token = self.headers["Authorization"]
        if token not in ("Bearer write", "Bearer read"):
            return 401, {"message": "Bad credentials"}, {}
        if url.path == "/user" or (self.command != "GET" and token == "Bearer read"):
            return 403, NOT_ALLOWED, {"x-ratelimit-remaining": "999"}
        if hub.refusals:
            return hub.refusals.pop(0)
        if len(body.get("body", "")) > 65536:
            return 422, {"message": "Validation FailedBuild"}, {}
        if self.command == "PATCH":
            number = int(url.path.removeprefix("/repos/o/r/issues/comments/"))
            hub.comments[number].update(body)
            return 200, hub.comments[number], {}
        if url.path != "/repos/o/r/issues/7/comments":
            return 404, {"message": "Not Found"}, {}
        if self.command == "POST":
            made = add_comment(hub, BOT, body["body"])
            return (502, {}, {}) if hub.loses_answers else (201, made, {})
        query = {key: int(value) for key, [value] in parse_qs(url.query).items()}
        size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
        more = {"Link": f'<{hub.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'}
        is_last = page * size >= len(hub.comments)
        return 200, hub.comments[(page - 1) * size : page * size], {} if is_last else more

    def respond(self):
        status, data, headers = self.answer()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *args):
        pass


def add_comment(hub, user, body):
    number = len(hub.comments)
    hub.comments.append({"id": number, "user": user, "body": body, "html_url": f"c/{number}"})
    return hub.comments[-1]


@contextmanager
def github():
    """It has one pull request, o/r#7, and the tokens `write` and `read`."""
    hub = HTTPServer(("127.0.0.1", 0), Handler)
    hub.url = f"http://127.0.0.1:{hub.server_port}"
    hub.comments, hub.requests, hub.refusals, hub.loses_answers = [], [], [], False
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.shutdown()
        hub.server_close()
