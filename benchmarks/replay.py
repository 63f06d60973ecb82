"""An API server's lists and watches for a made-up cluster, on loopback. It ends with its standard input.

Usage: python -m benchmarks.replay NODES SHAPE [TLS_FOLDER]. The folder has the agents' certificate.
It prints its port, and takes lines: `churn CHANGES_A_SECOND` and `expire`.
"""

import gzip
import itertools
import queue
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks import large_cluster
from benchmarks.large_shapes import SHAPES, Plain
from benchmarks.stand_in_agents import Agents
from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA, Object

_PAGE, _TICK = 500, 0.1
_DISCOVERY = gzip.compress(b'{"preferredVersion":{"version":"v1"}}')
_EXPIRED = b'{"type":"ERROR","object":{"code":410}}\n'


def _pages(items: Iterable[Object]) -> list[bytes]:
    pages: list[bytes] = []
    rest = iter(items)
    batch = list(itertools.islice(rest, _PAGE))
    while batch or not pages:
        following = list(itertools.islice(rest, _PAGE))
        metadata = {"resourceVersion": "1", "continue": str(len(pages) + 1) if following else ""}
        pages.append(gzip.compress(msgspec.json.encode({"metadata": metadata, "items": batch}), 1))
        batch = following
    return pages


class _Server(ThreadingHTTPServer):
    def __init__(self, shape: Plain, tls_folder: str = "") -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        nodes, pods = shape.nodes, map(shape.changed, large_cluster.pods(shape.nodes))
        self.lists = {"nodes": _pages(map(shape.node, range(nodes))), "pods": _pages(pods)}
        self.lists |= dict.fromkeys(("events", "namespaces"), _pages(()))
        self.lists |= {kind: _pages(items) for kind, items in shape.other_lists().items()}
        self.lists |= {group: [_DISCOVERY] for group in shape.groups}
        self._generations: dict[int, int] = {}
        self.agents = Agents(nodes, shape.resource, self._generations, tls_folder)
        self.lists["agents"] = _pages(map(self.agents.pod, range(nodes)))
        self.events = {kind: queue.Queue[bytes]() for kind in ("pods", "resourceclaims")}
        self.rate, self._nodes, self._shape = 0, nodes, shape
        self.expiring = threading.Event()

    def churn(self) -> None:
        """Random pods are replaced. A pod named for the time is too, to show how far behind a reader is."""
        chance, generations, probe = random.Random(8), self._generations, None
        for tick in itertools.count(time.monotonic(), _TICK):
            time.sleep(max(tick - time.monotonic(), 0))
            if self.expiring.is_set():  # in this thread, so that no earlier change can follow it
                self.expiring.clear()
                self.events["pods"].put(_EXPIRED)
            changes: defaultdict[str, list[tuple[str, Object]]] = defaultdict(list)
            for _ in range(round(self.rate * _TICK / 2)):
                number = chance.randrange(self._nodes * large_cluster.PODS_A_NODE)
                generations[number] = generations.get(number, 0) + 1
                for change, generation in (("DELETED", generations[number] - 1), ("ADDED", generations[number])):
                    pod = large_cluster.pod(number, self._nodes, generation)
                    if claim := self._shape.claim(pod, number):
                        changes["resourceclaims"].append((change, claim))
                    changes["pods"].append((change, self._shape.changed(pod)))
            if changes:
                changes["pods"] += [("DELETED", probe)] if probe else []
                probe = objects.pod(f"probe/sent-{time.time():.2f}", {NVIDIA: 1}, time.time(), deployment="probe")
                changes["pods"].append(("ADDED", probe))
            for kind, own in changes.items():
                for _, item in own:
                    item["metadata"]["resourceVersion"] = "2"
                self.events[kind].put(msgspec.json.Encoder().encode_lines([{"type": t, "object": o} for t, o in own]))

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Readers hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        kind, query = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        if url.path.endswith("/namespaces/gpu-ledger/pods"):
            kind = "agents"
        if kind not in self.server.lists:
            self.send_error(404)
        elif "watch" in query:
            self._watch(self.server.events.get(kind) or queue.Queue(), int(query["timeoutSeconds"]))
        else:
            page = self.server.lists[kind][int(query.get("continue", 0))]
            self._begin({"Content-Encoding": "gzip", "Content-Length": str(len(page))})
            self.wfile.write(page)

    def _watch(self, events: queue.Queue[bytes], seconds: int) -> None:
        self._begin({"Transfer-Encoding": "chunked"})
        end, lines = time.monotonic() + seconds, b""
        while lines != _EXPIRED and (left := end - time.monotonic()) > 0:
            try:
                lines = events.get(timeout=left)
            except queue.Empty:
                break
            self.wfile.write(b"%x\r\n%s\r\n" % (len(lines), lines))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, headers: dict[str, str]) -> None:
        self.send_response(200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    server = _Server(SHAPES[sys.argv[2]](int(sys.argv[1])), *sys.argv[3:])
    for task in (server.serve_forever, server.agents.serve_forever, server.churn):
        threading.Thread(target=task, daemon=True).start()
    print(server.server_port, flush=True)
    for command, *rest in map(str.split, sys.stdin):
        if command == "churn":
            server.rate = int(rest[0])
        else:
            server.expiring.set()
