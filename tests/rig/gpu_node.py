"""GPU nodes for the real control plane: each runs the pods bound to it, as far as the API and the sockets can tell.

A container's image says what it does: "crashing", "unpullable", "completing", "idle" or "busy".
"""

import contextlib
import os
import tempfile
import threading
import time
from pathlib import Path

from gpu_ledger.demo import claims, objects, quotas
from gpu_ledger.demo.objects import NVIDIA
from tests.rig.exporter import Exporter
from tests.rig.host import Drm, Host
from tests.rig.kubelet import Kubelet
from tests.rig.nvml import Driver
from tests.rig.programs import eventually

_VIDEO = {"amdgpu": "enc", "i915": "video", "xe": "vcs"}


class Machine:
    """Add cards to `host` and `driver`, `advertise` them, and `join` the cluster."""

    def __init__(self, plane, name, gpus=0):
        self.name = name
        self._plane = plane
        self._temporary = tempfile.TemporaryDirectory()  # pytest's folders are too long for a socket's path
        self.folder = Path(self._temporary.name)
        self.host = Host(self.folder)
        self.driver = Driver(self.folder, gpus, self.host)
        self.kubelet = Kubelet(self.folder / "kubelet.sock").start()
        self._cards = {}  # (resource, ID): the card or partition
        self._published = {}  # the same, by its name in the node's ResourceSlice
        self._held = {}  # pod UID: its devices
        self._running = {}  # pod UID: its processes, each with its card
        self._agents = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def advertise(self, resource, cards):
        """`cards` are by the plugin's IDs."""
        self._cards |= {(resource, name): card for name, card in cards.items()}
        self.kubelet.healthy += [(resource, name) for name in cards]

    def publish(self):
        """The NVIDIA cards, through DRA."""
        self._published = {f"gpu-{gpu.minor}": gpu for gpu in self.driver.gpus}
        devices = (claims.device(name, uuid=gpu.uuid) for name, gpu in self._published.items())
        self._plane.create(claims.resource_slice(self.name, *devices))

    def join(self, labels=None, allocatable=None):
        advertised = [resource for resource, _ in self.kubelet.healthy]
        self._plane.create(
            objects.node(self.name, {r: advertised.count(r) for r in advertised} | (allocatable or {}), labels)
        )
        self._thread.start()
        return self

    def close(self):
        self._closing.set()
        if self._thread.ident:
            self._thread.join()
        for agent in self._agents:  # or it would save its state into the folder while that is removed
            agent.process.kill()
            agent.process.wait()
        self.kubelet.stop()
        self._temporary.cleanup()

    def gpus_of(self, pod):
        return [self._cards[device] for device in self._held[pod["metadata"]["uid"]]]

    def flags(self, kubeconfig):
        return [
            f"--kubeconfig={kubeconfig}",
            f"--node-name={self.name}",
            f"--kubelet-socket={self.kubelet.path}",
            f"--proc-root={self.host.proc}",
            f"--sys-root={self.host.sys}",
        ]

    def environment(self, library):
        variables = {"LD_LIBRARY_PATH": str(library.parent)} if library else {}
        return os.environ | variables | {"NVML_STANDIN": str(self.driver.file)}

    def agent(self, programs, kubeconfig, library, *flags, command=("node",), quick=True):
        arguments = *command, *self.flags(kubeconfig), f"--state-file={self.folder}/state.json", *flags
        self._agents.append(Exporter(programs, self.name, *arguments, env=self.environment(library), quick=quick))
        return self._agents[-1]

    def _loop(self):
        last = time.monotonic()
        while not self._closing.wait(0.3):
            self.host.advance(-last + (last := time.monotonic()))
            with contextlib.suppress(OSError, AssertionError):  # a test may stop the API server or delete a pod
                for pod in self._plane.pods(f"fieldSelector=spec.nodeName={self.name}"):
                    if "deletionTimestamp" in pod["metadata"]:
                        self._release(pod)
                        self._plane.remove(pod)
                    elif "startTime" not in pod["status"] and pod["metadata"]["namespace"] != "gpu-ledger":
                        self._start(pod)

    def _release(self, pod):
        self.kubelet.pods.pop((pod["metadata"]["namespace"], pod["metadata"]["name"]), None)
        self._held.pop(pod["metadata"]["uid"], None)
        for pid, card in self._running.pop(pod["metadata"]["uid"], []):
            if not isinstance(card, Drm):
                self.driver.stop(card, pid)
            self.host.exit(pid)

    def _run(self, uid, card, image):
        if image not in ("idle", "busy"):
            return
        if isinstance(card, Drm):
            self.host.open(pid := self.host.process(uid), card, 180, **{_VIDEO[card.driver]: 0.4 * (image == "busy")})
        else:
            pid = self.driver.run(card, uid, 13222, 57 if image == "busy" else 0)
        self._running.setdefault(uid, []).append((pid, card))

    def _claimed(self, pod):
        names = [entry.get("resourceClaimName") for entry in pod["spec"].get("resourceClaims", [])]
        names += [entry["resourceClaimName"] for entry in pod["status"].get("resourceClaimStatuses", [])]
        names.append(pod["status"].get("extendedResourceClaimStatus", {}).get("resourceClaimName"))
        for name in filter(None, names):
            path = f"/apis/resource.k8s.io/v1/namespaces/{pod['metadata']['namespace']}/resourceclaims/{name}"
            for result in self._plane.call("GET", path)["status"]["allocation"]["devices"]["results"]:
                if not result.get("adminAccess"):
                    yield self._published[result["device"]]

    def _start(self, pod):
        self._release(pod)
        metadata, now = pod["metadata"], time.time()
        inits, apps = pod["spec"].get("initContainers", []), pod["spec"]["containers"]
        taken = [device for devices in self._held.values() for device in devices]
        free = [device for device in self.kubelet.healthy if device not in taken]
        listed, held = {}, []
        for container in (*inits, *apps):
            devices = []
            for resource, count in container["resources"].get("limits", {}).items():
                if any(resource == advertised for advertised, _ in self._cards):
                    available = [device for device in free if device[0] == resource]
                    if len(available) < int(count):
                        status = objects.rejected(pod, resource)["status"] | {"startTime": objects.timestamp(now)}
                        self._plane.set_status(pod, **status)
                        return
                    devices += available[: int(count)]
            held += [device for device in devices if device not in held]
            if container in apps or container.get("restartPolicy") == "Always":  # other init containers are not listed
                free = [device for device in free if device not in devices]
                listed[container["name"]] = devices
                for device in devices:
                    self._run(metadata["uid"], self._cards[device], container["image"])
        for card in self._claimed(pod):
            self._run(metadata["uid"], card, apps[0]["image"])

        images = {container["image"] for container in apps}
        phase = "Pending" if "unpullable" in images else "Succeeded" if images == {"completing"} else "Running"
        if phase != "Succeeded":
            self._held[metadata["uid"]] = held
            self.kubelet.pods[metadata["namespace"], metadata["name"]] = listed
        ready = {
            "type": "Ready",
            "status": str(images <= {"idle", "busy"}),
            "lastTransitionTime": objects.timestamp(now),
        }
        status = {
            "phase": phase,
            "conditions": [*pod["status"].get("conditions", []), ready],
            "startTime": objects.timestamp(now),
            "initContainerStatuses": [_status(container, now) for container in inits],
            "containerStatuses": [_status(container, now) for container in apps],
        }
        self._plane.set_status(pod, **status)


