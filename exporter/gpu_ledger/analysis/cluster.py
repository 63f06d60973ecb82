"""The cluster role's analysis: who asks for what, who is stuck, who waits."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec import Struct

from gpu_ledger.analysis import fit
from gpu_ledger.analysis.causes import cause_of
from gpu_ledger.analysis.lifecycle import stuck
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.analysis.shortfall import shortfall
from gpu_ledger.model import Cause, Cluster, Durations, Placement, Pod, Verdict

Gates = Mapping[str, float]
"""When each waiting pod, by UID, was last seen behind a scheduling gate. The API does not record its release."""


class Request(Struct, frozen=True):
    pod: Pod
    resource: str
    units: int
    stuck: Verdict | None


class Waiting(Struct, frozen=True):
    pod: Pod
    resource: str
    cause: Cause
    seconds: float


class Supply(Struct, frozen=True):
    node: str
    resource: str
    capacity: int
    allocatable: int
    reserved: int


class Shortfall(Struct, frozen=True):
    node: str
    resource: str
    units: int
    waiting: Waiting


class ClusterReport(Struct, frozen=True):
    requests: tuple[Request, ...]
    waiting: tuple[Waiting, ...]
    supplies: tuple[Supply, ...]
    shortfalls: tuple[Shortfall, ...]
    gates: Gates


def analyse_cluster(
    cluster: Cluster, gates: Gates, resources: GpuResources, now: float, durations: Durations
) -> ClusterReport:
    rooms = fit.rooms(cluster)
    asking = [pod for pod in cluster.pods if pod.gpus and not pod.finished]
    unscheduled = [pod for pod in asking if not pod.node and pod.deadline is None]
    gates = {pod.uid: now if pod.gated else gates[pod.uid] for pod in unscheduled if pod.gated or pod.uid in gates}

    waiting: list[Waiting] = []
    nearest: dict[tuple[str, str], Shortfall] = {}
    for alike in _group_alike(unscheduled):
        sample = alike[0]
        eligible = [room for room in rooms if fit.eligible(sample.placement or Placement(), room.node)]
        for resource in sample.gpus:
            cause = cause_of(sample, resource, eligible, complete=cluster.complete)
            group = [Waiting(pod, resource, cause, _waited(pod, gates, now)) for pod in alike]
            waiting += group
            if cluster.complete and cause not in (Cause.QUEUED, Cause.PREEMPTING):
                for found in _shortfalls(min(group, key=_oldest_first), eligible):
                    key = found.node, resource
                    nearest[key] = min(nearest.get(key, found), found, key=_nearest_first)

    return ClusterReport(
        requests=tuple(
            Request(pod, resource, units, stuck(pod, resource, now, durations) if pod.node else None)
            for pod in asking
            for resource, units in pod.gpus.items()
        ),
        waiting=tuple(waiting),
        supplies=tuple(supply for room in rooms for supply in _supplies(room, resources)),
        shortfalls=tuple(nearest.values()),
        gates=gates,
    )


def _group_alike(pods: Sequence[Pod]) -> list[list[Pod]]:
    """Pods that ask for the same in the same places share one answer."""
    groups: defaultdict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        groups[frozenset(pod.requests.items()), pod.placement, pod.gated, pod.nominated].append(pod)
    return list(groups.values())


def _waited(pod: Pod, gates: Gates, now: float) -> float:
    since = pod.since if pod.gated else gates.get(pod.uid, pod.since)
    return 0 if since is None else max(now - since, 0)


def _shortfalls(waiting: Waiting, eligible: Sequence[fit.Room]) -> Iterator[Shortfall]:
    if any(not fit.lacking(waiting.pod, room) for room in eligible):
        return  # there is room for it, so no holder is what keeps it out
    for room in eligible:
        if units := shortfall(waiting.pod, waiting.resource, room):
            yield Shortfall(room.node.name, waiting.resource, units, waiting)


def _oldest_first(waiting: Waiting) -> tuple[float, str, str]:
    return -waiting.seconds, waiting.pod.namespace, waiting.pod.name


def _nearest_first(found: Shortfall) -> tuple[int, float, str, str]:
    return found.units, *_oldest_first(found.waiting)


def _supplies(room: fit.Room, resources: GpuResources) -> Iterator[Supply]:
    node = room.node
    for name in {*node.capacity, *node.allocatable, *room.reserved}:
        if name in resources:
            amounts = (source.get(name, 0) for source in (node.capacity, node.allocatable, room.reserved))
            yield Supply(node.name, name, *amounts)
