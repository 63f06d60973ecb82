"""The sentences about a wait that do not depend on its cause. Each cause has its own."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_ledger import words
from gpu_ledger.explain.alternatives import Alternative, Change
from gpu_ledger.explain.causes.capacity import NODES_TOO_SMALL, OTHER_RESOURCE, beyond_any_node
from gpu_ledger.explain.causes.cause import Explanation, Wait
from gpu_ledger.explain.causes.gang import gang_details
from gpu_ledger.explain.causes.node_filters import taints_in_words
from gpu_ledger.explain.causes.placement import PLACEMENT, UNKNOWN, objections
from gpu_ledger.explain.exemptions import would_start
from gpu_ledger.explain.harmless import HarmlessChange
from gpu_ledger.explain.held_back.reasons import evictions
from gpu_ledger.explain.irrelevant import count_without_gpus
from gpu_ledger.explain.playbook import WaitDetails
from gpu_ledger.model.dra import MATCHING
from gpu_ledger.model.pods.resources import vendor_of
from gpu_ledger.model.work import PlanKey
from gpu_ledger.plans.plan import Plan
from gpu_ledger.plans.reclaimable import Holder, is_old_replica
from gpu_ledger.scheduling.bitsets import Bits, lowest
from gpu_ledger.scheduling.failure_message import Topic, failure_reasons
from gpu_ledger.scheduling.filters import node_conditions
from gpu_ledger.scheduling.node_info import footprint
from gpu_ledger.scheduling.node_labels import model_of

_NO_ROOM = ("exhausted", "fragmented", "too_large", "other_resource")
_MOST_NAMED = 8  # the next steps have every holder


def summary(explanation: Explanation, harmless: HarmlessChange | None = None) -> str:
    if explanation.wait.cause is UNKNOWN and not explanation.complete:
        text = "Some nodes or pods cannot be read, so the cause is not known."
        if not explanation.certain:
            return text
        evidence = [finding.evidence for finding in explanation.findings if finding.evidence]
        return " ".join([text, "One obstacle is certain.", explanation.certain.summary(explanation), *evidence])
    sentences = [explanation.wait.cause.summary(explanation)]
    sentences += [finding.evidence for finding in explanation.findings if finding.evidence]
    if harmless:
        sentences.append(f"{harmless.sentence}.")
    if explanation.plan:
        sentences.append(_plan(explanation.plan, explanation.wait))
    elif rival := explanation.contested_by:
        sentences.append(contested(rival))
    elif explanation.scheduler_is_silent:
        scheduler = explanation.wait.group.scheduling.scheduler
        sentences.append(f"Its scheduler, {scheduler}, has reported nothing, so freeing GPUs may not start it.")
    elif stuck := [_with_state(holder) for holder in explanation.stuck_peers]:
        sentences.append(f"The workload is waiting for itself: its own {words.listing(stuck)} cannot use its GPUs.")
    if explanation.too_early:
        sentences.append(would_start(explanation.too_early))
    return " ".join(sentences)


def _plan(plan: Plan, wait: Wait) -> str:
    nodes = list(dict.fromkeys(node for pod, node in plan.placed if pod.gpus))
    room = f"room on {words.listing(nodes)}" if len(nodes) <= 4 else f"room on {len(nodes):,} nodes"
    room += " for the whole gang" if wait.gang and len(plan.placed) == wait.gang.count > 1 else ""
    if not plan.holders:
        return f"There will be {room}{once(plan)}."
    return f"Removing {with_states(plan.holders)} would make {room}{once(plan)}."


def contested(rival: PlanKey) -> str:
    return f"No holder is named, because {words.workload(*rival)} also needs GPUs, and would take the freed room first."


def may_go_to(rival: PlanKey) -> str:
    return f"{words.workload(*rival)} also needs GPUs, and the scheduler may give its pods that room first."


def once(plan: Plan) -> str:
    """What else the plan waits for, as the end of a sentence."""
    others = [f"the plan for {words.workload(*key)} is carried out" for key in plan.after]
    others += [f"{words.path(pod)} has terminated" for pod in plan.leaving]
    return f" once {words.listing(others)}" if others else ""


def no_plan_because_of(feature: str) -> str:
    return f"No holder is named for removal, because GPU Ledger does not model {feature}."


def cut_short(plan: Plan | None, *, given_up: bool) -> Iterator[str]:
    if given_up:
        missed = "more pods may be able to start" if plan else "a plan may have been missed"
        yield f"The search for holders to remove was cut short, so {missed}."
    if plan and plan.may_be_too_large:
        yield "The search for the fewest holders was cut short. Each one is needed, but another set may be smaller."


def with_states(holders: Sequence[Holder], most: int = _MOST_NAMED) -> str:
    return words.listing(list(map(_with_state, holders)), most)


def _with_state(holder: Holder) -> str:
    state = ": ".join(filter(None, (holder.state, holder.summary.assessment.reason)))
    lasted = f" for {words.duration(holder.summary.seconds)}" if holder.idle else ""
    return f"{words.path(holder.pod)} ({state}{lasted})"


def details(explanation: Explanation, own_details: Iterable[WaitDetails]) -> Iterator[str]:
    """`own_details` are the integrations'."""
    wait, group = explanation.wait, explanation.wait.group
    for finding in explanation.findings:
        yield from finding.details
    yield from gang_details(explanation)
    yield from cut_short(explanation.plan, given_up=explanation.given_up)
    if wait.not_modelled:
        yield no_plan_because_of(wait.not_modelled)
    yield from _about_its_queue(explanation)
    yield from _about_the_plan(explanation)
    if Topic.PLACEMENT in group.cited and explanation.obstacle is not PLACEMENT and not group.refused:
        alone = "" if Topic.RESOURCE in group.cited else " Freeing GPUs would not fix that."
        yield f"The scheduler also objects: {objections(wait)}.{alone}"
    yield from explanation.obstacle.details(explanation)
    yield from _lacking_even_when_empty(wait)
    for each in own_details:
        yield from each(explanation)
    yield from _nodes_without_gpus(wait)
    yield from _idle_but_kept(explanation)


