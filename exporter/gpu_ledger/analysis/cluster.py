"""The cluster role's analysis: one step from the last report and the cluster as it is now to the next report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from gpu_ledger.analysis.causes import cause_of, holders_matter
from gpu_ledger.analysis.demand import Demand, Demands
from gpu_ledger.analysis.dra.cluster import Claims
from gpu_ledger.analysis.fit import Fleet
from gpu_ledger.analysis.hardware import model_of
from gpu_ledger.analysis.lifecycle import stuck
from gpu_ledger.analysis.owners import tags_of, with_owners
from gpu_ledger.analysis.rejections import Rejections, rejections
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.analysis.shortfall import nearest_to_fitting
from gpu_ledger.analysis.system_pods import Trouble, plugin_troubles
from gpu_ledger.analysis.tally import Tally, count
from gpu_ledger.analysis.verdicts import Verdicts, judge
from gpu_ledger.analysis.waits import (
    PodClock,
    WorkloadClock,
    WorkloadKey,
    advance_pod_clock,
    advance_workload_clocks,
    waited,
)
from gpu_ledger.model import Cause, Cluster, Durations, Pod, Queued, Tags, Verdict


class Request(Struct, frozen=True):
    pod: Pod
    resource: str
    units: float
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
    requests: tuple[Request, ...] = ()
    waiting: tuple[Waiting, ...] = ()
    workload_waits: Mapping[WorkloadKey, float] = {}
    queued: tuple[Queued, ...] = ()
    supplies: tuple[Supply, ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()
    rejected: tuple[Rejections, ...] = ()
    troubles: tuple[Trouble, ...] = ()
    namespace_tags: Mapping[str, Tags] = {}
    tally: Tally = Tally()
    verdicts: Verdicts = Verdicts()
    wait_target: float | None = None
    pod_clocks: Mapping[str, PodClock] = {}  # by UID
    workload_clocks: Mapping[WorkloadKey, WorkloadClock] = {}


def analyse_cluster(
    last: ClusterReport,
    cluster: Cluster,
    resources: GpuResources,
    now: float,
    elapsed: float,
    durations: Durations,
    carried: Sequence[str] = (),
) -> ClusterReport:
    """`carried` has the keys of the labels to carry along."""
    claims = Claims(cluster, resources, now, durations)
    cluster, resources = with_owners(claims.cluster, carried), claims.resources
    demands = Demands(cluster, resources, now, durations)
    waiting: list[Waiting] = []
    blocked: list[tuple[Demand, Waiting]] = []
    pod_clocks = {}
    for demand in demands.groups:
        for resource in demand.pod.gpus:
            cause = cause_of(demand, resource, complete=cluster.complete)
            for pod in demand.pods:
                clock = advance_pod_clock(last.pod_clocks.get(pod.uid), now, queued=cause is Cause.QUEUED)
                pod_clocks[pod.uid] = clock
                waiting.append(Waiting(pod, resource, cause, waited(pod, now, clock)))
            if cluster.complete and holders_matter(demand, cause):
                blocked.append((demand, min(waiting[-len(demand.pods) :], key=_oldest_first)))

    asking = [pod for pod in cluster.pods if pod.gpus]
    seen = [*cluster.departed, *asking]  # a pod in both is further along in the first
    longest = _longest_waits(waiting)
    bound = (pod for pod in seen if pod.node)
    workload_clocks = advance_workload_clocks(last.workload_clocks, longest, bound, now, durations.replacement_gap)

    queued = tuple(demands.queued_without_pods(cluster))
    supplies = tuple(_supplies(demands.fleet, resources))
    around = {found.name: tags_of(carried, found.labels) for found in cluster.namespaces}
    untagged = tags_of(carried)
    waits = [((w.pod.namespace, w.resource, w.cause, w.pod.tags), w.pod.units(w.resource), w.seconds) for w in waiting]
    for work in queued:
        tags = around.get(work.namespace, untagged)
        waits += [((work.namespace, name, Cause.QUEUED, tags), units, elapsed) for name, units in work.gpus.items()]
    places = ((supply.node, supply.resource) for supply in supplies)
    known = {pod.key for pod in asking if not pod.node}
    misspelt = (pod for demand in demands.groups for pod in demand.pods if pod.key not in known)
    troubles = tuple(plugin_troubles(demands.fleet.rooms, resources, now, offers_known=cluster.dra.current))
    tally = count(last.tally, seen, last.pod_clocks, waits, places, elapsed, durations.counter_retention)
    unqueued = ((wait.pod, wait.seconds) for wait in waiting if wait.cause is not Cause.QUEUED)
    verdicts = judge(last.verdicts, asking, unqueued, tally.just_bound, _models(demands), elapsed, durations)
    return ClusterReport(
        requests=tuple(
            Request(pod, resource, pod.units(resource), stuck(pod, resource, now, durations) if pod.node else None)
            for pod in (*asking, *misspelt)
            if not pod.finished
            for resource in pod.gpus
        ),
        waiting=tuple(waiting),
        workload_waits={key: max(now - workload_clocks[key].since, 0) for key in longest},
        queued=queued,
        supplies=supplies,
        shortfalls=_shortfalls(blocked),
        rejected=tuple(rejections(asking)),
        troubles=troubles,
        namespace_tags={name: tags for name, tags in around.items() if any(value for _, value in tags)},
        tally=tally,
        verdicts=verdicts,
        wait_target=durations.wait_target,
        pod_clocks=pod_clocks,
        workload_clocks=workload_clocks,
    )


def _models(demands: Demands) -> Callable[[Pod], str]:
    """By its node's labels or, while it waits, by those of all the nodes that it could run on."""
    of_node = {room.node.name: model_of(room.node) for room in demands.fleet.rooms}
    of_pod = {pod.uid: model for demand in demands.groups for model in [demand.model] for pod in demand.pods}
    return lambda pod: of_node.get(pod.node, "") if pod.node else of_pod.get(pod.uid, "")


def _longest_waits(waiting: Sequence[Waiting]) -> dict[WorkloadKey, float]:
    longest: dict[WorkloadKey, float] = {}
    for wait in waiting:
        if wait.cause is not Cause.QUEUED:
            key = WorkloadKey(wait.pod.namespace, wait.pod.workload, wait.resource)
            longest[key] = max(longest.get(key, 0), wait.seconds)
    return longest


def _shortfalls(blocked: Sequence[tuple[Demand, Waiting]]) -> tuple[Shortfall, ...]:
    together: defaultdict[tuple[Fleet, str], list[tuple[Demand, Waiting]]] = defaultdict(list)
    for demand, oldest in sorted(blocked, key=lambda pair: _oldest_first(pair[1])):
        together[demand.fleet, oldest.resource].append((demand, oldest))
    nearest: dict[tuple[str, str], Shortfall] = {}
    for (_, resource), pairs in together.items():
        for room, units, position in nearest_to_fitting([demand for demand, _ in pairs], resource):
            found = Shortfall(room.node.name, resource, units, pairs[position][1])
            key = found.node, resource
            nearest[key] = min(nearest.get(key, found), found, key=lambda s: (s.units, _oldest_first(s.waiting)))
    return tuple(nearest.values())


def _oldest_first(waiting: Waiting) -> tuple[float, str, str]:
    return -waiting.seconds, waiting.pod.namespace, waiting.pod.name


def _supplies(fleet: Fleet, resources: GpuResources) -> Iterator[Supply]:
    for room in fleet.rooms:
        for name in room.gpu_resources(resources):
            amounts = (source.get(name, 0) for source in (room.node.capacity, room.node.allocatable, room.reserved))
            yield Supply(room.node.name, name, *amounts)
