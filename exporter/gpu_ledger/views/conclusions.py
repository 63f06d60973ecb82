"""Each cause in plain words, and what else the reader should know."""

from collections.abc import Iterator, Sequence

from gpu_ledger.analysis.alternatives import NO_ELIGIBLE_NODE, Alternative, Change, beside_the_point, names_on_offer
from gpu_ledger.analysis.eligibility import UNAVAILABLE, bars
from gpu_ledger.analysis.explain import Explanation, is_old_replica
from gpu_ledger.analysis.fit import Room, footprint, lacking
from gpu_ledger.analysis.hardware import model_of, vendor_of
from gpu_ledger.analysis.messages import Remark, Topic, remarks
from gpu_ledger.analysis.standing import Standing
from gpu_ledger.analysis.survey import Survey, Wait
from gpu_ledger.analysis.system_pods import failing_gpu_pods
from gpu_ledger.model import Cause, Taint
from gpu_ledger.views import words
from gpu_ledger.views.rows import node_conditions

_FURTHEST_LOOK = 50  # nodes, for an example


def summary(found: Explanation, survey: Survey) -> str:
    if found.wait.cause is Cause.UNKNOWN and not survey.view.cluster.complete:
        certain = f" This much is certain, though. {_cause(found.certain, found, survey)}" if found.certain else ""
        return f"Not all of the cluster can be seen, so the cause is not known.{certain}"
    return " ".join(filter(None, (_cause(found.wait.cause, found, survey), _in_the_way(found))))


def _cause(cause: Cause, found: Explanation, survey: Survey) -> str:
    wait, rooms = found.wait, found.rooms
    demand, resource, units = wait.demand, wait.resource, wait.units
    fleet, eligible, scheduling = demand.fleet, demand.reach.eligible, demand.scheduling
    match cause:
        case Cause.QUEUED if scheduling.gates:
            return f"It is held back on purpose, by the scheduling gate {words.listing(scheduling.gates)}."
        case Cause.QUEUED if Topic.QUEUE in demand.cited:
            return f"Its scheduler, {scheduling.scheduler}, is holding it in a queue."
        case Cause.QUEUED:
            return f"It would fit, and {scheduling.scheduler} is holding it until its whole group can start."
        case Cause.PREEMPTING:
            room = survey.rooms.get(scheduling.nominated)
            leaving = sorted(words.path(pod) for pod in room.pods if pod.deadline) if room else []
            once = f"once {words.listing(leaving)} can be stopped" if leaving else "at the scheduler's next try"
            return f"The scheduler is clearing {scheduling.nominated} for it. It should start there {once}."
        case Cause.PROVISIONING:
            assert demand.scale_up
            ago = words.duration(max(survey.view.now - demand.scale_up.at, 0))
            return f'An autoscaler said {ago} ago that it is adding a node for it: "{demand.scale_up.message}".'
        case Cause.CLAIM:
            return "One of its DRA claims is missing, or cannot be allocated."
        case Cause.PLACEMENT:
            where = _example(fleet.select(fleet.with_room(eligible, wait.pod)))
            return f"There is room for it on {where}, but the scheduler objects: {_objections(wait)}."
        case Cause.UNKNOWN:
            where = _example(fleet.select(fleet.with_room(eligible, wait.pod)))
            return f"There is room for it on {where}, and nothing in the cluster's state explains the wait."
        case Cause.OTHER_RESOURCE:
            room = nearest_room(found)
            short = "; ".join(
                f"{words.amount(name, asked)} and finds {words.amount(name, max(room.free(name), 0))}"
                for name, asked in footprint(wait.pod).items()
                if room.free(name) < asked
            )
            return f"GPUs are free on {room.node.name}, but there it needs {short}."
        case Cause.UNHEALTHY:
            room = nearest_room(found)
            lost = f"Node {room.node.name} has {room.node.capacity[resource]} {resource} and offers"
            if not room.offered(resource):
                return f"{lost} none. When all are unhealthy, the device plugin has usually died."
            return f"{lost} only {room.offered(resource)}: the rest are unhealthy. With them it would fit."
        case Cause.TOO_LARGE:
            most = fleet.offered(resource).highest(eligible)
            return f"It asks for {units}, and no node that it may run on offers more than {most}, even when empty."
        case Cause.FRAGMENTED:
            free = fleet.free(resource)
            return (
                f"It needs {units} on one node. Its nodes have {free.total(eligible)} free between them, "
                f"and none has more than {free.highest(eligible)}."
            )
        case Cause.EXHAUSTED:
            offered, spare = fleet.offered(resource).total(eligible), fleet.free(resource).total(eligible)
            if not survey.view.cluster.complete:
                return f"The pods in sight alone leave too few of the {offered} that its nodes offer."
            offering = [room for room in rooms if room.offered(resource)]
            offer = f"{_example(offering)} {'offers' if len(offering) == 1 else 'offer'} {offered}"
            left = f"only {spare} {'is' if spare == 1 else 'are'} free" if spare else "none is free"
            return f"The GPUs are taken: {offer}, and {left}."
        case Cause.NOT_ADVERTISED:
            return f"The hardware on {_example(rooms)} is not on offer: its driver or device plugin is not working."
        case Cause.NODE_UNAVAILABLE:
            room = nearest_room(found)
            conditions = " and ".join(node_conditions(room.node))
            return f"Node {room.node.name} offers {resource} and would suit it, but is {conditions}."
        case Cause.TAINT:
            room = nearest_room(found)
            return f"Node {room.node.name} offers {resource}, behind {_taints(room, wait)} that it does not tolerate."
        case Cause.SELECTOR:
            return f"Its selector or node affinity rules out every node that offers {resource}: {_example(rooms)}."
        case Cause.UNKNOWN_RESOURCE:
            if names := names_on_offer(fleet, resource):
                return f"No node offers {resource}. What is on offer is {words.listing(names, 8)}."
            return f"No node offers {resource} or any other GPU. A GPU pool may be scaled to zero."


