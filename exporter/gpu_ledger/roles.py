"""The two roles. Each reads its sources, runs its analysis and returns samples."""

from collections.abc import Iterable
from itertools import chain
from typing import Protocol, TypeVar

from gpu_ledger.analysis.cluster import ClusterReport, analyse_cluster
from gpu_ledger.analysis.node import NodeReport, analyse_node
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.metrics.collect import Sample, cluster_samples, health_samples, node_samples
from gpu_ledger.model import Allocations, Card, Cluster, Durations, Health, NodeFacts, Pod
from gpu_ledger.sources.state_file import StateFile

_Value_co = TypeVar("_Value_co", covariant=True)


class Source(Protocol[_Value_co]):
    def read(self) -> _Value_co: ...

    @property
    def health(self) -> Health:
        """As of the last read."""


class Clock(Protocol):
    """The `time` module, or a simulation of it."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class Role(Protocol):
    def step(self) -> Iterable[Sample]: ...

    @property
    def ready(self) -> bool: ...

    @property
    def max_interval(self) -> float:
        """The longest wait before the next step that loses nothing."""


class ClusterSource(Source[Cluster | None], Protocol):
    @property
    def optional_health(self) -> Iterable[Health]:
        """Of the inputs that the role can do without."""


class ClusterRole:
    max_interval = float("inf")

    def __init__(self, source: ClusterSource, resources: GpuResources, durations: Durations, clock: Clock) -> None:
        self._source = source
        self._resources = resources
        self._durations = durations
        self._clock = clock
        self._last_step: float | None = None
        self.ready = False
        self.report = ClusterReport()

    def step(self) -> Iterable[Sample]:
        cluster = self._source.read()
        health = health_samples("cluster", "", [self._source.health, *self._source.optional_health])
        self.ready = cluster is not None
        if cluster is None:
            self._last_step = None
            return health  # an old picture could name a pod that has since recovered
        now, moment = self._clock.time(), self._clock.monotonic()
        elapsed = 0 if self._last_step is None else moment - self._last_step
        self._last_step = moment
        self.report = analyse_cluster(self.report, cluster, self._resources, now, elapsed, self._durations)
        return chain(cluster_samples(self.report), health)


class Driver(Source[tuple[Card, ...]], Protocol):
    buffered: bool


class NodeRole:
    ready = True  # a broken driver is something to report, and must not hold up a rollout

    def __init__(
        self,
        name: str,
        pods: Source[tuple[tuple[Pod, ...], bool]],
        kubelet: Source[Allocations | None],
        driver: Driver,
        durations: Durations,
        clock: Clock,
        state: StateFile | None = None,
    ) -> None:
        self.name = name
        self._pods = pods
        self._kubelet = kubelet
        self._driver = driver
        self._durations = durations
        self._clock = clock
        self._state = state
        self._last_step: float | None = None
        self.report = NodeReport(clocks=state.load(clock.time()) if state else {})

    @property
    def max_interval(self) -> float:
        # Without the driver's buffer, a reading covers only the last second at most.
        return float("inf") if self._driver.buffered else 1

    def step(self) -> Iterable[Sample]:
        # Slowest first, so that the pods are never older than what they are joined with.
        cards = self._driver.read()
        allocations = self._kubelet.read()
        pods, current = self._pods.read()
        facts = NodeFacts(pods, current, allocations, cards, cards_complete=self._driver.health.up)

        now, moment = self._clock.time(), self._clock.monotonic()
        elapsed = 0 if self._last_step is None else moment - self._last_step
        self._last_step = moment
        self.report = analyse_node(self.report, facts, now, elapsed, self._durations)
        if self._state:
            self._state.update(self.report.clocks, now)
        health = [self._driver.health, self._kubelet.health, self._pods.health]
        return chain(node_samples(self.name, self.report), health_samples("node", self.name, health))

    def close(self) -> None:
        if self._state:
            self._state.save(self.report.clocks, self._clock.time())
