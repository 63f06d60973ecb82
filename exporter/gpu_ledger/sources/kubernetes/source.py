"""What each role, and the command line, read from the API server."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import replace

from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.model import Cluster, Dra, Health, Pod
from gpu_ledger.sources.health import Monitor
from gpu_ledger.sources.kubernetes import autoscalers, dra, kueue
from gpu_ledger.sources.kubernetes.client import Client
from gpu_ledger.sources.kubernetes.compact import Bystander, Bystanders, PodDecoder
from gpu_ledger.sources.kubernetes.decode import decode_namespace, decode_node
from gpu_ledger.sources.kubernetes.maintenance import decode_pause
from gpu_ledger.sources.kubernetes.node_claims import NodeClaims
from gpu_ledger.sources.kubernetes.pods import decode_pod
from gpu_ledger.sources.kubernetes.scope import Scope
from gpu_ledger.sources.kubernetes.watch import ANY_VERSION, Snapshot, Timing, Watch

_Record = TypeVar("_Record")
_MOST_DEPARTED = 50_000  # between two readings
AGENT_TIMING = Timing(first_backoff=8)
"""Thousands lose their connections at once when a server restarts, and must not come back at once."""
_DRA = f"/apis/{dra.GROUP}/{ANY_VERSION}"


class _Watches:
    def __init__(self, *watches: Watch[Any], quiet: bool = False) -> None:
        self._watches = watches
        self._monitor = Monitor("kubernetes", quiet=quiet)

    @property
    def health(self) -> Health:
        return self._monitor.health

    def start(self, timeout: float | None) -> None:
        """Returns when each first list has succeeded or failed, or at the time-out."""
        for watch in self._watches:
            watch.start()
        deadline = None if timeout is None else time.monotonic() + timeout
        for watch in self._watches:
            watch.tried.wait(None if deadline is None else deadline - time.monotonic())

    def close(self) -> None:
        for watch in self._watches:
            watch.stop()


class ClusterWatch(_Watches):
    def __init__(
        self,
        client: Client,
        resources: GpuResources,
        scope: Scope | None = None,
        *,
        asked: bool = False,
        carried: Sequence[str] = (),
    ) -> None:
        """`asked` is for the command line: it reports `problems` itself, and wants every pod and the claims' warnings.

        Otherwise pods are kept compactly, with only the `carried` labels.
        """
        self._scope = scope = scope or Scope()
        self._departed: deque[Pod] = deque(maxlen=_MOST_DEPARTED)
        decode = partial(decode_pod, resources=resources) if asked else PodDecoder(resources, carried)
        self._bystanders = Bystanders()
        self._nodes = [Watch(client, "/api/v1/nodes", decode_node)] if scope.nodes else []
        self._pods: list[Watch[Pod | Bystander]] = [
            Watch(client, path, decode, deleted=self._depart, changed=self._bystanders.changed)
            for path in scope.paths("/api/v1", "pods")
        ]
        self._events = [
            Watch(client, path, autoscalers.decode_scale_up, {"fieldSelector": autoscalers.SELECTOR}, optional=True)
            for path in scope.paths("/api/v1", "events")
        ]
        self._queued = [
            Watch(client, path, partial(kueue.decode_queued, resources=resources), optional=True)
            for path in scope.paths(f"/apis/{kueue.GROUP}/{ANY_VERSION}", "workloads")
        ]
        self._namespaces = Watch(client, "/api/v1/namespaces", decode_namespace, optional=True)
        self._dra: list[Watch[Any]] = [
            Watch(client, path, decoder, optional=True)
            for plural, decoder, namespaced in dra.KINDS.values()
            for path in (scope if namespaced else Scope()).paths(_DRA, plural)
        ]
        self._warnings = [
            Watch(client, path, dra.decode_warning, {"fieldSelector": dra.WARNINGS}, optional=True)
            for path in (scope.paths("/api/v1", "events") if asked else ())
        ]
        self._optional = {source: Monitor(source, quiet=asked) for source in ("events", "kueue", "dra", "namespaces")}
        self.optional_health: list[Health] = []
        self.problems: dict[str, str] = {}  # by source, as of the last read
        optional: list[Watch[Any]] = [*self._events, *self._queued, *self._dra, *self._warnings, self._namespaces]
        super().__init__(*self._nodes, *self._pods, *optional, quiet=asked)

    def list_now(self, progress: Callable[[str], None]) -> None:
        """In this thread, for a reader that wants one picture."""
        for watch in self._watches:
            watch.list_now(progress)

    def read(self) -> Cluster | None:
        claims = [watch.snapshot() for watch in self._dra]  # first, so that no claim is newer than its pod
        nodes = [watch.snapshot() for watch in self._nodes]
        with self._pods[0].lock:  # the only one, where there are any bystanders
            pods, counted = [watch.snapshot() for watch in self._pods], self._bystanders.counted_on(_records(nodes))
        needed: list[Snapshot[Any]] = [*nodes, *pods]
        self.problems = {"kubernetes": _note(self._monitor, needed)}
        self.optional_health = []
        if not all(snapshot.current for snapshot in needed):
            return None
        scale_ups, queued = self._read_optional("events", self._events), self._read_optional("kueue", self._queued)
        # After the snapshots, so that a pod deleted meanwhile is in both, and not in neither.
        departed = tuple(self._departed.popleft() for _ in range(len(self._departed)))
        complete = self._scope == Scope() and not self.problems["kubernetes"]
        self._read_optional("namespaces", [self._namespaces])
        namespaces = self._namespaces.snapshot().records  # even if old, so that an outage cancels nobody's opt-out
        found = scale_ups, queued, departed, self._read_dra(claims), namespaces
        return Cluster(counted, tuple([pod for pod in _records(pods) if isinstance(pod, Pod)]), complete, *found)

    def _read_dra(self, snapshots: Sequence[Snapshot[Any]]) -> Dra:
        """All of it or none: slices without claims would show every device as free."""
        if not any(snapshot.served for snapshot in snapshots):
            return Dra(current=all(watch.tried.is_set() for watch in self._dra))
        self.problems["dra"] = _note(self._optional["dra"], snapshots)
        self.optional_health.append(self._optional["dra"].health)
        if self.problems["dra"]:
            return Dra(current=False)
        return dra.gather((*_records(snapshots), *_records([watch.snapshot() for watch in self._warnings])))

    def _read_optional(self, source: str, watches: Sequence[Watch[_Record]]) -> tuple[_Record, ...]:
        snapshots = [snapshot for watch in watches if (snapshot := watch.snapshot()).served]
        if snapshots:
            self.problems[source] = _note(self._optional[source], snapshots)
            self.optional_health.append(self._optional[source].health)
        return _records([snapshot for snapshot in snapshots if snapshot.current])

    def _depart(self, pod: Pod | Bystander) -> None:
        if isinstance(pod, Pod) and pod.gpus and pod.node:
            self._departed.append(pod)


class NodeWatch(_Watches):
    def __init__(self, client: Client, resources: GpuResources, node: str, pause: Callable[[str], None]) -> None:
        """`pause` gets the label that asks for the driver to be released at once, and later an empty one."""
        itself = {"fieldSelector": f"metadata.name={node}"}
        self._node = Watch(
            client, "/api/v1/nodes", decode_pause, itself, AGENT_TIMING, changed=lambda _, label: pause(label or "")
        )
        self._labels = Monitor("node")
        decode = partial(decode_pod, resources=resources)
        here = {"fieldSelector": f"spec.nodeName={node}"}
        self._pods = Watch(client, "/api/v1/pods", decode, here, AGENT_TIMING)
        self._slices = Watch(client, f"{_DRA}/resourceslices", dra.decode_slice, here, AGENT_TIMING, optional=True)
        self._claims = NodeClaims(client, self._pods, self._slices)
        self._dra = Monitor("dra")
        self.optional_health: list[Health] = []
        super().__init__(self._pods, self._slices, self._node)

    def start(self, timeout: float | None) -> None:
        super().start(timeout)
        self._claims.start(timeout)

    def close(self) -> None:
        super().close()
        self._claims.stop()

    def read(self) -> tuple[tuple[Pod, ...], bool, Dra]:
        """The node's pods, whether they are current, and its slices and claims."""
        pods, slices = self._pods.snapshot(), self._slices.snapshot()
        _note(self._monitor, [pods])
        self.optional_health = []
        problem = slices.problem or self._claims.problem if slices.served else ""
        if slices.served and pods.current:  # or it is down for the same reason as the pods
            _note(self._dra, [replace(slices, problem=problem)])
            self.optional_health.append(self._dra.health)
        if pods.current:
            _note(self._labels, [self._node.snapshot()])
            self.optional_health.append(self._labels.health)
        current = not problem and self._slices.tried.is_set()
        return pods.records, pods.current, Dra(self._claims.of(pods.records), slices.records, current=current)


def _note(monitor: Monitor, snapshots: Sequence[Snapshot[Any]]) -> str:
    if problem := next((snapshot.problem for snapshot in snapshots if snapshot.problem), ""):
        monitor.failed(problem)
    else:
        monitor.succeeded(min(snapshot.heard or 0 for snapshot in snapshots))
    return problem


def _records(snapshots: Sequence[Snapshot[_Record]]) -> tuple[_Record, ...]:
    return tuple(chain.from_iterable(snapshot.records for snapshot in snapshots))
