"""The flavors that Kueue could give to a Workload's pods.

Behind the head of a strict queue, Kueue has not judged a Workload yet. Flavors are then matched as in Kueue 0.19.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from gpu_ledger.integrations.kueue.queues import Flavor, KueueQuota, ResourceGroup
from gpu_ledger.integrations.kueue.verdict import FlavorVerdict
from gpu_ledger.model.cluster import Node
from gpu_ledger.model.placement import Placement, SelectorTerm
from gpu_ledger.model.pods.pod import Amounts
from gpu_ledger.model.quotas import FlavorResource, PodSet
from gpu_ledger.quotas.held_back import AdmissionOption, Alike
from gpu_ledger.quotas.limits import Limit
from gpu_ledger.quotas.system import QueueContext
from gpu_ledger.scheduling.filters import NodeFilters

MOST_OPTIONS = 32


class Ask(NamedTuple):
    """A pod set, and what narrows its choice of flavors."""

    pods: PodSet
    verdict: FlavorVerdict = FlavorVerdict()
    by_topology: bool = False


class Flavors:
    def __init__(self, context: QueueContext) -> None:
        self._context = context
        others = context.cluster.quotas.others
        self._known: Mapping[str, Flavor] = {each.name: each for each in others if isinstance(each, Flavor)}

    def all_have_topology(self, queue: KueueQuota) -> bool:
        """Kueue then places every workload by topology, whether it asks for that or not."""
        flavors = [flavor for group in queue.groups for flavor in self._of(group)]
        return bool(flavors) and all(flavor.has_topology for flavor in flavors)

    def assignments(self, queue: KueueQuota, ask: Ask) -> Iterator[AdmissionOption]:
        """Each choice of flavors for one pod set, in the order in which Kueue tries them."""
        pods = ask.pods
        requests: Amounts = {**(pods.pod.requests if pods.requests is None else pods.requests), "pods": 1}
        groups = [group for group in queue.groups if not requests.keys().isdisjoint(group.resources)]
        assert pods.pod.scheduling
        own = pods.pod.scheduling.placement
        for flavors in islice(product(*(self._suitable(group, own, ask) for group in groups)), MOST_OPTIONS):
            amounts = {
                FlavorResource(flavor.name, name): requests.get(name, 0) * pods.pods
                for group, flavor in zip(groups, flavors, strict=True)
                for name in group.resources
            }
            placement = replace(
                own,
                selector=tuple(sorted({*own.selector, *(label for flavor in flavors for label in flavor.labels)})),
                tolerations=(*own.tolerations, *(each for flavor in flavors for each in flavor.tolerations)),
            )
            placed = replace(pods.pod, scheduling=replace(pods.pod.scheduling, placement=placement))
            charges = self._context.limits.charges(queue.name, amounts)
            yield AdmissionOption(charges, [Alike(self._context.templates.group(placed), pods.pods)])

    def _of(self, group: ResourceGroup) -> list[Flavor]:
        return [self._known[name] for name in group.flavors if name in self._known]

    def _suitable(self, group: ResourceGroup, placement: Placement, ask: Ask) -> list[Flavor]:
        """Where Kueue has judged a flavor, that holds. Its versions differ in how they match labels."""
        flavors = [flavor for flavor in self._of(group) if flavor.name not in ask.verdict.refused]
        by_topology = ask.by_topology and any(flavor.has_topology for flavor in flavors)
        return [
            flavor
            for flavor in flavors
            if flavor.name in ask.verdict.suitable
            or (flavor.has_topology == by_topology and _matches(flavor, placement))
        ]


def _matches(flavor: Flavor, placement: Placement) -> bool:
    """Kueue treats the flavor as a node, and looks only at the labels that the flavor has."""
    labels = dict(flavor.labels)
    terms = [tuple(each for each in term.match_expressions if each.key in labels) for term in placement.affinity or ()]
    relevant = Placement(
        selector=tuple(pair for pair in placement.selector if pair[0] in labels),
        affinity=tuple(map(SelectorTerm, terms)) if terms and all(terms) else None,
        tolerations=(*placement.tolerations, *flavor.tolerations),
    )
    return bool(NodeFilters([Node(flavor.name, labels, flavor.taints, {}, {})]).filtered(relevant).eligible)


def together(parts: Sequence[AdmissionOption]) -> AdmissionOption:
    charges: Counter[Limit] = Counter()
    for part in parts:
        charges.update(part.charges)
    pod_sets = (pods for part in parts for pods in part.pod_sets)
    return AdmissionOption(charges, sorted(pod_sets, key=lambda pods: -pods.group.pod.gpu_units))
