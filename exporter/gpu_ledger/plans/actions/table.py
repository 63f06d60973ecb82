"""Which action frees each holder's GPUs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from gpu_ledger.model.cluster import Cluster
from gpu_ledger.model.owners.index import OwnerIndex
from gpu_ledger.model.owners.kinds import NIM_SERVICE, OwnerKind, Stop, owner_kind
from gpu_ledger.model.pods.pod import Owner, Pod
from gpu_ledger.model.pods.status import UNUSED_CLAIM
from gpu_ledger.plans.actions import scaling, single_pods, whole_owners
from gpu_ledger.plans.actions.action import Action, Stopping, Surroundings, Way, distinct

_FREES_ONLY_ITSELF = (single_pods.delete_claim, single_pods.force_deletion)


class Actions:
    def __init__(self, cluster: Cluster, owners: OwnerIndex, stoppings: Sequence[Stopping]) -> None:
        self._owners, self._stoppings, self._around = owners, stoppings, Surroundings(cluster, owners, stoppings)

    def for_pods(self, pods: Iterable[Pod]) -> list[Action]:
        """Forced deletions come last, so that an owner that the other actions stop does not replace its pod."""
        together: defaultdict[tuple[Way, Hashable, Hashable], list[Pod]] = defaultdict(list)
        for pod in pods:
            together[*self._way(pod), self._owners.key(pod)].append(pod)
        keys = sorted(together, key=lambda key: key[0] is single_pods.force_deletion)
        return [self._action(key[0], together[key]) for key in keys]

    def level(self, pod: Pod) -> Hashable:
        """The actions for two pods at the same level have the same side effects."""
        way, part = self._way(pod)
        if way is scaling.scale_down:
            part = scaling.scaling_level(pod, owner_kind(self._owners.owner(pod)))
        return way, part, self._owners.key(pod), self._owners.gang_names(pod)

    def goes_by_ordinal(self, pod: Pod) -> bool:
        """Whether its action also stops every pod of its owner that has a higher ordinal."""
        return (
            self._way(pod)[0] is scaling.scale_down
            and owner_kind(self._owners.owner(pod)).stop is Stop.SCALE_LAST_FIRST
        )

    def _action(self, way: Way, pods: Sequence[Pod]) -> Action:
        action = way(pods, self._around)
        if way in _FREES_ONLY_ITSELF:
            return action
        also_stops = distinct((*action.also_stops, *self._around.gang_of(action.stops)))
        if way not in (single_pods.delete_pod, single_pods.remove_manifest):
            owner = self._owners.object(*self._owners.key(pods[0]))
            unseen = max(owner.replicas - len(self._owners.members(pods[0])), 0) if owner else 0
            action = replace(action, unseen=unseen)
        return replace(action, also_stops=also_stops)

    def _way(self, pod: Pod) -> tuple[Way, Hashable]:
        """With the part of the pod's owner that one such action covers."""
        owners, owner = self._owners, self._owners.owner(pod)
        kind, known = owner_kind(owner), owners.object(pod.namespace, owner)
        if pod.workload.kind == UNUSED_CLAIM:
            return single_pods.delete_claim, pod.uid
        if pod.deadline is not None:
            return single_pods.force_deletion, pod.uid
        if pod.owner is None or (known and known.finished):
            return single_pods.delete_pod, pod.uid
        if pod.owner.kind == "Node":
            return single_pods.remove_manifest, pod.uid
        if kind.stop is Stop.RUN:
            return whole_owners.end_run, pod.owner
        for stopping in self._stoppings:
            if way := stopping.way(pod, owners):
                return way
        return self._way_by_kind(pod, owner, kind)

    def _way_by_kind(self, pod: Pod, owner: Owner, kind: OwnerKind) -> tuple[Way, Hashable]:
        owners = self._owners
        # In client mode, Spark's driver runs in a notebook or a server, which must not be deleted.
        is_driver = pod.labels.get("spark-role") == "executor" and owner.name.endswith("-driver")
        if kind.stop is None or whole_owners.operator_above(pod, owners) or (owner.kind == "Pod" and not is_driver):
            return whole_owners.edit_by_hand, None
        if kind.stop in (Stop.SCALE_UNREADY_FIRST, Stop.SCALE_LAST_FIRST):
            return scaling.scale_down, None
        if (position := whole_owners.worker_group_position(pod, owners)) is not None:
            return whole_owners.empty_worker_group, position
        if kind is NIM_SERVICE:
            return whole_owners.stop_nim_service, None
        return whole_owners.switch_off, None
