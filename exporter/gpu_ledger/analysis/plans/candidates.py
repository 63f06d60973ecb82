"""What removing a reclaimable holder would disrupt, and so whether a waiting workload may have it removed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Struct

from gpu_ledger.analysis.owners.index import OwnerIndex, OwnerKey
from gpu_ledger.analysis.plans.reclaimable import Holder
from gpu_ledger.analysis.plans.removal import stop_level, stopped_with, unseen_replicas
from gpu_ledger.analysis.scheduling.neighbours import selects
from gpu_ledger.model.owners import DisruptionBudget
from gpu_ledger.model.pods import Pod

NO_PRIORITY = -(2**63)
UNREAD_BUDGET = DisruptionBudget("", "", (), allowed=0)
"""Stands for every budget while none can be read."""


class Disruption(Struct, frozen=True):
    """Of stopping some pods. A stuck pod serves nobody, so neither its priority nor a budget protects it."""

    working: Sequence[Pod]  # those that may be
    priority: int  # the highest among those in service
    guarded: frozenset[tuple[DisruptionBudget, str]]  # each pod's UID, with a budget that selects it


class Candidate(Struct, frozen=True, eq=False):
    holder: Holder
    family: OwnerKey
    stopped: Sequence[Pod]
    working: Sequence[Pod]
    unseen: int  # replicas that were not read, and may be working too
    priority: int
    guarded: frozenset[tuple[DisruptionBudget, str]]
    harm: tuple[bool, int]  # stuck before idle, and low priority before high
    rank: tuple[object, ...]  # the holder's

    @property
    def pod(self) -> Pod:
        return self.holder.pod

    @property
    def removable(self) -> bool:
        """By a workload whose priority is high enough."""
        return not (self.working or self.unseen) and Disruptions().allow([self])


class Disruptions:
    """The pods that plans stop, counted against their PodDisruptionBudgets."""

    def __init__(self) -> None:
        self._pods: defaultdict[DisruptionBudget, Counter[str]] = defaultdict(Counter)

    def add(self, candidate: Candidate) -> None:
        for budget, uid in candidate.guarded:
            self._pods[budget][uid] += 1

    def remove(self, candidate: Candidate) -> None:
        for budget, uid in candidate.guarded:
            self._pods[budget][uid] -= 1
            if not self._pods[budget][uid]:
                del self._pods[budget][uid]

    def exceeded(self, candidates: Iterable[Candidate]) -> DisruptionBudget | None:
        if not (guarded := {entry for candidate in candidates for entry in candidate.guarded}):
            return None
        added = Counter(budget for budget, uid in guarded if uid not in self._pods[budget])
        over = (budget for budget, _ in guarded if len(self._pods[budget]) + added[budget] > budget.allowed)
        return min(set(over), key=str, default=None)

    def allow(self, candidates: Iterable[Candidate]) -> bool:
        return self.exceeded(candidates) is None


class Candidates:
    def __init__(
        self, owners: OwnerIndex, budgets: Sequence[DisruptionBudget] | None, holder: Callable[[Pod], Holder]
    ) -> None:
        self._owners, self._holder = owners, holder
        self._budgets: defaultdict[str, list[DisruptionBudget]] = defaultdict(
            list if budgets is not None else lambda: [UNREAD_BUDGET]
        )
        for budget in budgets or ():
            self._budgets[budget.namespace].append(budget)
        self._levels: dict[Hashable, tuple[Sequence[Pod], Disruption]] = {}
        self._by_pod: dict[tuple[str, str], Candidate] = {}

    def of(self, holder: Holder) -> Candidate:
        if (candidate := self._by_pod.get(key := holder.pod.key)) is None:
            candidate = self._by_pod[key] = self._candidate(holder)
        return candidate

    def _candidate(self, holder: Holder) -> Candidate:
        pod = holder.pod
        if (level := stop_level(pod, self._owners)) not in self._levels:
            stopped = stopped_with(pod, self._owners)
            self._levels[level] = stopped, self._disruption(stopped)
        (stopped, others), own = self._levels[level], self._disruption([pod])
        return Candidate(
            holder=holder,
            family=self._owners.family(pod),
            stopped=stopped,
            working=others.working,
            unseen=unseen_replicas(pod, self._owners),
            priority=(priority := max(own.priority, others.priority)),
            harm=(holder.in_service, priority),
            rank=holder.rank,
            guarded=others.guarded if own.guarded <= others.guarded else own.guarded | others.guarded,
        )

    def _disruption(self, pods: Iterable[Pod]) -> Disruption:
        working, priority, guarded = [], NO_PRIORITY, set()
        for pod in (pod for pod in pods if pod.node):
            holder = self._holder(pod) if pod.gpus else None
            if not (holder.reclaimable if holder else pod.membership.coordinator):
                working.append(pod)
            elif holder is None or holder.in_service:
                priority = max(priority, pod.priority) if holder else priority
                guarded |= {(b, pod.uid) for b in self._budgets[pod.namespace] if selects(b.selector, pod.labels)}
        return Disruption(working, priority, frozenset(guarded))
