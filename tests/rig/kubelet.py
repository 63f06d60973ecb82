"""A stand-in for the kubelet's PodResources API, on a real Unix socket.

It writes the wire format itself, so that it shares no code with what it tests.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.rig.wire import field

_BURST, _PER_SECOND = 10, 100


def _devices(number, devices):
    """One group for each device, with the topology (field 3) that a real kubelet sends and we do not read."""
    topology = field(3, field(1, b"\x08\x01"))
    return b"".join(field(number, field(1, resource), field(2, device), topology) for resource, device in devices)


class Kubelet:
    def __init__(self, path):
        self.path = path
        self.healthy = []  # (resource, device ID)
        self.pods = {}  # (namespace, name): {container: [(resource, device ID)]}
        self.refusals = {}  # method: the statuses to answer with next
        self._tokens, self._filled = _BURST, time.monotonic()
        self._server = None

    def start(self):
        methods = {"List": self._list, "GetAllocatableResources": lambda: _devices(1, self.healthy)}
        handlers = {name: self._handler(name, reply) for name, reply in methods.items()}
        self._server = grpc.server(
            ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)]
        )
        self._server.add_insecure_port(f"unix:{self.path}")
        self._server.start()
        return self

    def stop(self):
        self._server.stop(None).wait()

    def _handler(self, name, reply):
        def handle(_, context):
            now = time.monotonic()
            self._tokens, self._filled = min(self._tokens + (now - self._filled) * _PER_SECOND, _BURST), now
            if self._tokens < 1:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            self._tokens -= 1
            if self.refusals.get(name):
                context.abort(self.refusals[name].pop(0), "refused")
            return reply()

        return grpc.unary_unary_rpc_method_handler(handle)

    def _list(self):
        return b"".join(
            field(
                1,
                field(1, name),
                field(2, namespace),
                *(field(3, field(1, container), _devices(2, held)) for container, held in containers.items()),
            )
            for (namespace, name), containers in list(self.pods.items())
        )
