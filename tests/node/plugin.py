"""A device plugin, run in the guest as: plugin.py RESOURCE DEVICE_NODE ID...

It gives every container that one device node, and registers again when the kubelet restarts.
"""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from wire import field

FOLDER = Path("/var/lib/kubelet/device-plugins")
SOCKET = FOLDER / "stand-in.sock"


def serve(resource, device_node, *ids):
    def list_and_watch(_, context):
        yield b"".join(field(1, field(1, name), field(2, "Healthy")) for name in ids)
        context.add_callback((closed := threading.Event()).set)
        closed.wait()

    # The kubelet asks for one container at a time.
    allocation = field(1, field(3, field(1, device_node), field(2, device_node), field(3, "rw")))
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: allocation),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]) as channel:
        request = field(1, "v1beta1") + field(2, SOCKET.name) + field(3, resource)
        channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=120, wait_for_ready=True)
    while SOCKET.exists():  # a starting kubelet empties the folder
        time.sleep(1)
    server.stop(None).wait()


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
while True:
    serve(*sys.argv[1:])
    time.sleep(5)  # as long as a real plugin takes to come back
