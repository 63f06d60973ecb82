"""Records shared by all layers. Times are Unix seconds, and None always means unknown."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

Amounts = Mapping[str, int]
"""Resource name to amount: CPU in millicores, everything else in whole units."""


class State(StrEnum):
    ACTIVE = "active"
    TERMINATING = "terminating"
    FAILING = "failing"
    STARTING = "starting"
    INIT_ONLY = "init_only"
    UNKNOWN = "unknown"
    IDLE_LOADED = "idle_loaded"
    IDLE_EMPTY = "idle_empty"
    # Only for a GPU without a holder.
    UNRESERVED_USE = "unreserved_use"
    UNAVAILABLE = "unavailable"
    FREE = "free"


IDLE = frozenset({State.IDLE_LOADED, State.IDLE_EMPTY})


class Cause(StrEnum):
    QUEUED = "queued"
    PREEMPTING = "preempting"
    PROVISIONING = "provisioning"
    CLAIM = "claim"
    PLACEMENT = "placement"
    UNKNOWN = "unknown"
    OTHER_RESOURCE = "other_resource"
    UNHEALTHY = "unhealthy"
    TOO_LARGE = "too_large"
    FRAGMENTED = "fragmented"
    EXHAUSTED = "exhausted"
    NOT_ADVERTISED = "not_advertised"
    NODE_UNAVAILABLE = "node_unavailable"
    TAINT = "taint"
    SELECTOR = "selector"
    UNKNOWN_RESOURCE = "unknown_resource"


class Verdict(Struct, frozen=True):
    state: State
    reason: str = ""
    wasting: bool = False


class Durations(Struct, frozen=True):
    """The settings that states and causes depend on, in seconds."""

    active_window: float = 60
    starting_grace: float = 30 * 60
    terminating_grace: float = 5 * 60
    max_blind_gap: float = 5 * 60
    counter_retention: float = 60 * 60
    idle_allowance: float = 60 * 60
    provisioning_window: float = 15 * 60
    replacement_gap: float = 5 * 60


class Health(Struct, frozen=True):
    source: str
    up: bool
    last_success: float | None


# What the API server says.


class Workload(NamedTuple):
    kind: str
    name: str


class Owner(NamedTuple):
    """A pod's own controller: the ReplicaSet, where the workload is its Deployment."""

    group: str
    kind: str
    name: str


class ContainerKind(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Exit(Struct, frozen=True):
    code: int
    started: float | None
    finished: float | None


class Container(Struct, frozen=True):
    name: str
    kind: ContainerKind
    requests: Amounts
    restart_policy: str = "Always"
    ready: bool = False
    restarts: int = 0
    waiting_reason: str = ""
    running: bool = False
    started: float | None = None
    exit: Exit | None = None
    previous_exit: Exit | None = None


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class SelectorTerm(Struct, frozen=True, rename="camel"):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class Placement(Struct, frozen=True):
    """Where a pod may run. `affinity` is None when the pod requires none; no terms at all match no node."""

    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[SelectorTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()


class Scheduling(Struct, frozen=True):
    """What matters about a pod until it is bound."""

    placement: Placement = Placement()
    scheduler: str = "default-scheduler"
    priority: int = 0
    gates: tuple[str, ...] = ()
    nominated: str = ""  # the node that is being cleared for it
    message: str = ""  # the scheduler's
    unchecked: tuple[str, ...] = ()  # its constraints that we do not model, in words


class Failure(Struct, frozen=True):
    reason: str
    message: str


class Pod(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    cgroup_uid: str  # differs from `uid` for a static pod, whose API object is only a mirror
    workload: Workload
    node: str
    phase: str
    requests: Amounts  # the scheduler's effective request
    gpus: Amounts  # the part of `requests` that is GPU units
    since: float | None  # when it was bound or, until then, when it began to wait
    deadline: float | None  # set once it is deleted
    created: float | None
    scheduling: Scheduling | None  # None once it is bound
    # The rest is kept only for pods that ask for a GPU, are not bound, or may be failing.
    containers: tuple[Container, ...] = ()  # in the order they start
    initialized: bool = False
    unready_since: float | None = None
    owner: Owner | None = None
    revision: str = ""  # of its workload's template
    failure: Failure | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def scheduler_message(self) -> str:
        return self.scheduling.message if self.scheduling else ""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Node(Struct, frozen=True):
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]  # including those that stand for a cordon or lack of readiness
    capacity: Amounts
    allocatable: Amounts
    heartbeat: float | None = None


class ScaleUp(Struct, frozen=True):
    """An autoscaler's Event, saying that it is or is not adding a node for a pod."""

    pod_uid: str
    coming: bool
    at: float
    message: str


class Queued(Struct, frozen=True):
    """A Kueue Workload that is waiting to be admitted."""

    namespace: str
    name: str
    workload: Workload
    queue: str
    gpus: Amounts  # of all its pods together
    since: float | None
    message: str


class Cluster(Struct, frozen=True):
    nodes: tuple[Node, ...]
    pods: tuple[Pod, ...]
    complete: bool = True  # False when some nodes or pods could not be read
    scale_ups: tuple[ScaleUp, ...] = ()
    queued: tuple[Queued, ...] = ()
    departed: tuple[Pod, ...] = ()  # GPU pods deleted since the last reading, which may never have shown in one


# What the kubelet says.


class Device(NamedTuple):
    resource: str
    id: str


class Assignment(Struct, frozen=True):
    namespace: str
    pod: str
    container: str
    device: Device


class Allocations(Struct, frozen=True):
    assigned: tuple[Assignment, ...]
    offered: frozenset[Device] | None  # the healthy devices, held or not


# What the driver says.

HOST = "host"
"""The owner of a process that is known to be in no pod."""


class Process(Struct, frozen=True):
    pid: int
    graphics_only: bool = False
    memory: int | None = None
    utilization: float | None = None
    owner: str | None = None  # a pod's cgroup UID, or HOST


class Card(Struct, frozen=True):
    uuid: str
    model: str = "unknown"
    vendor: str = "nvidia"
    driver: str = ""
    minor: int | None = None
    utilization: float | None = None  # of the busiest engine, since the previous reading
    memory_used: int | None = None
    memory_total: int | None = None
    power: float | None = None
    processes: tuple[Process, ...] = ()


class NodeFacts(Struct, frozen=True):
    """One round of the node agent's sources."""

    pods: tuple[Pod, ...]
    pods_current: bool  # False: `pods` is the last that was heard, good for names only
    allocations: Allocations | None
    cards: tuple[Card, ...]
    cards_complete: bool  # False: the driver could not read every card


# What Prometheus says that the agents saw.


class Sighting(Struct, frozen=True):
    """One container's hold on one card."""

    container: str
    resource: str
    gpu: str
    at: float
    state: State
    reason: str = ""
    units: int = 1
    idle_seconds: float = 0
    utilization: float | None = None
    memory: int | None = None


class Usage(Struct, frozen=True):
    sightings: Mapping[tuple[str, str, str], Sequence[Sighting]] = {}  # by namespace, pod and node
    cards: Mapping[str, Sequence[Card]] = {}  # by node


class View(Struct, frozen=True):
    """All that `status` and `explain` answer from."""

    cluster: Cluster
    now: float
    usage: Usage | None = None  # None when no Prometheus was read
    limits: tuple[str, ...] = ()  # what could not be seen and why, in sentences