def _about_its_queue(explanation: Explanation) -> Iterator[str]:
    if (job := explanation.facts.owners.queued_job(explanation.wait.pod)) is None:
        return
    if job.reservation and explanation.wait.cause.name in _NO_ROOM:
        yield (
            f"{job.system} admitted it as the {job.identity.kind} {job.identity.name}. {job.system} counts quota, and "
            "not the room on each node."
        )
    if job.timeouts:
        yield evictions(job.system, job.timeouts)


def _about_the_plan(explanation: Explanation) -> Iterator[str]:
    if (plan := explanation.plan) is None:
        return
    wait, starting = explanation.wait, sum(bool(pod.gpus) for pod, _ in plan.placed)
    if explanation.waiting_pods > 1 and not (wait.gang and starting >= explanation.waiting_pods):
        yield f"That lets {starting} of the {explanation.waiting_pods} waiting pods start."
    if plan.rival:
        yield may_go_to(plan.rival)
    if wait.group.scheduling.unchecked:
        unchecked = words.listing(wait.group.scheduling.unchecked, 9)
        yield f"GPU Ledger does not check the pod's {unchecked}, which may still keep the pod off that node."


def _lacking_even_when_empty(wait: Wait) -> Iterator[str]:
    index = wait.group.index
    in_summary = beyond_any_node(wait.group, wait.resource) if wait.cause in (OTHER_RESOURCE, NODES_TOO_SMALL) else {}
    if usable := wait.group.filtered.eligible & index.allocatable(wait.resource).at_least(wait.units):
        for name, amount in sorted(footprint(wait.pod).items()):
            if name in in_summary or name.startswith(MATCHING):
                continue
            if not usable & index.allocatable(name).at_least(amount):
                yield f"None of the pod's GPU nodes has {words.amount(name, amount)}, even when empty."


def _nodes_without_gpus(wait: Wait) -> Iterator[str]:
    index, eligible, resource = wait.group.index, wait.group.filtered.eligible, wait.resource
    with_gpus = (eligible & index.advertising(resource)).bit_count()
    reasons = failure_reasons(wait.message)
    short = sum(reason.nodes or 0 for reason in reasons if (reason.topic, reason.subject) == (Topic.RESOURCE, resource))
    are_all_short = not eligible & index.free(resource).at_least(wait.units)
    if 0 < with_gpus < short and are_all_short and short - with_gpus <= count_without_gpus(wait):
        yield f"The scheduler counts {short} nodes with too few GPUs, including {short - with_gpus} with no GPU at all."


def _idle_but_kept(explanation: Explanation) -> Iterator[str]:
    idle = [holder for holder in explanation.own_waste if holder.idle and not explanation.wait.gang]
    old = [holder for holder in idle if is_old_replica(holder.pod, explanation.wait.pod)]
    peers = [holder for holder in idle if holder not in old]
    for holders, why in (
        (old, "a rolling update has yet to replace them"),
        (peers, "they may be waiting for this pod"),
    ):
        if holders:
            names = words.listing([words.path(holder.pod) for holder in holders])
            yield f"These pods of the same workload are idle but not reclaimable, because {why}: {names}."


def rejecting_text(nodes: Bits, wait: Wait) -> str:
    """The scheduler counts such a node's GPUs as free, whether or not the fault is over."""
    first = wait.group.index.node_infos[lowest(nodes)].node.name
    return f"But the kubelet has rejected GPU pods on {_node_and_others(first, nodes)}."


def _node_and_others(name: str, nodes: Bits) -> str:
    others = nodes.bit_count() - 1
    return f"{name} and {words.count(others, 'more node')}" if others else name


def alternative_text(alternative: Alternative, wait: Wait) -> str:
    node, resource = alternative.example.node, alternative.resource
    free = f"{alternative.free} free on {_node_and_others(node.name, alternative.nodes)}"
    tainted = f" {node.name} also has {taints}." if (taints := taints_in_words(node, wait)) else ""
    match alternative.change:
        case Change.TOLERATE:
            return f"Tolerate {taints}: {free}."
        case Change.RESTORE_NODE:
            return f"Bring back {node.name}, which is {' and '.join(node_conditions(node))}: {free}.{tainted}"
        case Change.SELECT_OTHERS:
            model = f" ({model_of(node)})" if model_of(node) else ""
            return f"Widen the pod's nodeSelector or affinity: {free}{model}.{tainted}"
        case Change.OTHER_RESOURCE:
            caveat = (
                "" if vendor_of(resource) == vendor_of(wait.resource) else ", if the pod can use that vendor's GPUs"
            )
            return f"Request {resource if '/' in resource else f'the DeviceClass {resource}'} instead{caveat}: {free}."
        case Change.FEWER_UNITS:
            return f"Request {alternative.units} instead of {wait.units}: that fits on {node.name}."
