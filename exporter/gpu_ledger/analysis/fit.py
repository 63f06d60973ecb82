"""Where a pod may run, and what it lacks there."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from gpu_ledger.model import Amounts, Cluster, Node, Placement, Pod, Requirement, SelectorTerm, Taint, Toleration

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Room(Struct, frozen=True):
    """A node, and what the scheduler counts against it."""

    node: Node
    holders: tuple[Pod, ...]
    reserved: Amounts

    def free(self, resource: str) -> int:
        """Negative when devices went away under running pods."""
        return self.node.allocatable.get(resource, 0) - self.reserved.get(resource, 0)


def footprint(pod: Pod) -> Amounts:
    return {**pod.requests, "pods": 1}


def rooms(cluster: Cluster) -> list[Room]:
    bound: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in cluster.pods:
        if pod.node and not pod.finished:
            bound[pod.node].append(pod)
    result = []
    for node in cluster.nodes:
        reserved: Counter[str] = Counter()
        for pod in bound[node.name]:
            reserved.update(footprint(pod))
        result.append(Room(node, tuple(pod for pod in bound[node.name] if pod.gpus), reserved))
    return result


def lacking(pod: Pod, room: Room) -> Amounts:
    """What would have to be freed for the pod to fit. Empty when it fits."""
    return {name: lack for name, amount in footprint(pod).items() if (lack := amount - room.free(name)) > 0}


def eligible(placement: Placement, node: Node) -> bool:
    return (
        all(node.labels.get(key) == value for key, value in placement.selector)
        and (placement.affinity is None or any(_matches(term, node) for term in placement.affinity))
        and all(
            any(_tolerates(toleration, taint) for toleration in placement.tolerations)
            for taint in node.taints
            if taint.effect in ("NoSchedule", "NoExecute")
        )
    )


def _matches(term: SelectorTerm, node: Node) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_meets(requirement, node.labels) for requirement in term.match_expressions)
        and all(_meets(requirement, {"metadata.name": node.name}) for requirement in term.match_fields)
    )


def _meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator, requirement.values:
        case "In", values:
            return value in values
        case "NotIn", values:
            return value not in values
        case "Exists", _:
            return value is not None
        case "DoesNotExist", _:
            return value is None
        case ("Gt" | "Lt") as operator, (bound,) if value and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound):
            return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    return False


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator == "Exists" or (toleration.operator in ("", "Equal") and toleration.value == taint.value)
