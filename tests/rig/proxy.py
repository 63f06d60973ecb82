"""A proxy before the real API server, which records requests and can spoil the next few."""

import contextlib
import http.server
import socket
import threading
import urllib.error
import weakref
from urllib.parse import parse_qsl, urlsplit


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.plane = plane
        self.queries = []
        self.connections = weakref.WeakSet()
        self.watch_opened = threading.Event()  # the API server has accepted one
        self.fault = lambda query: None  # gives a status, "stall", "cut", "empty" or None
        self.rewrite = lambda line: line
        self.closing = threading.Event()
        self.kubeconfig = plane.kubeconfig("proxy", server=f"http://127.0.0.1:{self.server_port}", token="unused")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def hang_up(self):
        """On every open connection."""
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def lists(self):
        return [query for query in self.queries if "watch" not in query and "continue" not in query]

    def watches(self):
        return [query for query in self.queries if "watch" in query]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        proxy, query = self.server, dict(parse_qsl(urlsplit(self.path).query))
        proxy.queries.append(query)
        proxy.connections.add(self.connection)
        fault = proxy.fault(query)
        self.close_connection = True
        if isinstance(fault, int):
            self._begin(fault)
        elif fault in ("stall", "empty"):
            self._begin(200)
            proxy.closing.wait(60 if fault == "stall" else 0)
        else:
            try:
                upstream = proxy.plane.open("GET", self.path)
            except urllib.error.HTTPError as refusal:
                upstream = refusal
            with upstream:
                self._begin(upstream.status)
                if "watch" in query:
                    proxy.watch_opened.set()
                for line in upstream:
                    self._chunk(line[: len(line) // 2] if fault == "cut" else proxy.rewrite(line))
                    if fault == "cut":
                        break
        self._chunk(b"")

    def _begin(self, status):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        if status == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass
