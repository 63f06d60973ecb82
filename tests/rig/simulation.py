"""Both analyses on a fake clock, seen through the exposition."""

import json

from gpu_ledger.analysis.cluster import analyse_cluster
from gpu_ledger.analysis.node import NodeReport, analyse_node
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.demo import objects
from gpu_ledger.demo.objects import NVIDIA
from gpu_ledger.metrics.collect import cluster_samples, node_samples
from gpu_ledger.metrics.exposition import render
from gpu_ledger.model import HOST, Allocations, Assignment, Card, Cluster, Device, Durations, NodeFacts, Process
from gpu_ledger.sources.kubernetes.decode import decode_node, decode_pod
from tests.rig.exporter import Metrics

NOW = 1_790_000_000
MINUTE, HOUR, MIB = 60, 3600, 2**20
LONG_AGO = NOW - 24 * HOUR
RESOURCES = GpuResources()
XORG = Process(1201, graphics_only=True, memory=8 * MIB, owner=HOST)


def decoded(pod):
    return decode_pod(json.dumps(pod).encode(), RESOURCES)


def holder(name="app", gpus=1, since=LONG_AGO, on="a", asks=None, **spec):
    return objects.pod(f"ml/{name}", ({NVIDIA: gpus} if gpus else {}) | (asks or {}), since, on, **spec)


def waiter(name="next", gpus=1, since=NOW - HOUR, **spec):
    return holder(name, gpus, since, on="", **spec)


def cluster_report(items, now=NOW, gates=None, complete=True):
    nodes = tuple(decode_node(json.dumps(item).encode()) for item in items if item["kind"] == "Node")
    pods = tuple(decoded(item) for item in items if item["kind"] == "Pod")
    return analyse_cluster(Cluster(nodes, pods, complete), gates or {}, RESOURCES, now, Durations())


def cluster_metrics(*items, **options):
    return Metrics(render(cluster_samples(cluster_report(items, **options))).decode())


def process(pod, percent=0, mib=4000, pid=5000):
    """Of that pod, or one that cannot be traced for None."""
    return Process(pid, False, mib * MIB, percent / 100 or None, pod and pod["metadata"]["uid"])


class Agent:
    def __init__(self, gpus=1):
        self.now = NOW
        self.pods, self.assigned, self.cards = {}, [], {}
        self.api_up = self.kubelet_up = self.driver_up = True
        self.report = NodeReport()
        for index in range(gpus):
            self.load(index)
        self.offered = {Device(NVIDIA, uuid) for uuid in self.cards}

    def put(self, pod, *gpus):
        """Add or replace a pod, and have the kubelet list it with these cards (indexes) or device IDs."""
        name = pod["metadata"]["name"]
        self.pods[name] = decoded(pod)
        for gpu in gpus:
            device = Device(NVIDIA, gpu if isinstance(gpu, str) else f"GPU-{gpu}")
            self.assigned.append(Assignment("ml", name, "main", device))
        return pod

    def remove(self, name):
        self.pods.pop(name, None)
        self.assigned = [assignment for assignment in self.assigned if assignment.pod != name]

    def load(self, gpu, *processes, **figures):
        usual = {
            "utilization": sum(p.utilization or 0 for p in processes),
            "memory_used": 10 * MIB + sum(p.memory or 0 for p in processes),
            "memory_total": 24564 * MIB,
        }
        uuid = f"GPU-{gpu}"
        self.cards[uuid] = Card(uuid, "A5000", minor=gpu, processes=(XORG, *processes), **usual | figures)

    def step(self, elapsed):
        self.now += elapsed
        facts = NodeFacts(
            pods=tuple(self.pods.values()),
            pods_current=self.api_up,
            allocations=Allocations(tuple(self.assigned), frozenset(self.offered)) if self.kubelet_up else None,
            cards=tuple(self.cards.values()) if self.driver_up else (),
            cards_complete=self.driver_up,
        )
        self.report = analyse_node(self.report, facts, self.now, elapsed, Durations())

    def after(self, seconds=10):
        for _ in range(seconds // 10):
            self.step(10)
        return Metrics(render(node_samples("a", self.report)).decode())
