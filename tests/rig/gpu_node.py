"""A GPU node for the real control plane: it runs the pods bound to it, as far as the API and the sockets can tell.

A container's image says what it does: "crashing", "unpullable", "completing", "idle" or "busy".
"""

import contextlib
import os
import tempfile
import threading
import time
from pathlib import Path

from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA
from tests.rig.exporter import Exporter
from tests.rig.kubelet import Kubelet
from tests.rig.nvml import Driver


class GpuNode:
    def __init__(self, plane, name, gpus=4):
        self.name = name
        self._plane = plane
        self._temporary = tempfile.TemporaryDirectory()  # pytest's folders are too long for a socket's path
        self.folder = Path(self._temporary.name)
        self.driver = Driver(self.folder, gpus)
        self.kubelet = Kubelet(self.folder / "kubelet.sock").start()
        self.kubelet.healthy = [(NVIDIA, gpu.uuid) for gpu in self.driver.gpus]
        self._held = {}  # pod UID: its cards
        self._closing = threading.Event()
        plane.create(objects.node(name, {NVIDIA: gpus}))
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        self.kubelet.stop()
        self._temporary.cleanup()

    def gpus_of(self, pod):
        return self._held[pod["metadata"]["uid"]]

    def flags(self, kubeconfig):
        return [
            f"--kubeconfig={kubeconfig}",
            f"--node-name={self.name}",
            f"--kubelet-socket={self.kubelet.path}",
            f"--proc-root={self.driver.proc}",
            f"--sys-root={self.folder}/sys",
            f"--state-file={self.folder}/state.json",
        ]

    def environment(self, library):
        return os.environ | {"NVML_STANDIN": str(self.driver.file), "LD_LIBRARY_PATH": str(library.parent)}

    def agent(self, programs, kubeconfig, library, *flags, command=("node",), quick=True):
        return Exporter(
            programs, self.name, *command, *self.flags(kubeconfig), *flags, env=self.environment(library), quick=quick
        )

    def _loop(self):
        while not self._closing.wait(0.3):
            with contextlib.suppress(OSError, AssertionError):  # a test may stop the API server or delete a pod
                for pod in self._plane.pods(f"fieldSelector=spec.nodeName={self.name}"):
                    if "deletionTimestamp" in pod["metadata"]:
                        self._release(pod)
                        self._plane.remove(pod)
                    elif "startTime" not in pod["status"]:
                        self._start(pod)

    def _release(self, pod):
        self.kubelet.pods.pop((pod["metadata"]["namespace"], pod["metadata"]["name"]), None)
        for gpu in self._held.pop(pod["metadata"]["uid"], []):
            self.driver.clear(gpu)

    def _start(self, pod):
        self._release(pod)
        metadata, now = pod["metadata"], time.time()
        inits, apps = pod["spec"].get("initContainers", []), pod["spec"]["containers"]
        taken = [gpu for gpus in self._held.values() for gpu in gpus]
        free = [gpu for gpu in self.driver.gpus if gpu not in taken]
        listed, used, peak = {}, 0, 0
        for container in (*inits, *apps):
            gpus = free[used : used + int(container["resources"].get("limits", {}).get(NVIDIA, 0))]
            peak = max(peak, used + len(gpus))
            if container in apps or container.get("restartPolicy") == "Always":  # other init containers are not listed
                used += len(gpus)
                listed[container["name"]] = [(NVIDIA, gpu.uuid) for gpu in gpus]
                for gpu in gpus if container["image"] in ("idle", "busy") else ():
                    self.driver.run(gpu, metadata["uid"], 13222, 57 if container["image"] == "busy" else 0)

        images = {container["image"] for container in apps}
        phase = "Pending" if "unpullable" in images else "Succeeded" if images == {"completing"} else "Running"
        if phase != "Succeeded":
            self._held[metadata["uid"]] = free[:peak]
            self.kubelet.pods[metadata["namespace"], metadata["name"]] = listed
        status = {
            "phase": phase,
            "conditions": [
                *pod["status"].get("conditions", []),
                {
                    "type": "Ready",
                    "status": str(images <= {"idle", "busy"}),
                    "lastTransitionTime": objects.timestamp(now),
                },
            ],
            "startTime": objects.timestamp(now),
            "initContainerStatuses": [_status(container, now) for container in inits],
            "containerStatuses": [_status(container, now) for container in apps],
        }
        self._plane.set_status(pod, **status)


def _status(container, now):
    name = container["name"]
    return {
        "crashing": objects.waiting(name, "CrashLoopBackOff", 390),
        "unpullable": objects.waiting(name, "ImagePullBackOff"),
        "completing": objects.exited(name, 0, now, now),
    }.get(container["image"], objects.running(name, now))


def manifest(path, image, gpus=1, **spec):
    """A pod for the real API server."""
    container = objects.container("main", {NVIDIA: gpus} if gpus else {}, image=image)
    return objects.pod(path, {}, 0, containers=[container], **spec)


def controller(kind, path, pod_spec, **spec):
    """A Deployment, StatefulSet or Job."""
    namespace, name = path.split("/")
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"template": template, **selector, **spec},
    }
