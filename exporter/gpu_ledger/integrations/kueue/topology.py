"""The nodes that Kueue's topology-aware scheduling excludes for a resource, and the work that fills them."""

import re
from collections import Counter
from collections.abc import Sequence

from gpu_ledger import words
from gpu_ledger.explain.facts import Facts
from gpu_ledger.explain.finding import Finding
from gpu_ledger.integrations.kueue.queues import NEVER, Flavor, KueueQuota
from gpu_ledger.model.quotas import QueuedJob
from gpu_ledger.model.work import key_of
from gpu_ledger.plans.commands import Shell, Step
from gpu_ledger.quotas.held_back import HeldBack, Reason
from gpu_ledger.scheduling.node_info import NodeInfo

# Kueue counts a node that has no room for even one pod, under only one of the resources that it lacks.
_EXCLUDED = re.compile(r'resource "([^"]{1,320})": (\d{1,9})')
_TOTAL = re.compile(r"Total nodes: (\d{1,9}); excluded: ")
_FIT = re.compile(r"allows to fit only (\d{1,9}) out of \d{1,9} pod")
_MOST_NODES = 50  # whose pods are looked at


def diagnose(work: HeldBack, facts: Facts) -> Finding | None:
    total = _TOTAL.search(work.message) if work.reason is Reason.UNKNOWN else None
    if total is None or work.quota is None:
        return None
    excluded = {name: int(count) for name, count in _EXCLUDED.findall(work.message, total.end())}
    if not excluded:
        return None
    counts = words.listing([f"{count} for lack of {name}" for name, count in excluded.items()])
    text = f"Kueue places it by topology. Of {words.count(int(total[1]), 'node')}, it excludes {counts}."
    nodes = _nodes(work, facts) if facts.cluster.complete else []
    for resource in excluded:
        if resource in work.pod.gpus:
            continue
        if found := _beside_free_gpus(work, resource, nodes, text):
            return found
    for resource in excluded:
        if resource in work.gpus and (found := _not_preempted(work, resource, nodes, text, facts)):
            return found
    text += " A node whose GPUs are taken can be counted under another resource that it also lacks."
    return Finding("", text, lambda shell: Step("Free or add nodes.", [shell.gpu_ledger("status")]))


def _flavors(work: HeldBack) -> set[str]:
    return {limit.key.flavor for option in work.options for limit in option.charges if limit.key.resource in work.gpus}


def _nodes(work: HeldBack, facts: Facts) -> list[NodeInfo]:
    """Those of its flavors that its pods select."""
    if work.pod.scheduling is None:
        return []
    names = _flavors(work)
    flavors = [each for each in facts.cluster.quotas.others if isinstance(each, Flavor) and each.name in names]
    matching = facts.pending.filters.filtered(work.pod.scheduling.placement).matching
    selected = facts.pending.index.select(matching)
    return [info for info in selected if any(_is_of(info, flavor) for flavor in flavors)]


def _is_of(info: NodeInfo, flavor: Flavor) -> bool:
    return all(info.node.labels.get(key) == value for key, value in flavor.labels)


def _would_be_enough(work: HeldBack, nodes: Sequence[NodeInfo]) -> bool:
    """Whether these nodes' free GPUs could take all the pods that do not fit."""
    fit = _FIT.search(work.message)
    placed = int(fit[1]) if fit else 0
    return all(
        sum(info.free(name) for info in nodes) >= work.gpus.get(name, 0) - placed * units
        for name, units in work.pod.gpus.items()
    )


def _beside_free_gpus(work: HeldBack, resource: str, nodes: Sequence[NodeInfo], lead: str) -> Finding | None:
    pod = work.pod
    need = pod.requests.get(resource, 0)
    with_gpus = (info for info in nodes if all(info.free(name) >= units for name, units in pod.gpus.items()))
    full = [info for info in with_gpus if info.free(resource) < need <= info.allocatable(resource)]
    if not (full and _would_be_enough(work, full)):
        return None
    name = full[0].node.name
    text = (
        f"{lead} The GPUs are free on {words.count(len(full), 'node')}, such as {name}, where other pods leave less "
        f"than the {words.amount(resource, need)} that each of its pods requests."
    )
    held = Counter[str]()
    for info in full[:_MOST_NODES]:
        for each in info.pods:
            held[words.workload(*key_of(each))] += each.requests.get(resource, 0)
    most = [f"{who} ({words.amount(resource, amount)})" for who, amount in held.most_common(3) if amount]
    # The cluster exporter does not keep the names of pods without GPUs.
    if most and held.total() >= sum(info.requested.get(resource, 0) for info in full[:_MOST_NODES]):
        text += f" The largest requests there are those of {words.listing(most)}."
    advice = f"Move those pods off the GPU nodes, pack them onto fewer nodes, or request less {resource}."
    return Finding("topology", text, lambda shell: Step(advice, [shell.kubectl("describe", f"node/{name}")]))


def _not_preempted(work: HeldBack, resource: str, nodes: Sequence[NodeInfo], lead: str, facts: Facts) -> Finding | None:
    queue = facts.quotas.limits.quotas.get(work.quota) if work.quota else None
    if not isinstance(queue, KueueQuota) or queue.preemption.within_cluster_queue != NEVER:
        return None
    flavors = _flavors(work)
    admitted = (job for job in facts.cluster.quotas.jobs if job.reservation and job.reservation.quota == queue.name)
    lower = [job for job in admitted if job.priority < work.priority and _held(job, resource, flavors)]
    held = sum(_held(job, resource, flavors) for job in lower)
    free = sum(max(info.free(resource), 0) for info in nodes)
    if not lower or held + free < work.gpus[resource]:
        return None
    names = words.listing([words.workload(job.namespace, job.workload) for job in lower])
    text = (
        f"{lead} Work of lower priority holds {held} {resource}: {names}. {words.quota(queue.name)} does not preempt "
        "it, because its preemption.withinClusterQueue is Never."
    )

    def step(shell: Shell) -> Step:
        advice = "Wait for that work to end, or set spec.preemption.withinClusterQueue to LowerPriority."
        return Step(advice, [shell.on_quota("edit", queue.name)])

    return Finding("topology", text, step)


def _held(job: QueuedJob, resource: str, flavors: set[str]) -> int:
    usage = job.reservation.usage if job.reservation else ()
    return sum(amount for key, amount in usage if key.resource == resource and key.flavor in flavors)
