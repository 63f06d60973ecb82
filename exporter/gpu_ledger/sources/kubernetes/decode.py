"""From the API's JSON to our records."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from gpu_ledger.analysis.requests import effective_requests
from gpu_ledger.analysis.resources import GpuResources
from gpu_ledger.analysis.workloads import workload_of
from gpu_ledger.model import Amounts, Container, ContainerKind, Exit, Node, Placement, Pod, Taint, Workload
from gpu_ledger.sources.kubernetes import schema
from gpu_ledger.sources.kubernetes.quantity import amount

Json = bytes | msgspec.Raw

# Not strict, because YAML dumps arrive with their numbers and booleans as text.
_PODS = msgspec.json.Decoder(schema.Pod, strict=False)
_NODES = msgspec.json.Decoder(schema.Node, strict=False)
_HEADERS = msgspec.json.Decoder(schema.Header)
_NOT_READY_TAINTS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}


class UndecodableError(Exception):
    pass


def identity(raw: Json) -> schema.Identity:
    return _HEADERS.decode(raw).metadata


def decode_node(raw: Json) -> Node:
    try:
        node = _NODES.decode(raw)
        capacity, allocatable = _amounts(node.status.capacity), _amounts(node.status.allocatable)
    except (msgspec.MsgspecError, ValueError) as error:
        raise _undecodable("node", raw, error) from None
    # The controller adds these taints too, but a moment later, and not at all in some dumps.
    taints = list(node.spec.taints or ())
    if node.spec.unschedulable:
        taints.append(Taint("node.kubernetes.io/unschedulable", "NoSchedule"))
    ready = _condition(node.status.conditions, "Ready")
    if ready and ready.status in _NOT_READY_TAINTS:
        taints.append(Taint(_NOT_READY_TAINTS[ready.status], "NoSchedule"))
    return Node(node.metadata.name, node.metadata.labels or {}, tuple(taints), capacity, allocatable or capacity)


def decode_pod(raw: Json, resources: GpuResources) -> Pod:
    try:
        return _pod(_PODS.decode(raw), resources)
    except (msgspec.MsgspecError, ValueError) as error:
        raise _undecodable("pod", raw, error) from None


def _undecodable(kind: str, raw: Json, error: Exception) -> UndecodableError:
    name = "?"
    with contextlib.suppress(msgspec.MsgspecError, ValueError):
        found = identity(raw)
        name = f"{found.namespace}/{found.name}".lstrip("/")
    return UndecodableError(f"cannot read the {kind} {name!r}: {error}")


def _pod(pod: schema.Pod, resources: GpuResources) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    containers = tuple(_containers(pod))
    pod_level = _amounts(spec.resources.requests if spec.resources else None)
    requests = effective_requests(containers, pod_level, _amounts(spec.overhead))
    owner = next((Workload(o.kind, o.name) for o in metadata.owner_references or () if o.controller), None)
    created = _seconds(metadata.creation_timestamp)
    scheduled = _condition(status.conditions, "PodScheduled")
    if scheduled and (scheduled.status == "True") != bool(spec.node_name):
        scheduled = None
    uid = metadata.uid or f"{metadata.namespace}/{metadata.name}"
    record = Pod(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=uid,
        cgroup_uid=(metadata.annotations.mirror_of if metadata.annotations else None) or uid,
        workload=workload_of(metadata.name, owner, metadata.labels or {}, created),
        node=spec.node_name or "",
        phase=status.phase,
        requests=requests,
        gpus={name: units for name, units in requests.items() if name in resources},
        since=_seconds(scheduled.last_transition_time if scheduled else None) or _seconds(status.start_time) or created,
        deadline=_seconds(metadata.deletion_timestamp),
    )
    if not record.gpus:
        return record
    initialized = _condition(status.conditions, "Initialized")
    return msgspec.structs.replace(
        record,
        containers=containers,
        initialized=initialized is not None and initialized.status == "True",
        gated=bool(spec.scheduling_gates),
        nominated=bool(status.nominated_node_name),
        placement=None if spec.node_name else _placement(spec),
    )


def _containers(pod: schema.Pod) -> Iterator[Container]:
    reported = (*(pod.status.init_container_statuses or ()), *(pod.status.container_statuses or ()))
    statuses = {status.name: status for status in reported}
    policy = pod.spec.restart_policy
    for init in pod.spec.init_containers or ():
        kind = ContainerKind.SIDECAR if init.restart_policy == "Always" else ContainerKind.INIT
        yield _container(init, kind, "Never" if policy == "Never" else "OnFailure", statuses)
    for app in pod.spec.containers:
        yield _container(app, ContainerKind.APP, policy, statuses)


def _container(
    spec: schema.Container, kind: ContainerKind, pod_policy: str, statuses: dict[str, schema.ContainerStatus]
) -> Container:
    asked = spec.resources or schema.Resources()
    status = statuses.get(spec.name) or schema.ContainerStatus()
    state = status.state
    return Container(
        name=spec.name,
        kind=kind,
        requests=_amounts((asked.limits or {}) | (asked.requests or {})),  # a limit alone is also the request
        restart_policy=spec.restart_policy or pod_policy,
        ready=status.ready,
        restarts=status.restart_count,
        waiting_reason=state.waiting.reason if state.waiting else "",
        running=state.running is not None,
        started=_seconds(state.running.started_at) if state.running else None,
        exit=_exit(state.terminated),
        previous_exit=_exit(status.last_state.terminated),
    )


def _exit(detail: schema.StateDetail | None) -> Exit | None:
    return None if detail is None else Exit(detail.exit_code, _seconds(detail.started_at), _seconds(detail.finished_at))


def _placement(spec: schema.PodSpec) -> Placement:
    required = spec.affinity.node_affinity.required if spec.affinity and spec.affinity.node_affinity else None
    return Placement(
        selector=tuple(sorted((spec.node_selector or {}).items())),
        affinity=None if required is None else required.node_selector_terms,
        tolerations=spec.tolerations or (),
    )


def _condition(conditions: list[schema.Condition] | None, kind: str) -> schema.Condition | None:
    return next((condition for condition in conditions or () if condition.type == kind), None)


def _amounts(quantities: schema.Quantities | None) -> Amounts:
    return {name: amount(name, quantity) for name, quantity in (quantities or {}).items()}


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
