"""The join: who holds which card, and in what state."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from gpu_ledger.analysis.cards import Inventory
from gpu_ledger.analysis.lifecycle import askers, by_status, done
from gpu_ledger.analysis.use import RecentWork, Use, unseen, use_of
from gpu_ledger.model import ContainerKind, Durations, NodeFacts, Pod, State, Verdict, Workload


class Holder(Struct, frozen=True):
    """One container's hold on one card or, with an empty `gpu`, on units whose card cannot be named."""

    namespace: str
    name: str
    container: str
    resource: str
    gpu: str


class Holding(Struct, frozen=True):
    holder: Holder
    uid: str
    workload: Workload
    phase: str
    verdict: Verdict
    allocated: int | None  # units that the kubelet is known to have handed over
    unlisted: int  # units that are reserved, and missing from the kubelet's list
    gpus: float | None  # its share of `gpu`
    utilization: float | None
    memory: int | None


def join(
    facts: NodeFacts, inventory: Inventory, work: RecentWork, now: float, durations: Durations
) -> Iterator[Holding]:
    pods = {pod.key: pod for pod in facts.pods}
    listed = _listed(facts, inventory, pods)
    unlisted = _unlisted(facts, listed)
    sharers = Counter(holder.gpu for holder in listed if holder.gpu)

    for holder in [*listed, *(holder for holder in unlisted if holder not in listed)]:
        pod = pods.get((holder.namespace, holder.name))
        containers = pod.containers if pod else ()
        container = next((c for c in containers if c.name == holder.container and holder.resource in c.requests), None)

        if holder.gpu:
            cgroup_uid = pod.cgroup_uid if pod else None
            use = use_of(inventory.cards[holder.gpu], cgroup_uid, work, sole=sharers[holder.gpu] == 1)
        elif holder in listed:
            use = unseen("unsupported_device")
        elif facts.allocations is None:
            use = unseen("kubelet_down")
        elif pod and any(owner == pod.cgroup_uid and gpu not in sharers for gpu, owner in work):
            use = Use(Verdict(State.ACTIVE))
        else:
            use = unseen("not_listed")

        if use.verdict.state is State.ACTIVE:
            verdict = use.verdict
        elif not facts.pods_current:
            verdict = Verdict(State.UNKNOWN, "api_down")
        elif pod is None or container is None:
            verdict = Verdict(State.UNKNOWN, "pod_not_found")
        else:
            verdict = by_status(pod, container, holder.resource, now, durations) or use.verdict

        # The kubelet keeps an init container's devices for its pod, and never lists them.
        kept = container and container.kind is ContainerKind.INIT and (container.running or done(container))
        yield Holding(
            holder=holder,
            uid=pod.uid if pod else "",
            workload=pod.workload if pod else Workload("", ""),
            phase=pod.phase if pod and facts.pods_current else "Unknown",
            verdict=verdict,
            allocated=listed[holder] or (unlisted[holder] if kept and facts.allocations else None),
            unlisted=unlisted[holder],
            gpus=1 / sharers[holder.gpu] if holder.gpu else None,
            utilization=None if verdict.state is State.UNKNOWN else use.utilization,
            memory=use.memory,
        )


def _listed(facts: NodeFacts, inventory: Inventory, pods: dict[tuple[str, str], Pod]) -> Counter[Holder]:
    listed: Counter[Holder] = Counter()
    for assignment in facts.allocations.assigned if facts.allocations else ():
        pod = pods.get((assignment.namespace, assignment.pod))
        if pod is None or not pod.finished:  # before 1.34, the kubelet can go on listing a finished pod
            device = assignment.device
            gpu = inventory.whole.get(device, "")
            listed[Holder(assignment.namespace, assignment.pod, assignment.container, device.resource, gpu)] += 1
    return listed


def _unlisted(facts: NodeFacts, listed: Counter[Holder]) -> Counter[Holder]:
    reserved: Counter[Holder] = Counter()
    for pod in facts.pods:
        for resource in () if pod.finished else pod.gpus:
            for container, units in askers(pod, resource):
                reserved[Holder(pod.namespace, pod.name, container.name, resource, "")] = units
    for holder, units in listed.items():
        reserved[Holder(holder.namespace, holder.name, holder.container, holder.resource, "")] -= units
    return +reserved
