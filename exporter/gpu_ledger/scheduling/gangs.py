"""Gangs: pods that are of no use until a minimum number of them have all started."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpu_ledger.model.owners.index import OwnerIndex
from gpu_ledger.model.owners.workloads import workload_kind, workload_object
from gpu_ledger.model.pods.pod import Amounts, Owner, Pod, Workload
from gpu_ledger.model.work import Stalled
from gpu_ledger.scheduling.bitsets import union, where
from gpu_ledger.scheduling.failure_message import Topic, gang_minimum
from gpu_ledger.scheduling.node_info import footprint, slots
from gpu_ledger.scheduling.pending import PendingGroup, PendingPods
from gpu_ledger.scheduling.pod_rules import Rule
from gpu_ledger.scheduling.room import Room, Spot


class Ranks(NamedTuple):
    """Pods with the same requests and placement rules as the pods of `group`."""

    group: PendingGroup
    pods: Sequence[Pod]


class Gang(Struct, frozen=True, eq=False):
    """A gang that is below its minimum, and has a GPU pod that is not scheduled."""

    workload: Workload  # its PodGroup, if its pods have no workload in common
    pod_group: Owner | None
    minimum: int
    bound: Sequence[Pod]
    needed: Sequence[Ranks]  # to reach the minimum, the hardest to place first
    missing: int  # pods that the minimum counts on, and that do not exist
    assumed: int  # of the needed pods, those that are yet to be created, and are taken to be like the others
    room: int  # for this many of the needed pods, now
    order_matters: bool  # that room is there only if the scheduler places the pods well
    rule: Rule | None  # the pods would all have room, but this rule keeps some of them off those nodes
    most: int | None  # its nodes could hold only this many of its GPU pods, even when empty. None if that is enough.

    @property
    def count(self) -> int:
        return sum(len(ranks.pods) for ranks in self.needed)

    @property
    def fits(self) -> bool:
        return self.room == self.count and not self.missing

    def units(self, resource: str) -> int:
        return sum(pod.gpus.get(resource, 0) for ranks in self.needed for pod in ranks.pods)


class Unscheduled(Stalled, frozen=True, eq=False, kw_only=True):
    """Pods of one workload that the scheduler has not placed, the longest waiting first."""

    group: PendingGroup
    gang: Gang | None = None  # that of the first pod


class GangFinder:
    def __init__(self, pending: PendingPods, owners: OwnerIndex) -> None:
        self._pending, self._owners = pending, owners
        self._groups = {pod.uid: group for group in pending.groups for pod in group.pods}
        # Without the PodGroup, as in a dump of only nodes and pods, the scheduler's messages may show a gang.
        self._reported: dict[tuple[str, Owner], int] = {}
        for pod in (pod for group in pending.groups if Topic.GANG in group.cited for pod in group.pods):
            key = pod.namespace, pod.membership.pod_group or workload_object(pod)
            self._reported[key] = max(self._reported.get(key, 0), gang_minimum(pod.scheduler_message))

    def by_pod(self, pods: Iterable[Pod]) -> Mapping[str, Gang]:
        """The gang of each unscheduled GPU pod that is in one, by UID."""
        unscheduled = (pod for group in self._pending.groups if not group.scheduling.skipped for pod in group.pods)
        waiting = {(key, pod.workload) for pod in unscheduled if (key := self._key(pod))}
        if not waiting:
            return {}
        keys, names = {key for key, _ in waiting}, {name for _, name in waiting}
        members: defaultdict[tuple[str, Owner, str, int], list[Pod]] = defaultdict(list)
        for pod in pods:
            if (pod.operated or pod.workload in names) and (key := self._key(pod)) and key in keys:
                members[key].append(pod)
        gangs = ((pods, self._gang(key[1], key[3], pods)) for key, pods in members.items())
        return {pod.uid: gang for pods, gang in gangs if gang for pod in pods if pod.uid in self._groups}

    def _key(self, pod: Pod) -> tuple[str, Owner, str, int] | None:
        """The namespace, the object and its part that the gang is, and the minimum. A minimum of 0 means all pods."""
        membership, workload = pod.membership, workload_object(pod)
        named = membership.pod_group or workload
        pod_group = self._owners.object(pod.namespace, membership.pod_group)
        stated = pod_group.minimum if pod_group else self._reported.get((pod.namespace, named), 0)
        # Some schedulers give any pod a PodGroup with a minimum of 1, whatever its owner needs.
        if stated > 1:
            return pod.namespace, named, "", stated
        if membership.size:
            return pod.namespace, workload, membership.replica, 0
        kind = workload_kind(pod)
        if kind.gang or membership.ranked:
            owner = self._owners.object(pod.namespace, workload)
            job = pod.owner.name if pod.owner and not kind.gang else ""  # a CronJob's Jobs are separate gangs
            return pod.namespace, workload, job, owner.minimum if owner else 0
        if membership.queued_job:
            return pod.namespace, membership.queued_job, "", 0
        if not stated and not kind.serves and (membership.pod_group or (pod.namespace, named) in self._reported):
            return pod.namespace, named, "", 0
        if not stated and membership.gang:
            return pod.namespace, named, membership.gang, 0
        return None

    def _gang(self, name: Owner, minimum: int, pods: Sequence[Pod]) -> Gang | None:
        pods = [pod for pod in pods if pod.deadline is None and pod.phase != "Failed"]
        unplaced = self._unplaced(pods)
        if not unplaced or unplaced[-1].uid not in self._groups:
            return None
        # A LeaderWorkerSet may create the workers only when the leader has started.
        assumed = 0 if minimum else max(unplaced[-1].membership.size - len(pods), 0)
        unplaced += [replace(unplaced[-1], name=f"{unplaced[-1].name}-{number + 1}") for number in range(assumed)]
        minimum = minimum or len(pods) + assumed
        count = minimum - (len(pods) + assumed - len(unplaced))
        if count <= 0 or minimum <= 1:
            return None
        chosen = unplaced[: max(count, 1 + sum(pod.uid not in self._groups for pod in unplaced))]
        needed = sorted(self._ranks(chosen), key=lambda ranks: hardest_first(ranks.group))
        bound = [pod for pod in pods if pod.node and not pod.finished]
        room, order_matters, rule = _room_for(needed)
        workloads = {pod.workload for pod in pods}
        return Gang(
            workload=workloads.pop() if len(workloads) == 1 else Workload(name.kind, name.name),
            pod_group=unplaced[-1].membership.pod_group,
            minimum=minimum,
            bound=bound,
            needed=needed,
            missing=max(count - len(unplaced), 0),
            assumed=assumed,
            room=room,
            order_matters=order_matters,
            rule=rule,
            most=_most_if_too_few(needed, bound),
        )

    def _unplaced(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those without a GPU come first, since the others cannot stand in for a launcher or a head."""
        unplaced = (pod for pod in pods if pod.scheduling and not pod.scheduling.nominated and not pod.finished)
        return sorted(unplaced, key=lambda pod: (pod.uid in self._groups, not pod.membership.coordinator, pod.name))

    def _ranks(self, pods: Iterable[Pod]) -> Iterator[Ranks]:
        alike: defaultdict[Hashable, list[Pod]] = defaultdict(list)
        for pod in pods:
            assert pod.scheduling
            rules = self._pending.rule_finder.rules(pod)
            alike[frozenset(pod.requests.items()), pod.scheduling.placement, pod.priority, rules].append(pod)
        for same in alike.values():
            yield Ranks(self._groups.get(same[0].uid) or self._pending.group((same[0],)), same)