def nearest_room(found: Explanation) -> Room:
    """The node that the cause is about."""
    wait, resource = found.wait, found.wait.resource
    about = {
        Cause.UNHEALTHY: lambda room: (
            lacking(wait.pod, room).keys() == {resource}
            and room.free(resource) + room.unhealthy(resource) >= wait.units
        ),
        Cause.NODE_UNAVAILABLE: lambda room: any(taint.key in UNAVAILABLE for taint in barring(room, wait)),
    }.get(found.certain or wait.cause, bool)
    return next(filter(about, found.rooms))


def barring(room: Room, wait: Wait) -> list[Taint]:
    return [taint for taint in room.node.taints if bars(taint, wait.demand.scheduling.placement)]


def _in_the_way(found: Explanation) -> str:
    said = []
    if found.old_replicas:
        old = words.listing([words.path(held.pod) for held in found.old_replicas], 1)
        said.append(f"This rolling update is waiting for itself: the old replica {old} stays until the new one runs.")
    if found.reclaim:
        holders = words.listing([_with_state(held) for held in found.reclaim], len(found.reclaim))
        said.append(f"Removing {holders} would make room on {found.reclaim[0].pod.node}.")
    return " ".join(said)


def details(found: Explanation, survey: Survey) -> Iterator[str]:
    wait, cause = found.wait, found.certain or found.wait.cause
    demand, pod, resource, scheduling = wait.demand, wait.pod, wait.resource, wait.demand.scheduling
    if found.reclaim and len(wait.pods) > 1:
        yield f"That is room for one of its {len(wait.pods)} waiting pods."
    if found.reclaim and scheduling.unchecked:
        yield f"These are not checked here, and may still keep it out: its {words.listing(scheduling.unchecked, 9)}."
    if Topic.PLACEMENT in demand.cited and cause is not Cause.PLACEMENT:
        alone = "" if Topic.RESOURCE in demand.cited else ", which free GPUs would not mend"
        yield f"The scheduler also objects{alone}: {_objections(wait)}."
    if cause is Cause.UNKNOWN and survey.view.cluster.complete:
        yield from _guesses(wait)
    if cause is Cause.SELECTOR:
        yield from _label_mismatches(found)
    if cause is Cause.OTHER_RESOURCE:
        room = nearest_room(found)
        for name in sorted(lacking(pod, room).keys() - {"pods"}):
            takers = sorted((p for p in room.pods if name in p.requests), key=lambda p: (-p.requests[name], p.name))
            if named := [f"{words.path(p)} ({words.amount(name, p.requests[name])})" for p in takers[:3]]:
                yield f"The largest requests on {room.node.name} are {words.listing(named)}."
    if usable := demand.reach.eligible & demand.fleet.offered(resource).at_least(wait.units):
        for name, asked in sorted(footprint(pod).items()):
            if not usable & demand.fleet.offered(name).at_least(asked):
                yield f"None of its GPU nodes has {words.amount(name, asked)}, even when empty."
    if cause in (Cause.UNHEALTHY, Cause.NOT_ADVERTISED):
        for room in found.rooms[:_FURTHEST_LOOK]:
            yield from failing_there(room, survey)
    if cause is Cause.EXHAUSTED and not found.reclaim and demand.fleet.offered(resource).total(usable) == 1:
        yield "To share one card between pods, its device plugin must offer it more than once."
    offering = (demand.reach.eligible & demand.fleet.offering(resource)).bit_count()
    short = sum(r.nodes or 0 for r in remarks(wait.message) if (r.topic, r.subject) == (Topic.RESOURCE, resource))
    if 0 < offering < short and not demand.reach.eligible & demand.fleet.free(resource).at_least(wait.units):
        yield f"The scheduler counts {short} nodes as short of GPUs, but that includes {short - offering} with none at all."
    if demand.scale_up and not demand.scale_up.coming:
        yield f'The autoscaler will not add a node: "{demand.scale_up.message}".'
    yield from _spared(found)


