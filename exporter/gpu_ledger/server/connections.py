"""The open connections. There is always room for a new one, so slow or many clients cannot keep a scrape out."""

import contextlib
import socket
import threading
import time
from collections import Counter
from dataclasses import dataclass

MOST = 64
LONGEST = 60.0  # seconds, however steadily a client trickles


@dataclass
class _Connection:
    peer: str
    opened: float
    served: bool = False


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[socket.socket, _Connection] = {}

    def add(self, connection: socket.socket, peer: str) -> None:
        """When full, one is cut: of the peer that has most, one that is not being served, the oldest."""
        with self._lock:
            if len(self._open) >= MOST:
                of_peer = Counter(found.peer for found in self._open.values())
                ranked = {key: (-of_peer[c.peer], c.served, c.opened) for key, c in self._open.items()}
                self._cut(min(ranked, key=ranked.__getitem__))
            self._open[connection] = _Connection(peer, time.monotonic())

    def serving(self, connection: socket.socket) -> None:
        if found := self._open.get(connection):
            found.served = True

    def remove(self, connection: socket.socket) -> None:
        with self._lock:
            self._open.pop(connection, None)

    def cut_overdue(self) -> None:
        with self._lock:
            for connection, found in list(self._open.items()):
                if time.monotonic() - found.opened > LONGEST:
                    self._cut(connection)

    def _cut(self, connection: socket.socket) -> None:
        del self._open[connection]
        with contextlib.suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath TLS, whose state is its own thread's