def hardest_first(group: PendingGroup) -> tuple[int, ...]:
    pod, eligible = group.pod, group.filtered.eligible
    return -pod.gpu_units, eligible.bit_count(), -pod.requests.get("cpu", 0), -pod.requests.get("memory", 0)


def _room_for(needed: Sequence[Ranks]) -> tuple[int, bool, Rule | None]:
    room, placed, rule = Room(), list[Spot](), None
    for group, pods in needed:
        before = len(placed)
        for pod, node in zip(pods, room.spots(group, group.filtered.eligible), strict=False):
            room.add(node, pod)
            placed.append(Spot(pod, group, node))
        if len(placed) - before < len(pods):
            for each in group.rules:
                refused = room.nodes_with_room(replace(group, rules=()), room.refused(each) & group.filtered.eligible)
                rule = rule or next((each for _ in refused), None)
    if rule:
        without_rules = [Ranks(replace(group, rules=()), pods) for group, pods in needed]
        rule = rule if _room_for(without_rules)[0] == sum(len(pods) for _, pods in needed) else None
    return len(placed), room.order_matters(placed), rule


def _most_if_too_few(needed: Sequence[Ranks], bound: Sequence[Pod]) -> int | None:
    """Nodes that are cordoned or not Ready count, and so do unhealthy GPUs, because they may come back."""
    with_gpus = [ranks for ranks in needed if ranks.group.pod.gpus]
    index, hosts = with_gpus[0].group.index, {pod.node for pod in bound if pod.gpus}
    nodes = union(group.filtered.matching & ~group.filtered.tainted for group, _ in with_gpus)
    if hosts:
        nodes |= where(node_info.node.name in hosts for node_info in index.node_infos)
    pods = [pod for pod in bound if pod.gpus] + [pod for ranks in with_gpus for pod in ranks.pods]
    sizes = Counter(tuple(footprint(pod).items()) for pod in pods)
    short = 0
    for group, _ in with_gpus:
        for needs in (footprint(group.pod), {name: group.pod.requests.get(name, 0) for name in group.pod.gpus}):
            as_large = sum(count for size, count in sizes.items() if _covers(dict(size), needs))
            short = max(short, as_large - slots(index.capacity, nodes, needs, as_large))
    return len(pods) - short if short else None


def _covers(size: Amounts, needs: Amounts) -> bool:
    return all(size.get(name, 0) >= amount for name, amount in needs.items())
