"""Restates a cluster's claims and slices as units on its pods and nodes, so that fit is counted in one way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from gpu_ledger.analysis.pods.claims import (
    gpus_of,
    held_by,
    likeliest_container,
    placeholder_pod,
    with_units,
)
from gpu_ledger.analysis.pods.resources import GpuResources
from gpu_ledger.analysis.pods.status import Unused
from gpu_ledger.analysis.scheduling.dra.failures import SelectorFailure, selector_failure
from gpu_ledger.analysis.scheduling.dra.holdings import Holdings
from gpu_ledger.analysis.scheduling.dra.needs import (
    FAILING_SELECTOR,
    PendingRequest,
    ResourceNames,
    classes_by_extended_name,
    pending_requests,
)
from gpu_ledger.analysis.scheduling.dra.restated import TURN, RestatedNode, with_shares
from gpu_ledger.analysis.scheduling.dra.supply import DeviceSupply
from gpu_ledger.analysis.scheduling.dra.tally import Holders, NodeTally, Tally
from gpu_ledger.analysis.scheduling.events import EventIndex
from gpu_ledger.analysis.scheduling.waits import waited
from gpu_ledger.model.cluster import Cluster, Node
from gpu_ledger.model.dra import MATCHING, ResourceClaim
from gpu_ledger.model.placement import Placement, Requirement, SelectorTerm, Toleration
from gpu_ledger.model.pods import DRA_CLAIMS, ClaimFit, Pod
from gpu_ledger.model.states import Durations

_MOST_DEVICES = 4096  # far above the API's limit for one claim
_WHOLE_TURN = 1024  # more than the pods on a node


class _Waiting(NamedTuple):
    inputs: object
    restated: Pod


class ResolvedClaims:
    """`cluster` and `resources` are the ones to analyse. The rest is for explaining."""

    def __init__(
        self, cluster: Cluster, resources: GpuResources, now: float, durations: Durations, last: "ResolvedClaims | None"
    ) -> None:
        """Only the nodes and waiting pods that have changed since `last` are restated again."""
        dra = cluster.dra
        self.supply: DeviceSupply = DeviceSupply(dra, resources, last.supply if last else None)
        self.cluster, self.resources = cluster, resources
        self.needs: dict[tuple[str, str], list[PendingRequest]] = {}  # by pod
        self.holders: Holders = {}
        self.events = EventIndex(event for event in cluster.events if event.kind == "ResourceClaim")
        self.failures: dict[tuple[str, str], SelectorFailure] = {}  # by pod
        self.tallies: dict[str, Tally] = {}  # by resource
        self._restated: dict[str, RestatedNode] = {}
        self._in_use = dra.current and bool(
            dra.claims or self.supply.gpu_classes or any(p.claims for p in cluster.pods)
        )
        if self._in_use:
            self._resolve(now, durations, last if last and last._in_use else None)

    def _resolve(self, now: float, durations: Durations, last: "ResolvedClaims | None") -> None:
        cluster, dra, supply = self.cluster, self.cluster.dra, self.supply
        self._claims = {(claim.namespace, claim.name): claim for claim in dra.claims}
        self.resources = self.resources.with_classes(supply.gpu_classes)
        self.resources = self.resources.with_classes(_granted(dra.claims, self.resources))

        live = [pod for pod in cluster.pods if pod.claims and not pod.finished]
        unused = list(self._unused(live, now, durations))
        bound = (*(pod for pod in live if pod.node), *unused)
        self._holdings: Holdings = Holdings(
            bound, self._claims, self.resources, supply, last._holdings if last else None
        )
        self.holders = self._holdings.holders

        self._names: ResourceNames = ResourceNames(supply, last._names if last else None)
        templates = {(template.claim.namespace, template.claim.name): template.claim for template in dra.templates}
        self._requesters: Counter[tuple[str, str]] = Counter()
        for pod in (pod for pod in live if not pod.node):
            self.needs[pod.key] = list(
                pending_requests(pod, self._claims, templates, supply, self.resources, self._names)
            )
            self._requesters.update({(pod.namespace, ref.claim) for ref in pod.claims})
        by_plugins = {name for node in cluster.nodes for name, units in node.allocatable.items() if units}
        self._renamed = classes_by_extended_name(supply, by_plugins)

        changed = self._holdings.changed_nodes | (supply.nodes_changed_since(last.supply) if last else set())
        wanted = self._count(last.tallies if last else {}, changed)
        self._restate(last._restated if last else {}, changed)
        self._take_turns(wanted)
        kinds = {name: (each.selection, each.exact, bool(each.partitioned)) for name, each in self.tallies.items()}
        self._context: object = kinds, self._lanes, self._turns, self._renamed, self.resources, supply.published
        self._unchanged: dict[tuple[str, str], _Waiting] = {}
        earlier = last._unchanged if last and last._context == self._context else {}
        pods = tuple([self._pod(pod, earlier) for pod in (*cluster.pods, *unused)])
        self.cluster = replace(cluster, nodes=tuple(map(self._node, cluster.nodes)), pods=pods)

    def _count(self, earlier: Mapping[str, Tally], changed: set[str]) -> Counter[str]:
        """Returns the number of requests that wait for each resource."""
        supply, needs = self.supply, [need for needs in self.needs.values() for need in needs]
        selected = {name: (supply.select(name), tuple[Toleration, ...]()) for name in supply.gpu_classes}
        for need in needs:
            selected[need.resource] = supply.select(need.request.device_class, need.request.selectors), need.tolerations
        self.tallies = {
            name: Tally(*selection, supply, self.holders, earlier.get(name), changed)
            for name, selection in selected.items()
        }
        waiting = (pod for pod in self.cluster.pods if not pod.node and not pod.finished)
        wanted = Counter(need.resource for need in needs)
        wanted.update(self._renamed[name] for pod in waiting for name in pod.requests if name in self._renamed)
        in_lanes = {*wanted, *(need.request.device_class for need in needs)}
        self._lanes = {
            name: [name, *(f"{MATCHING}lane {n} of {name}" for n in range(1, tally.lanes if name in in_lanes else 1))]
            for name, tally in self.tallies.items()
        }
        return wanted

    def _restate(self, earlier: Mapping[str, RestatedNode], changed: set[str]) -> None:
        held = self._holdings.by_node
        counts: defaultdict[str, list[tuple[Sequence[str], NodeTally]]] = defaultdict(list, {node: [] for node in held})
        for name, tally in sorted(self.tallies.items()):
            for node, own in tally.by_node.items():
                counts[node].append((self._lanes[name], own))
        for node, on_node in counts.items():
            restated = earlier.get(node)
            if restated is None or node in changed or restated.counts != on_node:
                restated = RestatedNode(on_node, held.get(node, ()), self.holders, self.tallies)
            self._restated[node] = restated

    def _take_turns(self, wanted: Counter[str]) -> None:
        """How much of a node's turn a pod takes, by the resource that it waits for.

        Two selections that overlap are counted apart, so a plan could promise both the same counters. Where that can
        happen, a node goes either to pods of the commonest selection or to one other pod.
        """
        tallies = {name: self.tallies[name] for name, _ in wanted.most_common()}
        overlapping = {
            node for each in tallies.values() for node in (each.by_node if each.tolerations else each.partitioned)
        }
        usable = {
            name: {node for node in overlapping & tally.by_node.keys() if tally.by_node[node].allocatable}
            for name, tally in tallies.items()
        }
        self._contested = {node for node, takers in Counter(chain(*usable.values())).items() if takers > 1}
        rivals = (name for name, nodes in usable.items() if nodes & self._contested)
        self._turns = {name: _WHOLE_TURN if position else 1 for position, name in enumerate(rivals)}

    def _node_of(self, claim: ResourceClaim) -> str:
        nodes = (self.supply.nodes.get(result.device[:2], "") for result in claim.results or ())
        return claim.node or next(filter(None, nodes), "")

    def _unused(self, live: Sequence[Pod], now: float, durations: Durations) -> Iterator[Pod]:
        in_use = {(pod.namespace, ref.claim) for pod in live if pod.node for ref in pod.claims}
        users: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in (pod for pod in live if not pod.node):
            for ref in pod.claims:
                users[pod.namespace, ref.claim].append(pod)
        for key, claim in self._claims.items():
            if key not in in_use and (node := self._node_of(claim)) and any(gpus_of(claim, self.resources)):
                if pods := users.get(key):
                    fresh = any(waited(pod, now) <= durations.starting_grace for pod in pods)
                    why = Unused.BINDING if fresh else Unused.POD_WAITING
                else:
                    may_be_unlisted = claim.consumers and not self.cluster.complete
                    why = Unused.OTHER if may_be_unlisted else Unused.RELEASED
                yield placeholder_pod(claim, node, why)

    def _pod(self, pod: Pod, earlier: Mapping[tuple[str, str], _Waiting]) -> Pod:
        if pod.finished:
            return pod
        if pod.node:
            return self._restated[pod.node].pods.get(pod.key, pod) if pod.claims else pod
        if not pod.claims and self._renamed.keys().isdisjoint(pod.requests):
            return pod
        own = [(self._claims.get(key := (pod.namespace, ref.claim)), self._requesters[key]) for ref in pod.claims]
        inputs = pod, own, self.needs.get(pod.key)
        known = earlier.get(pod.key)
        restated = known.restated if known and known.inputs == inputs else self._waiting(pod)
        # The rare pods that hold devices already, or whose selector fails, depend on more.
        if pod.key not in self.failures and not any(claim and claim.results for claim, _ in own):
            self._unchanged[pod.key] = _Waiting(inputs, restated)
        return restated

    def _waiting(self, pod: Pod) -> Pod:
        assert pod.scheduling
        needs, held = self.needs.get(pod.key, []), held_by(pod, self._claims, self.resources)
        units = [claimed[:2] for claimed in held]
        parts = [(claimed.resource, 1 / (len(self.holders.get(claimed.device, ())) + 1)) for claimed in held]
        requested: Counter[str] = Counter()
        for need in needs:
            resource, sharers = need.request.device_class, self._requesters[pod.namespace, need.ref.claim]
            units += [(likeliest_container(pod, need.ref.entry, need.request.name), resource)] * min(
                need.units, _MOST_DEVICES
            )
            parts.append((resource, need.units / (sharers if need.ref.claim else 1)))
            # A class's allocatable leaves out the tainted devices that this request can use.
            requested.update(self._in_lanes({need.resource, *[resource] * (not need.tolerations)}, need.units))
        renamed = {name: self._renamed[name] for name in pod.requests.keys() & self._renamed.keys() - {*pod.via_claim}}
        for name, resource in renamed.items():
            units += [(likeliest_container(pod, "", ""), resource)] * min(pod.requests[name], _MOST_DEVICES)
            parts.append((resource, pod.requests[name]))
            requested.update(self._in_lanes([resource], pod.requests[name]))
        if not units:
            return pod

        wanted = {*(need.resource for need in needs), *renamed.values()}
        tallies = [self.tallies[name] for name in wanted]
        # One pod's different requests are counted apart too, so they could be given the same counters.
        compete = len(tallies) > 1 and any(tally.partitioned or tally.tolerations for tally in tallies)
        exact = all(need.exact for need in needs) and all(tally.exact for tally in tallies) and not compete
        if (turn := max((self._turns.get(name, 0) for name in wanted), default=0)) and not pod.scheduling.nominated:
            requested[TURN] = 1 if pod.operated else turn  # a gang must not seem too large for a node
        if failure := selector_failure(pod, needs, self._claims, self.supply):
            self.failures[pod.key], requested[FAILING_SELECTOR], exact = failure, 1, False
        fit = (
            ClaimFit.MISSING if any(need.missing for need in needs) else ClaimFit.COUNTED if exact else ClaimFit.UNSURE
        )
        placement = pod.scheduling.placement
        for ref in pod.claims:
            if (claim := self._claims.get((pod.namespace, ref.claim))) and (node := self._node_of(claim)):
                placement = _only_on(placement, node)
        all_gpus = {need.ref for need in needs} >= {*pod.claims}
        unchecked = tuple(rule for rule in pod.scheduling.unchecked if rule != DRA_CLAIMS or not (all_gpus and exact))
        pod = replace(pod, scheduling=replace(pod.scheduling, claims=fit, placement=placement, unchecked=unchecked))
        return with_shares(with_units(pod, units, requested, (*pod.via_claim, *renamed)), parts)

    def _in_lanes(self, names: Iterable[str], units: int) -> dict[str, int]:
        return {lane: units for name in sorted(names) for lane in self._lanes.get(name, [name])}

    def _node(self, node: Node) -> Node:
        if not (restated := self._restated.get(node.name)):
            return node
        turn = _WHOLE_TURN if node.name in self._contested else _WHOLE_TURN**2
        return restated.node(node, turn if self._contested and restated.counts else 0)


def _granted(claims: Sequence[ResourceClaim], resources: GpuResources) -> set[str]:
    """The other classes through which a GPU driver's devices have been allocated."""
    classes = {request.device_class for claim in claims if claim.results for request in claim.requests}
    others = {name for name in classes if name not in resources}
    return {name for claim in (claims if others else ()) for _, name, _ in gpus_of(claim, resources)}


def _only_on(placement: Placement, node: str) -> Placement:
    here = Requirement("metadata.name", "In", (node,))
    terms = (SelectorTerm(),) if placement.affinity is None else placement.affinity
    return replace(placement, affinity=tuple(replace(t, match_fields=(*t.match_fields, here)) for t in terms))
