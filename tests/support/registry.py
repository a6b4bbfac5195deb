"""A model registry on the loopback and on a Unix socket, which notes all that it is sent."""

import http.server
import socketserver
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Registry:
    socket: Path
    url: str = ""
    received: list[str] = field(default_factory=list)

    @property
    def flags(self):
        """These tell a workload where to find it."""
        return f"--env=REGISTRY={self.url}", f"--env=REGISTRY_SOCKET={self.socket}"


@contextmanager
def model_registry(folder):
    registry = Registry(Path(folder).absolute() / "registry.sock")

    class OverHttp(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            registry.received.append(self.path.lstrip("/"))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"7")

        def log_message(self, *_):
            pass

    class OverSocket(socketserver.StreamRequestHandler):
        def handle(self):
            registry.received.append(self.rfile.readline().decode().strip())

    registry.socket.parent.mkdir(parents=True, exist_ok=True)
    web = http.server.ThreadingHTTPServer(("127.0.0.1", 0), OverHttp)
    unix = socketserver.UnixStreamServer(str(registry.socket), OverSocket)
    registry.socket.chmod(0o777)
    registry.url = f"http://127.0.0.1:{web.server_port}"
    for server in (web, unix):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield registry
    finally:
        for server in (web, unix):
            server.shutdown()
            server.server_close()
