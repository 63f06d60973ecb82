"""What a waiting workload needs, and the holders whose removal would give it that."""

from collections.abc import Mapping, Sequence, Set

from msgspec import Struct

from gpu_ledger.model.owners.index import OwnerKey
from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.model.work import PlanKey
from gpu_ledger.plans.reclaimable import Holder
from gpu_ledger.quotas.held_back import HeldBack
from gpu_ledger.scheduling.gangs import Gang, Ranks


class Demand(Struct, frozen=True):
    """The pods of one workload that could start if holders left."""

    key: PlanKey
    priority: int  # of its pods
    order: tuple[int, float, str]  # the lowest is served first
    families: frozenset[OwnerKey]  # of its own pods
    gangs: Sequence[Gang] = ()  # each starts whole or not at all
    replicas: Sequence[Ranks] = ()  # each pod starts alone
    held_back: Sequence[HeldBack] = ()  # these need quota too

    @property
    def ranks(self) -> Sequence[Ranks]:
        return [*self.replicas, *(ranks for gang in self.gangs for ranks in gang.needed)]


class Plan(Struct, frozen=True):
    holders: Sequence[Holder]  # the most wasteful first. None of them can be left out.
    placed: Sequence[tuple[Pod, str]]  # each pod that would start, and a node with room for it
    parts: Mapping[tuple[str, str], Sequence[Holder]]  # by waiting pod
    after: Sequence[PlanKey]  # earlier plans that free some of its room or quota, or whose pods would take those
    leaving: Sequence[Pod]  # terminating pods that free some of it too
    replaced: Sequence[Pod]  # holders that their owners create again, once the plan is carried out
    order_matters: bool  # the room is enough only if the scheduler places the pods well
    removes: bool  # it, or an earlier plan that it relies on, names holders
    may_be_too_large: bool  # the search for fewer holders was cut short
    rival: PlanKey | None = None  # another workload that could use that room, and may get it


class Planning(Struct, frozen=True):
    plans: Mapping[PlanKey, Plan] = {}
    given_up: Set[PlanKey] = frozenset()  # not every node or holder was tried for these workloads
    contested: Mapping[PlanKey, PlanKey] = {}  # those without a plan because another workload would take the room
    not_modelled: Mapping[PlanKey, str] = {}  # those without a plan because of a feature of a queue
