"""Variants of the large cluster: with every feature in use, and with every GPU handed out through DRA."""

import time
from collections.abc import Iterator, Mapping

from benchmarks import large_cluster, large_queues
from benchmarks.large_cluster import GPUS, MODELS, PODS_A_NODE
from gpu_ledger.demo import claims
from gpu_ledger.demo.objects import NVIDIA, Object

_MEMORY = "80Gi", "80Gi", "24Gi", "48Gi"  # of each model
_SELECTORS = 80


class Plain:
    resource = NVIDIA
    groups: tuple[str, ...] = ()  # the API groups that it serves

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes

    def node(self, number: int) -> Object:
        return large_cluster.node(number)

    def changed(self, pod: Object) -> Object:
        return pod

    def claim(self, pod: Object, number: int) -> Object | None:
        """For a pod of the plain cluster."""
        return None

    def other_lists(self) -> Mapping[str, list[Object]]:
        """By plural."""
        return {}


class Everything(Plain):
    """Quotas, queues, each workload's Deployment and ReplicaSet, and anti-affinity on one workload in five."""

    groups = "apps", "kueue.x-k8s.io"

    def changed(self, pod: Object) -> Object:
        app = pod["metadata"]["labels"]["app.kubernetes.io/name"]
        if int(app.rpartition("-")[2]) // PODS_A_NODE % 5 == 0:
            term = {"labelSelector": {"matchLabels": {"app.kubernetes.io/name": app}}}
            terms = [term | {"topologyKey": "kubernetes.io/hostname"}]
            pod["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return pod

    def other_lists(self) -> Mapping[str, list[Object]]:
        found = {"deployments": [], **large_queues.lists(self.nodes)}
        for number in range(0, self.nodes * PODS_A_NODE, 20):
            pod = self.changed(large_cluster.pod(number, self.nodes))
            metadata, [owner] = pod["metadata"], pod["metadata"]["ownerReferences"]
            spec = {"replicas": 20, "template": {"spec": {"containers": pod["spec"]["containers"]}}}
            app = {"namespace": metadata["namespace"], "name": metadata["labels"]["app.kubernetes.io/name"]}
            owned = {"name": owner["name"], "ownerReferences": [owner | {"kind": "Deployment", "name": app["name"]}]}
            for kind, own in (("Deployment", app), ("ReplicaSet", app | owned)):
                item = {
                    "apiVersion": "apps/v1",
                    "kind": kind,
                    "metadata": own,
                    "spec": spec,
                    "status": {"replicas": 20},
                }
                found[f"{kind.lower()}s"].append(item)
        return found


class Dra(Plain):
    """Each GPU pod has its own claim. The waiting ones have 80 different selectors."""

    resource, groups = claims.DRIVER, ("resource.k8s.io",)

    def node(self, number: int) -> Object:
        node = super().node(number)
        del node["status"]["capacity"][NVIDIA], node["status"]["allocatable"][NVIDIA]
        return node

    def changed(self, pod: Object) -> Object:
        resources = pod["spec"]["containers"][0]["resources"]
        return claims.claiming(pod, pod["metadata"]["name"]) if resources["limits"].pop(NVIDIA, None) else pod

    def claim(self, pod: Object, number: int) -> Object | None:
        metadata, units = pod["metadata"], pod["spec"]["containers"][0]["resources"]["limits"].get(NVIDIA)
        path, since = f"{metadata['namespace']}/{metadata['name']}", time.time() - 3600
        if units and (node := pod["spec"].get("nodeName")):
            return claims.allocated(claims.claim(path, since), node, f"gpu-{number // self.nodes}")
        least = number // 20 % _SELECTORS + 1
        where = f"device.capacity['{claims.DRIVER}'].memory.compareTo(quantity('{least}Gi')) >= 0"
        return claims.claim(path, since, where, count=int(units)) if units else None

    def other_lists(self) -> Mapping[str, list[Object]]:
        numbers = range(self.nodes * (GPUS + 1))
        made = (self.claim(large_cluster.pod(number, self.nodes), number) for number in numbers)
        return {
            "deviceclasses": [claims.device_class()],
            "resourceslices": list(self._slices()),
            "resourceclaims": list(filter(None, made)),
            "resourceclaimtemplates": [],
        }

    def _slices(self) -> Iterator[Object]:
        for number in range(self.nodes):
            node, model = large_cluster.node_name(number), number % len(MODELS)
            yield claims.resource_slice(
                node,
                *(
                    claims.device(f"gpu-{at}", _MEMORY[model], productName=MODELS[model], uuid=f"{node}/{at}")
                    for at in range(GPUS)
                ),
            )


SHAPES = {"plain": Plain, "everything": Everything, "DRA": Dra}
