"""The two roles. Each reads its sources, runs its analysis and returns samples."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Protocol, TypeVar

from gpu_ledger.analysis.clues import gather_clues
from gpu_ledger.analysis.cluster import ClusterReport, analyse_cluster
from gpu_ledger.analysis.node import NodeReport, analyse_node
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.knowledge import Knowledge
from gpu_ledger.metrics.collect import Sample, cluster_samples, health_samples, node_samples
from gpu_ledger.model import Allocations, Clues, Cluster, Dra, Durations, Hardware, Health, NodeFacts, Pod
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
    def knowledge(self) -> Knowledge:
        """As of the last step."""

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

    def __init__(
        self,
        source: ClusterSource,
        resources: GpuResources,
        durations: Durations,
        clock: Clock,
        carried: Sequence[str] = (),
    ) -> None:
        self._carried = carried
        self._source = source
        self._resources = resources
        self._durations = durations
        self._clock = clock
        self._last_step: float | None = None
        self.ready = False
        self.report = ClusterReport()
        self.knowledge = Knowledge(0, ())

    def step(self) -> Iterable[Sample]:
        cluster = self._source.read()
        now, moment = self._clock.time(), self._clock.monotonic()
        sources = self._source.health, *self._source.optional_health
        health = health_samples("cluster", "", sources)
        self.knowledge = Knowledge(now, tuple(("", source) for source in sources), cluster)
        self.ready = cluster is not None
        if cluster is None:
            self._last_step = None
            return health  # an old picture could name a pod that has since recovered
        elapsed = 0 if self._last_step is None else moment - self._last_step
        self._last_step = moment
        self.report = analyse_cluster(
            self.report, cluster, self._resources, now, elapsed, self._durations, self._carried
        )
        return chain(cluster_samples(self.report), health)


class NodeObjects(Source[tuple[tuple[Pod, ...], bool, Dra]], Protocol):
    """The node's pods, whether they are current, and its slices and claims."""

    @property
    def optional_health(self) -> Iterable[Health]: ...


class GpuSource(Protocol):
    buffered: bool

    def read(self, clues: Clues) -> Hardware: ...

    @property
    def health(self) -> Iterable[Health]: ...


class NodeRole:
    ready = True  # a broken driver is something to report, and must not hold up a rollout

    def __init__(
        self,
        name: str,
        objects: NodeObjects,
        kubelet: Source[Allocations | None],
        gpus: GpuSource,
        resources: GpuResources,
        durations: Durations,
        clock: Clock,
        state: StateFile | None = None,
        carried: Sequence[str] = (),
    ) -> None:
        self._carried = carried
        self.name = name
        self._objects = objects
        self._kubelet = kubelet
        self._gpus = gpus
        self._resources = resources
        self._durations = durations
        self._clock = clock
        self._state = state
        self._last_step: float | None = None
        self._clues: Clues | None = None
        self.report = NodeReport(clocks=state.load(clock.time()) if state else {})

    @property
    def max_interval(self) -> float:
        # Without the driver's buffer, a reading covers only the last second at most.
        return float("inf") if self._gpus.buffered else 1

    @property
    def health(self) -> list[Health]:
        return [*self._gpus.health, self._kubelet.health, self._objects.health, *self._objects.optional_health]

    @property
    def knowledge(self) -> Knowledge:
        sources = tuple((self.name, source) for source in self.health)
        return Knowledge(self._clock.time(), sources, agents={self.name: self.report})

    def read(self) -> NodeFacts:
        clues = self._clues or gather_clues(Clues(self.name), self._with(Hardware()), self._resources)
        # Slowest first, so that the pods are never older than what they are joined with.
        facts = self._with(self._gpus.read(clues))
        self._clues = gather_clues(clues, facts, self._resources)
        return facts

    def _with(self, hardware: Hardware) -> NodeFacts:
        allocations = self._kubelet.read()
        pods, current, dra = self._objects.read()
        return NodeFacts(pods, current, allocations, hardware, dra)

    def step(self) -> Iterable[Sample]:
        self.analyse(self.read())
        return chain(node_samples(self.name, self.report), health_samples("node", self.name, self.health))

    def analyse(self, facts: NodeFacts) -> None:
        now, moment = self._clock.time(), self._clock.monotonic()
        elapsed = 0 if self._last_step is None else moment - self._last_step
        self._last_step = moment
        self.report = analyse_node(self.report, facts, self._resources, now, elapsed, self._durations, self._carried)
        if self._state:
            self._state.update(self.report.clocks, now)

    def close(self) -> None:
        if self._state:
            self._state.save(self.report.clocks, self._clock.time())