def failing_there(room: Room, survey: Survey) -> Iterator[str]:
    if failing := [f"{words.path(pod)} ({reason})" for pod, _, reason in failing_gpu_pods(room, survey.view.now)]:
        yield f"Failing on {room.node.name}: {words.listing(failing, 5)}."


def _spared(found: Explanation) -> Iterator[str]:
    old = [held for held in found.idle_peers if is_old_replica(held.pod, found.wait.pod)]
    peers = [held for held in found.idle_peers if held not in old]
    for holders, why in ((old, "a rolling update has yet to replace"), (peers, "may be waiting for their peers")):
        if holders:
            names = words.listing([words.path(held.pod) for held in holders])
            yield f"Idle but not reclaimable, as pods of this same workload that {why}: {names}."


def _guesses(wait: Wait) -> Iterator[str]:
    scheduling = wait.demand.scheduling
    if not wait.message:
        yield f"Its scheduler, {scheduling.scheduler}, has said nothing about it. Check that it is running."
    elif Topic.RESOURCE in wait.demand.cited:
        yield "The scheduler found no room when it last tried. Either that has changed, or a dump was made without -A."
    if scheduling.unchecked:
        yield f"These are not checked here: its {words.listing(scheduling.unchecked, 9)}."


def _label_mismatches(found: Explanation) -> Iterator[str]:
    for key, wanted in found.wait.demand.scheduling.placement.selector:
        values = sorted({room.node.labels[key] for room in found.rooms if key in room.node.labels})
        if wanted not in values:
            have = f"have {words.listing(values, 5)}" if values else "lack that label"
            yield f"It selects {key}={wanted}, and those nodes {have}."


def alternative(found: Alternative, wait: Wait) -> str:
    room, node = found.example, found.example.node
    where = node.name + (f" and {words.count(found.nodes - 1, 'more node')}" if found.nodes > 1 else "")
    free = f"{found.free} free on {where}"
    behind = f" {node.name} also has {taints}." if (taints := _taints(room, wait)) else ""
    match found.change:
        case Change.TOLERATE:
            return f"Tolerate {taints}: {free}."
        case Change.RESTORE_NODE:
            return f"Bring back {node.name}, which is {' and '.join(node_conditions(node))}: {free}.{behind}"
        case Change.SELECT_OTHERS:
            model = f" ({model_of(node)})" if model_of(node) else ""
            return f"Widen its selector or affinity: {free}{model}.{behind}"
        case Change.OTHER_RESOURCE:
            caveat = "" if vendor_of(found.resource) == vendor_of(wait.resource) else ", if it can use that vendor's"
            return f"Ask for {found.resource} instead{caveat}: {free}."
        case Change.FEWER_UNITS:
            return f"Ask for {room.free(found.resource)} instead of {wait.units}: that fits on {node.name}."


def asides(wait: Wait) -> Iterator[tuple[Remark, str]]:
    """The parts of the scheduler's message that lead nowhere, and why."""
    for remark in remarks(wait.message):
        if not beside_the_point(remark, wait):
            continue
        if remark.topic is not Topic.RESOURCE:
            yield remark, f"no {wait.resource} that it could use is behind that"
        elif remark.subject in wait.pod.gpus or wait.cause in NO_ELIGIBLE_NODE:
            yield remark, f"it counts nodes that do not offer {wait.resource} at all"
        else:
            yield remark, f"its nodes with {wait.resource} have enough of that"


def _objections(wait: Wait) -> str:
    said = remarks(wait.message)
    return "; ".join(f'"{remark.text}"' for remark in said if remark.topic is Topic.PLACEMENT)


def _taints(room: Room, wait: Wait) -> str:
    taints = [words.taint(taint) for taint in barring(room, wait) if taint.key not in UNAVAILABLE]
    return f"the taint{'s' if len(taints) > 1 else ''} {words.listing(taints)}" if taints else ""


def _example(rooms: Sequence[Room]) -> str:
    return words.listing([room.node.name for room in rooms]) if len(rooms) <= 3 else words.count(len(rooms), "node")


def _with_state(held: Standing) -> str:
    verdict = held.summary.verdict
    lasted = f" for {words.duration(held.summary.seconds)}" if held.idle else ""
    return f"{words.path(held.pod)} ({': '.join(filter(None, (verdict.state, verdict.reason)))}{lasted})"
