"""Work that comes and goes on a real control plane: pods, and Deployments and gangs under a ResourceQuota."""

import contextlib
import random
import threading
from collections import Counter, deque
from typing import Any

from tests.rig.gpu_node import controller, limit_gpus, manifest

_PODS, _WORKLOADS, _QUOTA = 60, 6, 6
_IMAGES = "busy", "idle", "crashing", "unpullable"


class Churn:
    def __init__(self, plane: Any) -> None:
        self._plane, self._chance, self._done = plane, random.Random(8), threading.Event()
        self.made: Counter[str] = Counter()
        limit_gpus(plane, "limited/gpus", _QUOTA)
        self._thread = threading.Thread(target=self._run, name="churn", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._done.set()
        self._thread.join()

    def _run(self) -> None:
        pods, workloads = deque[str](), deque[str]()
        while not self._done.wait(0.1):
            name, image = f"p{self._chance.getrandbits(48):x}", self._chance.choice(_IMAGES)
            with contextlib.suppress(OSError, AssertionError):  # while the API server is down
                if self._chance.random() < 0.02:
                    self._replace(workloads, _WORKLOADS, self._workload(f"limited/{name}", image))
                else:
                    gpus = self._chance.choice([0, 0, 1, 1, 2])
                    self._replace(pods, _PODS, manifest(f"team-{self._chance.randrange(5)}/{name}", image, gpus))

    def _workload(self, path: str, image: str) -> Any:
        spec = manifest(path, image)["spec"]
        if self._chance.random() < 0.5:
            return controller("Deployment", path, spec, replicas=2)
        spec |= {"restartPolicy": "Never", "subdomain": "ranks"}
        return controller("Job", path, spec, completionMode="Indexed", completions=3, parallelism=3)

    def _replace(self, paths: deque[str], most: int, item: Any) -> None:
        if len(paths) >= most:
            with contextlib.suppress(AssertionError):  # it has gone already
                self._plane.call("DELETE", f"{paths[0]}?propagationPolicy=Background")
            paths.popleft()
        kind, version, metadata = item["kind"], item["apiVersion"], self._plane.create(item)["metadata"]
        api = "/api/v1" if version == "v1" else f"/apis/{version}"
        paths.append(f"{api}/namespaces/{metadata['namespace']}/{kind.lower()}s/{metadata['name']}")
        self.made[f"{kind}s"] += 1
