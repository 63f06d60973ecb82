"""The last stage: whose removal would start each waiting workload. The search runs when a plan is first asked for."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpu_ledger.model.owners.index import OwnerKey
from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.model.work import PlanKey
from gpu_ledger.plans.actions.table import Actions
from gpu_ledger.plans.candidates import Candidate, Candidates
from gpu_ledger.plans.effort import bounds_by_namespace
from gpu_ledger.plans.holders import Holders
from gpu_ledger.plans.plan import Demand, Plan, Planning
from gpu_ledger.plans.planner import make_plans
from gpu_ledger.plans.protection import protection
from gpu_ledger.plans.reclaimable import Holder
from gpu_ledger.plans.stock import Stock
from gpu_ledger.quotas.quotas import Quotas
from gpu_ledger.scheduling.gangs import Unscheduled


@dataclass(frozen=True, eq=False)
class Plans:
    holders: Holders
    quotas: Quotas
    demands: Sequence[Demand]
    rivals: Sequence[Unscheduled]  # the pods that could use freed room
    actions: Actions

    @cached_property
    def candidates(self) -> Candidates:
        snapshot = self.holders.snapshot
        return Candidates(snapshot.owners, self.actions, snapshot.cluster.budgets, self.holders, snapshot.doubts)

    @cached_property
    def planning(self) -> Planning:
        if not self.demands:
            return Planning()
        snapshot = self.holders.snapshot
        stock = Stock(self._removable(), self._leaving(), self.quotas)
        bounds = bounds_by_namespace(self.demands, len(snapshot.node_infos), snapshot.budgets)
        return make_plans(self.demands, self.rivals, stock, bounds, snapshot.positions)

    @property
    def by_workload(self) -> Mapping[PlanKey, Plan]:
        return self.planning.plans

    def too_early(self, key: PlanKey) -> Sequence[Holder]:
        """For a workload without a plan: the holders that would be its plan, but for their allowances and keeps."""
        plan = None if key in self.by_workload else self._without_grace.get(key)
        if plan is None or plan.after or plan.rival:
            return []
        holders = [self.holders.of(holder.pod) for holder in plan.holders]
        return [] if all(holder.reclaimable for holder in holders) else holders

    @cached_property
    def _without_grace(self) -> Mapping[PlanKey, Plan]:
        sooner = self.holders.without_grace()
        if all(self.holders.of(holder.pod).reclaimable for holder in sooner.wasters if holder.reclaimable):
            return {}
        return dataclasses.replace(self, holders=sooner).by_workload

    def with_earlier(self, keys: Iterable[PlanKey]) -> set[PlanKey]:
        """These, and all those that they wait for."""
        found = set(keys)
        unvisited = list(found)
        while unvisited:
            plan = self.by_workload.get(unvisited.pop())
            new = set(plan.after if plan else ()) - found
            unvisited += new
            found |= new
        return found

    def that_change(self, pod: Pod) -> Sequence[PlanKey]:
        """Those that act on this holder's owner."""
        if pod.owner is None or pod.deadline is not None:
            return ()
        return self._by_owner.get(self.holders.snapshot.owners.key(pod), ())

    @cached_property
    def _by_owner(self) -> Mapping[OwnerKey, Sequence[PlanKey]]:
        owners = self.holders.snapshot.owners
        by_owner: defaultdict[OwnerKey, list[PlanKey]] = defaultdict(list)
        for key, plan in self.by_workload.items():
            for owner in {owners.key(holder.pod) for holder in plan.holders if holder.pod.deadline is None}:
                by_owner[owner].append(key)
        return by_owner

    def _leaving(self) -> dict[int, list[Pod]]:
        """Holders that will be gone soon. Otherwise, carrying out a plan would at once get other holders named."""
        snapshot = self.holders.snapshot
        by_node: defaultdict[int, list[Pod]] = defaultdict(list)
        for name, position in snapshot.positions.items():
            for pod in snapshot.nodes.by_node[name].unsettled:
                if (
                    pod.gpus
                    and pod.deadline
                    and abs(snapshot.now - pod.deadline) <= snapshot.durations.terminating_grace
                ):
                    by_node[position].append(pod)
        return dict(by_node)

    def _removable(self) -> Mapping[int, list[Candidate]]:
        positions = self.holders.snapshot.positions
        by_node: defaultdict[int, list[Candidate]] = defaultdict(list)
        for holder in self.holders.wasters:
            if holder.reclaimable and protection(candidate := self.candidates.of(holder)) is None:
                by_node[positions[holder.pod.node]].append(candidate)
        return by_node
