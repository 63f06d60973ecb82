"""Plans for all waiting workloads, in order of priority, size and age. A holder or a free GPU is in one plan only."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gpu_ledger.model.owners.index import OwnerKey
from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.model.work import PlanKey
from gpu_ledger.plans.actions.single_pods import created_again
from gpu_ledger.plans.admitter import Admitter
from gpu_ledger.plans.candidates import Candidate
from gpu_ledger.plans.draft import Draft
from gpu_ledger.plans.effort import Bounds
from gpu_ledger.plans.plan import Demand, Plan, Planning
from gpu_ledger.plans.protection import Waiter
from gpu_ledger.plans.rivals import against_rivals
from gpu_ledger.plans.stock import Stock
from gpu_ledger.scheduling.bitsets import Bits, Ceilings
from gpu_ledger.scheduling.gangs import Ranks, Unscheduled
from gpu_ledger.scheduling.node_info import NodeInfo, footprint, lacking, slots
from gpu_ledger.scheduling.pending import PendingGroup
from gpu_ledger.scheduling.room import Room


def make_plans(
    demands: Sequence[Demand],
    waits: Sequence[Unscheduled],
    stock: Stock,
    bounds: Mapping[str, Bounds],
    positions: Mapping[str, int],
) -> Planning:
    """`bounds` are by namespace, and `positions` by node."""
    planner = _Planner(demands, stock, bounds)
    in_order = _in_order(demands)
    plans = {demand.key: plan for demand in in_order if (plan := planner.plan(demand))}
    by_key = {demand.key: demand for demand in demands}
    plans, contested = against_rivals(plans, by_key, waits, planner.stopped, positions)
    return Planning(plans, planner.given_up, contested, planner.admitter.not_modelled)


def _in_order(demands: Sequence[Demand]) -> list[Demand]:
    """Among pods of one priority, the scheduler starts whichever fits first. Held-back work keeps its queue's order."""
    by_age = sorted(demands, key=lambda demand: (demand.order, demand.key))
    of_pods = (demand for demand in by_age if not demand.held_back)
    smallest_first = iter(sorted(of_pods, key=lambda demand: (-demand.priority, _least_units(demand))))
    return [demand if demand.held_back else next(smallest_first) for demand in by_age]


def _least_units(demand: Demand) -> int:
    """The fewest GPU units that the scheduler would give it at once. Without a PodGroup, it binds a gang pod by pod."""
    sizes = [group.pod.gpu_units for group, _ in demand.replicas]
    for gang in demand.gangs:
        if gang.pod_group:
            sizes.append(sum(group.pod.gpu_units * len(pods) for group, pods in gang.needed))
        else:
            sizes += [group.pod.gpu_units for group, _ in gang.needed if group.pod.gpus]
    return min(sizes, default=0)


