"""The real roles, with the scenes in place of their sources."""

from collections.abc import Iterable
from itertools import chain
from typing import Generic, TypeVar

import msgspec

from gpu_ledger.analysis.counters import LONGEST_WATCHED_STEP
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.analysis.survey import Survey
from gpu_ledger.demo import scenes
from gpu_ledger.demo.objects import NVIDIA, stable_uuid
from gpu_ledger.metrics.catalogue import POD_STATE, Metric
from gpu_ledger.metrics.collect import Sample, node_samples
from gpu_ledger.model import HOST, Allocations, Assignment, Card, Cluster, Device, Durations, Health, Pod, Process, View
from gpu_ledger.roles import Clock, ClusterRole, NodeRole
from gpu_ledger.sources.kubernetes.decode import decode_node
from gpu_ledger.sources.kubernetes.kueue import decode_queued
from gpu_ledger.sources.kubernetes.pods import decode_pod
from gpu_ledger.sources.prometheus.usage import Series, usage_from

_Value = TypeVar("_Value")
_MIB = 2**20
_HISTORY = 2 * 3600


class _Feed(Generic[_Value]):
    """A source that gives what the play last put in it."""

    buffered = True
    optional_health = ()

    def __init__(self, source: str, value: _Value) -> None:
        self._value = value
        self.health = Health(source, up=False, last_success=None)

    def put(self, value: _Value, now: float) -> None:
        self._value = value
        self.health = Health(self.health.source, up=True, last_success=now)

    def read(self) -> _Value:
        return self._value


class _Machine:
    """One node's kubelet and cards, and the agent that reads them."""

    def __init__(self, name: str, hardware: scenes.Hardware | None, clock: Clock) -> None:
        self._hardware = hardware
        self._pods: _Feed[tuple[tuple[Pod, ...], bool]] = _Feed("kubernetes", ((), False))
        self._kubelet: _Feed[Allocations | None] = _Feed("kubelet", None)
        self._driver: _Feed[tuple[Card, ...]] = _Feed("nvml", ())
        self.agent = NodeRole(name, self._pods, self._kubelet, self._driver, Durations(), clock)

    def run(self, pods: list[tuple[Pod, scenes.Load]], now: float) -> None:
        count = self._hardware.cards if self._hardware else 0
        uuids = [f"GPU-{stable_uuid(f'{self.agent.name}/{index}')}" for index in range(count)]
        free, assigned, loads = iter(uuids), [], {}
        for pod, load in pods:
            for resource in pod.gpus:
                device = Device(resource, next(free) if resource == NVIDIA else "0000:04:00.0")
                loads[device.id] = pod, load
                if resource in pod.containers[-1].requests:  # the kubelet does not list init containers
                    assigned.append(Assignment(pod.namespace, pod.name, pod.containers[-1].name, device))
        self._pods.put((tuple(pod for pod, _ in pods), True), now)
        self._kubelet.put(Allocations(tuple(assigned), frozenset(Device(NVIDIA, uuid) for uuid in uuids)), now)
        if self._hardware:
            self._driver.put(tuple(_card(uuid, self._hardware, loads.get(uuid)) for uuid in uuids), now)


def _card(uuid: str, hardware: scenes.Hardware, held: tuple[Pod, scenes.Load] | None) -> Card:
    processes = [Process(pid, graphics_only=True, memory=4 * _MIB, owner=HOST) for pid in (1201, 1874)]  # Xorg
    load = held[1] if held else scenes.Load()
    if held and load.memory_mib:
        processes.append(Process(4000, False, load.memory_mib * _MIB, load.utilization or None, held[0].cgroup_uid))
    return Card(
        uuid,
        hardware.model,
        driver="simulated",
        utilization=load.utilization,
        memory_used=(10 + load.memory_mib) * _MIB,
        memory_total=hardware.memory_mib * _MIB,
        power=hardware.idle_watts + load.utilization * (hardware.peak_watts - hardware.idle_watts),
        processes=tuple(processes),
    )


class Play:
    """A role made of the cluster role and every node's agent. It is also their clock."""

    ready = True
    max_interval = float("inf")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._epoch, self._began = clock.time(), clock.monotonic()
        self._resources = GpuResources()
        self._api: _Feed[Cluster | None] = _Feed("kubernetes", None)
        self._machines = [_Machine(name, hardware, self) for name, hardware in scenes.HARDWARE.items()]
        self.cluster = ClusterRole(self._api, self._resources, Durations(), self)
        self.agents = [machine.agent for machine in self._machines]
        # Live through some history first, so that idle times and the ledger have something to show.
        for elapsed in range(-_HISTORY, 0, int(LONGEST_WATCHED_STEP)):
            self._step_to(elapsed)

    def time(self) -> float:
        return self._epoch + self._elapsed

    def monotonic(self) -> float:
        return self._elapsed

    def step(self) -> Iterable[Sample]:
        return self._step_to(self._clock.monotonic() - self._began)

    def survey(self) -> Survey:
        """What the command line would see now, with a Prometheus that has just scraped the agents."""
        samples = [sample for agent in self.agents for sample in node_samples(agent.name, agent.report)]

        def series(metric: Metric) -> Series:
            found = (sample for sample in samples if sample.metric is metric)
            return [(dict(zip(metric.labels, s.labels, strict=True)), s.value) for s in found if s.value is not None]

        usage = usage_from([(labels, self.time()) for labels, _ in series(POD_STATE)], series)
        cluster = self._api.read()
        assert cluster
        return Survey(View(cluster, self.time(), usage), self._resources, Durations())

    def _step_to(self, elapsed: float) -> Iterable[Sample]:
        self._elapsed = elapsed
        scene = scenes.scene(self._epoch, elapsed)
        nodes = tuple(decode_node(msgspec.json.encode(node)) for node in scene.nodes)
        pods = [(decode_pod(msgspec.json.encode(pod), self._resources), load) for pod, load in scene.pods]
        queued = (decode_queued(msgspec.json.encode(work), self._resources) for work in scene.queued)
        self._api.put(Cluster(nodes, tuple(pod for pod, _ in pods), queued=tuple(filter(None, queued))), self.time())
        for machine in self._machines:
            machine.run(
                [(pod, load) for pod, load in pods if pod.node == machine.agent.name and not pod.finished], self.time()
            )
        return chain(self.cluster.step(), *(agent.step() for agent in self.agents))
