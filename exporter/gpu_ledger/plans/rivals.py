"""The scheduler does not know our plans. It gives freed room to whichever waiting pod fits first."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from gpu_ledger.model.pods.pod import DEFAULT_SCHEDULER, Pod
from gpu_ledger.model.work import PlanKey, key_of
from gpu_ledger.plans.plan import Demand, Plan
from gpu_ledger.scheduling.bitsets import Bits, union
from gpu_ledger.scheduling.gangs import Unscheduled
from gpu_ledger.scheduling.node_info import NodeIndex

_MOST_AHEAD = 20


class _Traits(NamedTuple):
    priority: int
    units: int  # of each pod
    in_gang: bool
    planned: bool  # a plan has room for all its pods
    replacement: bool = False  # it is created only once a holder has gone


class _Rival(NamedTuple):
    created: float
    key: PlanKey
    nodes: Bits  # on which its pods fit once the plans' holders are gone


_Rivals = Mapping[_Traits, Sequence[_Rival]]  # the oldest first


def against_rivals(
    plans: Mapping[PlanKey, Plan],
    demands: Mapping[PlanKey, Demand],
    waits: Sequence[Unscheduled],
    stopped: Container[str],
    positions: Mapping[str, int],
) -> tuple[dict[PlanKey, Plan], dict[PlanKey, PlanKey]]:
    """The plans that would start their workloads, and for each of the others the workload that would take its room.

    `plans` are in the order in which they were made. `stopped` has the UIDs of the pods that they stop. `waits` are
    those that could use freed room. `positions` are those of the nodes.
    """
    contested: dict[PlanKey, PlanKey] = {}
    if not any(plan.holders for plan in plans.values()):
        return dict(plans), contested
    while True:  # a workload that loses its plan becomes a rival of the others
        rivals, kept = _rivals(plans, waits, stopped, positions), dict[PlanKey, Plan]()
        for key, plan in plans.items():
            nodes = union(1 << positions[holder.pod.node] for holder in plan.holders)
            checked, taker = _checked(plan, demands[key], nodes, rivals, kept)
            taker = taker or next((contested[earlier] for earlier in plan.after if earlier in contested), None)
            if taker:
                contested[key] = taker
            else:
                kept[key] = checked
        if len(kept) == len(plans):
            return kept, contested
        plans = {key: plan for key, plan in plans.items() if key in kept}


def _rivals(
    plans: Mapping[PlanKey, Plan], waits: Sequence[Unscheduled], stopped: Container[str], positions: Mapping[str, int]
) -> _Rivals:
    removed: defaultdict[int, list[Pod]] = defaultdict(list)
    for holder in (holder for plan in plans.values() for holder in plan.holders):
        removed[positions[holder.pod.node]].append(holder.pod)
    placed = {pod.uid for plan in plans.values() for pod, _ in plan.placed}
    freed_nodes, freed = union(1 << node for node in removed), dict[NodeIndex, NodeIndex]()
    rivals: defaultdict[_Traits, list[_Rival]] = defaultdict(list)
    for wait in waits:
        pods, group = [pod for pod in wait.pods if pod.uid not in stopped], wait.group
        # A gang scheduler binds none of a PodGroup's pods until all of them fit.
        if not pods or (wait.gang and wait.gang.pod_group):
            continue
        if group.index not in freed:
            freed[group.index] = group.index.without(removed)
        if nodes := freed[group.index].with_room(group.allowed & freed_nodes, group.pod):
            planned = all(pod.uid in placed for pod in pods)
            traits = _Traits(group.pod.priority, group.pod.gpu_units, wait.gang is not None, planned)
            rivals[traits].append(_Rival(_created(pods), wait.key, nodes))
    for pod in (pod for plan in plans.values() for pod in plan.replaced):
        traits = _Traits(pod.priority, pod.gpu_units, in_gang=False, planned=False, replacement=True)
        rivals[traits].append(_Rival(_created([pod]), key_of(pod), 1 << positions[pod.node]))
    return {traits: sorted(alike) for traits, alike in rivals.items()}


def _checked(
    plan: Plan, demand: Demand, nodes: Bits, rivals: _Rivals, earlier: Container[PlanKey]
) -> tuple[Plan, PlanKey | None]:
    """The plan with what its rivals add to it, and any workload that would make it useless."""
    pods = [pod for pod, _ in plan.placed if pod.gpus]
    if not (nodes and pods):
        return plan, None
    units, after, may_get_it = max(pod.gpu_units for pod in pods), dict.fromkeys(plan.after), None
    for traits, alike in rivals.items():
        if traits.priority < demand.priority and _wins_by_priority(plan, pods):
            continue
        # A smaller pod takes the room before all of it is free. The only holder's replacement comes too late for that.
        fits_sooner = traits.units < units and not (traits.replacement and len(plan.holders) == 1)
        goes_first = traits.priority > demand.priority or fits_sooner
        for rival in islice(_on(nodes, alike, demand.key), _MOST_AHEAD):
            if traits.planned and rival.key in earlier and (goes_first or demand.gangs):
                after[rival.key] = None
                continue
            # An older gang's pod would take the room, and then only wait for its peers.
            if not traits.planned and (goes_first or (traits.in_gang and rival.created < _created(pods))):
                return plan, rival.key
            may_get_it = may_get_it or rival.key
            break
    return replace(plan, after=list(after), rival=may_get_it), None


def _on(nodes: Bits, rivals: Sequence[_Rival], own: PlanKey) -> Iterator[_Rival]:
    return (rival for rival in rivals if rival.nodes & nodes and rival.key != own)


def _wins_by_priority(plan: Plan, pods: Sequence[Pod]) -> bool:
    """Over a pod of lower priority. Room that is freed bit by bit goes to that pod, unless ours can preempt it."""
    scheduling = pods[0].scheduling
    preempts = scheduling is not None and scheduling.preempts and scheduling.scheduler == DEFAULT_SCHEDULER
    return preempts or len(plan.holders) == 1


def _created(pods: Sequence[Pod]) -> float:
    return min(pod.created or 0 for pod in pods)