class _Planner:
    def __init__(self, demands: Sequence[Demand], stock: Stock, bounds: Mapping[str, Bounds]) -> None:
        self._stock, self.admitter, self._bounds = stock, Admitter(stock.quota), bounds
        self.given_up: set[PlanKey] = set()
        self._served: set[OwnerKey] = set()  # a plan would be of no use if another stopped its workload
        self.stopped: set[str] = set()  # by UID
        self._taken_actions: set[int] = set()  # by `id`. Many holders can share one.
        self._freed_by: dict[int, list[PlanKey]] = {}
        self._removing: set[PlanKey] = set()
        # These two only save work. They hold what has become impossible, and more plans cannot change that.
        self._hopeless: set[int] = set()
        sizes: defaultdict[str, set[int]] = defaultdict(set)
        for name, amount in (size for demand in demands for group, _ in demand.ranks for size in _sizes(group)):
            sizes[name].add(amount)
        self._most_free = {name: Ceilings(amounts) for name, amounts in sizes.items()}

    def plan(self, demand: Demand) -> Plan | None:
        bounds = self._bounds[demand.key[0]]
        if not bounds.plans_left:
            self.given_up.add(demand.key)
            return None
        own = demand.families - self._served
        self._served |= own
        bounds.next_workload()
        draft = Draft(self._stock, Waiter(demand.priority, demand.families, self._served), bounds)
        typical = self._stock.families.isdisjoint(own)
        for gang in demand.gangs:
            if all(self._may_fit(draft, ranks) for ranks in gang.needed):
                before = draft.mark()
                if not all(self._place(draft, ranks) for ranks in gang.needed):
                    draft.undo(before)
        for group, pods in demand.replicas:
            ranks = Ranks(group, [pod for pod in pods if pod.uid not in self.stopped])
            if id(group) in self._hopeless or self._place(draft, ranks):
                continue
            if typical and not (group.rules or draft.gave_up):
                self._hopeless.add(id(group))
        for work in demand.held_back:
            self.admitter.admit(draft, work, typical=typical)
        if draft.placed:
            draft.prune()
        if not self.admitter.confirm(draft, demand.held_back):
            draft.undo()
        if draft.gave_up:
            self.given_up.add(demand.key)
        if not draft.placed:
            self._served -= own
            return None
        bounds.plans_left -= 1
        return self._finish(demand, draft)

    def _nodes(self, group: PendingGroup) -> Bits:
        nodes = group.filtered.eligible
        for name, amount in _sizes(group):
            nodes &= ~self._most_free[name].below(amount)
        return nodes

    def _may_fit(self, draft: Draft, ranks: Ranks) -> bool:
        group, pods = ranks
        if not self.stopped.isdisjoint(pod.uid for pod in pods):
            return False
        relieved = self._stock.offer(group.index, draft.priority).relieved
        return slots(relieved.free, self._nodes(group), footprint(group.pod), len(pods)) == len(pods)

    def _place(self, draft: Draft, ranks: Ranks) -> bool:
        return draft.place(ranks, self._nodes(ranks.group))

    def _finish(self, demand: Demand, draft: Draft) -> Plan:
        after = dict.fromkeys(self.admitter.finish(demand.key, draft, demand.held_back))
        leaving: list[Pod] = []
        placed: list[tuple[Pod, str]] = []
        parts: dict[tuple[str, str], list[Candidate]] = {}
        removed = draft.victims_by_node()
        for node, spots in sorted(draft.by_node().items()):
            group, pods = spots[0].group, [spot.pod for spot in spots]
            node_info = group.index.node_infos[node]
            if _relies_on_others(group, node, pods, removed[node]):
                after |= dict.fromkeys(self._freed_by.get(node, ()))
                leaving += self._stock.leaving.get(node, ())
            placed += [(pod, node_info.node.name) for pod in pods]
            parts |= _parts(pods, removed[node], node_info)
            for name, ceilings in self._most_free.items():
                ceilings.lower(node, self._stock.most_free(group.index, node, name))
        if not demand.held_back:
            parts[placed[0][0].key] += _on_other_nodes(removed, draft)

        victims = sorted(draft.victims, key=lambda victim: victim.holder.rank)
        self._record_removals(demand.key, removed, victims)
        removes = bool(victims) or not self._removing.isdisjoint(after)
        if removes:
            self._removing.add(demand.key)
        mixed = any(len(gang.needed) > 1 for gang in demand.gangs)
        return Plan(
            holders=[victim.holder for victim in victims],
            placed=placed,
            parts={key: [victim.holder for victim in part] for key, part in parts.items()},
            after=list(after),
            leaving=leaving,
            replaced=created_again([(victim.pod, victim.action) for victim in victims]),
            order_matters=mixed and self._stock.room.order_matters(draft.placed),
            removes=removes,
            may_be_too_large=draft.may_be_too_large,
        )

    def _record_removals(
        self, key: PlanKey, by_node: Mapping[int, Sequence[Candidate]], victims: Sequence[Candidate]
    ) -> None:
        for node, there in by_node.items():
            if there:
                self._freed_by.setdefault(node, []).append(key)
        for victim in victims:
            if id(victim.action) not in self._taken_actions:
                self._taken_actions.add(id(victim.action))
                self.stopped.update(pod.uid for pod in victim.action.also_stops)


def _relies_on_others(group: PendingGroup, node: int, pods: Sequence[Pod], victims: Sequence[Candidate]) -> bool:
    """Whether the pods also need room that earlier plans free, or that terminating pods leave."""
    freed = group.index.node_infos[node].counting((victim.pod for victim in victims), -1)
    if lacking(pods[-1], freed.counting(pods[:-1])):
        return True
    return group.has_rules and not victims and not Room().fits(group, node)


def _on_other_nodes(removed: Mapping[int, Sequence[Candidate]], draft: Draft) -> list[Candidate]:
    """The holders that only a rule between pods puts in the way."""
    hosts = {spot.node for spot in draft.placed}
    return [victim for node, there in removed.items() if node not in hosts for victim in there]


def _sizes(group: PendingGroup) -> Iterable[tuple[str, int]]:
    pod = group.pod
    return ((name, pod.requests[name]) for name in (*pod.gpus, "cpu", "memory") if name in pod.requests)


def _parts(
    pods: Sequence[Pod], victims: Sequence[Candidate], node_info: NodeInfo
) -> dict[tuple[str, str], list[Candidate]]:
    """Each of a node's pods gets the next holders that it needs."""
    parts: dict[tuple[str, str], list[Candidate]] = {}
    left = list(victims)
    for pod in pods:
        part = parts[pod.key] = []
        while left and (pod is pods[-1] or lacking(pod, node_info)):
            part.append(left.pop(0))
            node_info = node_info.counting([part[-1].pod], -1)
        node_info = node_info.counting([pod])
    return parts
