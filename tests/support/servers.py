"""Servers on the loopback interface, and wheels for them to serve."""

import os
import socket
import subprocess
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STAND_IN = Path(__file__).with_name("stand_in_torch.py")
_used_ports = set()


def closed_url():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


def answers(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


@contextmanager
def served(folder, broken=(), *, authorization=None, stalled=(), missing=404):
    """A folder over HTTP. Its listings make it a package index, and git can fetch a NAME.git.

    A download of a name in `broken` ends early. One in `stalled` is counted there, and waits.
    """

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if authorization and self.headers["Authorization"] != authorization:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
                self.end_headers()
                return None
            if ".git/" in self.path:
                return self.answer_git()
            return super().send_head()

        def do_POST(self):
            self.send_head()

        def answer_git(self):
            path, _, query = self.path.partition("?")
            request = {
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            command = ["git", "-c", "uploadpack.allowFilter=true", "http-backend"]
            reply = subprocess.check_output(command, input=body, env=os.environ | request)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        def send_error(self, code, *more):
            super().send_error(missing if code == 404 else code, *more)

        def copyfile(self, source, target):
            name = self.path.rpartition("/")[2]
            if name in stalled:
                stalled[name] += 1
            while name in stalled:
                time.sleep(0.1)
            with suppress(OSError):
                target.write(source.read(100 if name in broken else -1))

        def log_message(self, *args):
            pass

    # What an index has listed is cached by its URL, so no two servers may have had the same port.
    while True:
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        if server.server_port not in _used_ports:
            break
        server.server_close()
    _used_ports.add(server.server_port)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def wheel(
    folder, version, python="312", cuda=None, name="torch", says=None, requires=None, blas=None
):
    """A wheel whose torch has a version and little else. With `says`, it lies about that."""
    tag = f"cp{python}-cp{python}-linux_x86_64"
    path = folder / f"{name}-{version}-{tag}.whl"
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            f"{name}/__init__.py",
            (STAND_IN.read_text() if name == "torch" else "from types import SimpleNamespace\n")
            + f"__version__ = {says or version!r}\nversion = SimpleNamespace(cuda={cuda!r})\n"
            + (f"__config__ = SimpleNamespace(show=lambda: 'BLAS_INFO={blas}')" if blas else ""),
        )
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += f"Requires-Dist: {requires}\n" if requires else ""
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


def package(index, name, version, code="", requires=(), build=""):
    """A pure wheel, in its project's folder of an index."""
    module = name.replace("-", "_")
    path = index / name / f"{module}-{version}{build and '-' + build}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    about = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {x}" for x in requires)]
    info = f"{module}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{module}/__init__.py", f"__version__ = {version!r}\n{code}")
        archive.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *about, ""]))
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


@contextmanager
def relayed(connect):
    """A TCP relay to what `connect()` opens. Gives its port, and a function that cuts it off."""
    listener, held = socket.create_server(("127.0.0.1", 0)), []

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while True:
                held.extend(pair := (listener.accept()[0], connect()))
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    def cut():
        for each in (listener, *held):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield listener.getsockname()[1], cut
    finally:
        cut()