class GpuNode(Machine):
    """Whole NVIDIA cards behind the device plugin."""

    def __init__(self, plane, name, gpus=4, labels=None):
        super().__init__(plane, name, gpus)
        self.advertise(NVIDIA, {gpu.uuid: gpu for gpu in self.driver.gpus})
        self.join(labels)


def _status(container, now):
    name = container["name"]
    return {
        "crashing": objects.waiting(name, "CrashLoopBackOff", 390),
        "unpullable": objects.waiting(name, "ImagePullBackOff"),
        "completing": objects.exited(name, 0, now, now),
    }.get(container["image"], objects.running(name, now))


def manifest(path, image, gpus=1, resource=NVIDIA, **spec):
    """A pod for the real API server."""
    container = objects.container("main", {resource: gpus} if gpus else {}, image=image)
    return objects.pod(path, {}, 0, containers=[container], **spec)


def on(name):
    """The part of a pod's spec that keeps the pod to that node."""
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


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


def limit_gpus(plane, path, gpus, **others):
    """Create a ResourceQuota, and wait until the API server enforces it."""
    quota = quotas.resource_quota(path, gpus, 0)
    quota["spec"]["hard"] |= others
    created = plane.create(quota)["metadata"]
    address = f"/api/v1/namespaces/{created['namespace']}/resourcequotas/{created['name']}"
    eventually(lambda: plane.call("GET", address)["status"].get("used"))
