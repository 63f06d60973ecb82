"""Records shared by all layers. Times are Unix seconds, and None always means unknown."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

Amounts = Mapping[str, int]
"""Resource name to amount: CPU in millicores, everything else in whole units."""

Tags = tuple[tuple[str, str], ...]
"""The Kubernetes labels that are carried onto series, under their names there."""


class State(StrEnum):
    ACTIVE = "active"
    TERMINATING = "terminating"
    FAILING = "failing"
    STARTING = "starting"
    INIT_ONLY = "init_only"
    NO_POD = "no_pod"
    UNKNOWN = "unknown"
    IDLE_LOADED = "idle_loaded"
    IDLE_EMPTY = "idle_empty"
    # Only for a GPU without a holder.
    UNRESERVED_USE = "unreserved_use"
    UNAVAILABLE = "unavailable"
    FREE = "free"


IDLE = frozenset({State.IDLE_LOADED, State.IDLE_EMPTY})
UNHELD = (State.FREE, State.UNRESERVED_USE, State.UNAVAILABLE)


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


class Fault(StrEnum):
    """A way in which a node's bus, driver and device plugin disagree about a card."""

    LOST = "lost"
    NO_DRIVER = "no_driver"
    UNREADABLE = "unreadable"
    HELD_UNHEALTHY = "held_unhealthy"
    NOT_OFFERED = "not_offered"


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
    wait_target: float = 10 * 60


class Health(Struct, frozen=True):
    source: str
    up: bool
    last_success: float | None
    problem: str = ""  # what happened, and what to do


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


class Exit(Struct, frozen=True, gc=False):
    code: int
    started: float | None
    finished: float | None


class Container(Struct, frozen=True, gc=False):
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
    claims: tuple[tuple[str, str], ...] = ()  # entries of its pod's `claims`, each with a request or "" for all
    cards: tuple[str, ...] = ()  # the UUIDs that HAMi chose for it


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


class ClaimFit(StrEnum):
    """How far counting devices can judge a pod's DRA claims."""

    NONE = "none"  # it has no claim for a GPU
    COUNTED = "counted"
    UNSURE = "unsure"
    MISSING = "missing"  # a claim, its template or its class does not exist


class Scheduling(Struct, frozen=True):
    """What matters about a pod until it is bound."""

    placement: Placement = Placement()
    scheduler: str = "default-scheduler"
    priority: int = 0
    gates: tuple[str, ...] = ()
    nominated: str = ""  # the node that is being cleared for it
    message: str = ""  # the scheduler's
    unchecked: tuple[str, ...] = ()  # its constraints that we do not model, in words
    claims: ClaimFit = ClaimFit.NONE


class Failure(Struct, frozen=True):
    reason: str
    message: str


class ClaimRef(Struct, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    entry: str
    claim: str  # empty until it has been made from the template
    template: str = ""


class Pod(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    cgroup_uid: str  # differs from `uid` for a static pod, whose API object is only a mirror
    workload: Workload
    node: str
    phase: str
    requests: Amounts  # the scheduler's effective request
    gpus: Amounts  # the GPU units that it asks for. They are in `requests` too, unless its claim is shared.
    since: float | None  # when it was bound or, until then, when it began to wait
    deadline: float | None  # set once it is deleted
    created: float | None
    scheduling: Scheduling | None  # None once it is bound
    # The rest is kept only for pods that ask for a GPU, have claims, are not bound, or may be failing.
    containers: tuple[Container, ...] = ()  # in the order they start
    initialized: bool = False
    unready_since: float | None = None
    owner: Owner | None = None
    revision: str = ""  # of its workload's template
    failure: Failure | None = None
    claims: tuple[ClaimRef, ...] = ()
    via_claim: tuple[str, ...] = ()  # extended resources that the scheduler has turned into a claim
    portions: Mapping[str, float] = {}  # of `gpus`, where other pods share them: its part, so that sums count once
    labels: Mapping[str, str] = {}
    tags: Tags = ()
    allowance: float | None = None  # for being idle. Infinite opts out, and NaN is an annotation that cannot be read.

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    def units(self, resource: str) -> float:
        """Its own part of what it asks for."""
        return self.portions.get(resource, self.gpus[resource])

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
    shared: Amounts = {}  # reserved beside its listed pods: by shared DRA claims, or by pods that are only counted


class Namespace(Struct, frozen=True):
    name: str
    labels: Mapping[str, str] = {}
    allowance: float | None = None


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


class Quantity(NamedTuple):
    value: int


class Version(NamedTuple):
    text: str


class DeviceKey(NamedTuple):
    driver: str
    pool: str
    name: str


class Trait(NamedTuple):
    """A device's attribute or capacity."""

    domain: str
    name: str
    value: str | int | bool | Version | Quantity


class Published(Struct, frozen=True):
    """A device in a ResourceSlice."""

    name: str
    traits: tuple[Trait, ...]
    tainted: bool = False
    multiple: bool = False  # it can be allocated to several claims at once


class Slice(Struct, frozen=True, cache_hash=True):
    driver: str
    pool: str
    generation: int
    node: str  # empty where its devices are not one node's
    devices: tuple[Published, ...]


class DeviceClass(Struct, frozen=True):
    name: str
    selectors: tuple[str, ...] = ()  # CEL
    stands_for: str = ""  # an extended resource


class Ask(Struct, frozen=True):
    """One request of a claim or, where it lists alternatives, one of those as request/alternative."""

    name: str
    device_class: str
    count: int | None = 1  # None: all that match
    selectors: tuple[str, ...] = ()
    monitor: bool = False  # admin access, which reserves nothing


class Grant(NamedTuple):
    ask: str
    device: DeviceKey


class Claim(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    created: float | None
    asks: tuple[Ask, ...]
    constrained: bool = False  # its devices must also agree with each other
    grants: tuple[Grant, ...] | None = None  # None until it is allocated
    node: str = ""
    consumers: frozenset[str] = frozenset()  # the kinds that it is reserved for, such as "pods"


class ClaimTemplate(Struct, frozen=True):
    claim: Claim  # under the template's own name


class ClaimWarning(Struct, frozen=True):
    namespace: str
    claim: str
    uid: str
    at: float
    message: str


class Dra(Struct, frozen=True):
    """The objects of Dynamic Resource Allocation."""

    claims: tuple[Claim, ...] = ()
    slices: tuple[Slice, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    templates: tuple[ClaimTemplate, ...] = ()
    warnings: tuple[ClaimWarning, ...] = ()
    current: bool = True  # False when some could not be read


class Cluster(Struct, frozen=True):
    nodes: tuple[Node, ...]
    pods: tuple[Pod, ...]
    complete: bool = True  # False when some nodes or pods could not be read
    scale_ups: tuple[ScaleUp, ...] = ()
    queued: tuple[Queued, ...] = ()
    departed: tuple[Pod, ...] = ()  # GPU pods deleted since the last reading, which may never have shown in one
    dra: Dra = Dra()
    namespaces: tuple[Namespace, ...] = ()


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
    others: frozenset[Device] = frozenset()  # offered or held under names that are not counted as GPUs
    monitors: frozenset[tuple[str, str]] = frozenset()  # pods that hold a resource meant for monitoring


# What the PCI bus and the drivers say.

HOST = "host"
"""The owner of a process that is known to be in no pod."""

READ_RIGHTS = (
    "The agent needs user 0, the capabilities SYS_PTRACE and DAC_READ_SEARCH and, on a node with AppArmor, the profile "
    "Unconfined."
)
"""What it takes to read every pod's open files."""

MPS_SERVER = "nvidia-cuda-mps"
"""Its name, as far as the kernel keeps it."""

MEMORY_FLOOR = 64 * 2**20
"""Less than this is housekeeping: a CUDA context alone takes more."""


class BusCard(Struct, frozen=True):
    address: str
    vendor: str
    model: str
    kernel_driver: str  # the vendor's own; empty under any other, or none
    optional: bool = False  # no plugin need offer it
    console: bool = False  # the machine booted with its display on it
    lost: bool = False  # it no longer answers
    lent: bool = False  # to virtual machines


class Process(Struct, frozen=True):
    pid: int
    graphics_only: bool = False
    memory: int | None = None
    utilization: float | None = None
    owner: str | None = None  # a pod's cgroup UID, or HOST
    name: str = ""
    handle_only: bool = False  # it has the device open and has never given it work, as monitors do
    mps: bool = False  # an MPS server or client, whose work can be put down to another
    worked: bool = False  # the driver says so, even where `utilization` is 0


class Engine(NamedTuple):
    """Shares of the time since the previous reading."""

    load: float
    traced: float  # the most of it that the driver puts down to processes


class Card(Struct, frozen=True):
    """A physical card or, in `partitions`, a part of one with figures of its own."""

    uuid: str  # or PCI address, where it has none
    model: str = "unknown"
    vendor: str = "nvidia"
    driver: str = ""
    address: str = ""
    aliases: tuple[str, ...] = ()  # what device plugins may call it
    utilization: float | None = None  # of the busiest engine, since the previous reading
    engines: tuple[Engine, ...] = ()  # those that worked, where the driver tells them apart
    profiled: bool = False  # `utilization` is from profiling counters alone, which can stick at 0
    stirred: bool = False  # there are signs of work that could not be measured
    sm_activity: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    housekeeping: int = MEMORY_FLOOR  # the most memory that it shows as used when empty
    power: float | None = None
    power_limit: float | None = None  # as it left the factory
    processes: tuple[Process, ...] = ()
    all_listed: bool = True  # False when `processes` may lack some
    hidden: frozenset[str] = frozenset()  # the cgroup UIDs of pods whose processes could not be read
    partitions: tuple["Card", ...] | None = None  # None when it is not partitioned
    instance: int | None = None  # a MIG partition's GPU instance
    share: float = 1  # of the physical card
    answered: bool = True  # False when no driver spoke for it, and only its names are known


class Hardware(Struct, frozen=True):
    cards: tuple[Card, ...] = ()
    bus: tuple[BusCard, ...] | None = None
    blind: frozenset[str] = frozenset()  # vendors whose driver could not read every card
    ignored: frozenset[str] = frozenset()  # UUIDs and addresses that, the user says, no plugin is meant to offer


class Clues(Struct, frozen=True):
    """What the kubelet and the API server tell the GPU sources about their node."""

    node: str = ""
    vendors: frozenset[str] = frozenset()  # of the devices that have been offered or held
    uuids: frozenset[str] = frozenset()  # of the NVIDIA cards among them
    pods: frozenset[tuple[str, str]] = frozenset()
    passthrough: Mapping[str, str] = {}  # by PCI address, or "": a pod that is about to get that card through VFIO


class NodeFacts(Struct, frozen=True):
    """One round of the node agent's sources."""

    pods: tuple[Pod, ...]
    pods_current: bool  # False: `pods` is the last that was heard, good for names only
    allocations: Allocations | None
    hardware: Hardware
    dra: Dra = Dra()  # this node's slices, and the claims of its pods


# What Prometheus says that the agents saw.


class Sighting(Struct, frozen=True):
    """One container's hold on one card."""

    container: str
    resource: str
    gpu: str
    at: float
    state: State
    reason: str = ""
    units: float = 1
    idle_seconds: float = 0
    utilization: float | None = None
    memory: int | None = None
    device: str = ""
    gpus: float | None = None


class Intruder(NamedTuple):
    """Someone who uses a card without holding it: a pod or, with no namespace, a host process."""

    gpu: str
    namespace: str
    pod: str
    workload: Workload
    process: str  # its name, for a host process


class Usage(Struct, frozen=True):
    sightings: Mapping[tuple[str, str, str], Sequence[Sighting]] = {}  # by namespace, pod and node
    cards: Mapping[str, Sequence[Card]] = {}  # by node
    faults: Mapping[str, Mapping[str, Fault]] = {}  # by node, then card
    intruders: Mapping[str, Sequence[Intruder]] = {}  # by node
    healthy: Mapping[tuple[str, str], int] = {}  # units by node and resource, as the kubelet says
    allowances: Mapping[tuple[str, str], float] = {}  # by namespace and pod, as the cluster role says


class View(Struct, frozen=True):
    """All that `status` and `explain` answer from."""

    cluster: Cluster
    now: float
    usage: Usage | None = None  # None when no Prometheus was read
    limits: tuple[str, ...] = ()  # what could not be seen and why, in sentences


class Booking(NamedTuple):
    """What one of the counters gained, for one set of labels."""

    what: str  # gpu, busy, wasted, known, reserved, waited or verdict
    cluster: str
    namespace: str
    group: str  # the value of the label that is grouped by
    model: str
    detail: str  # the state, the workload's kind, the cause or the verdict
    workload: str
    amount: float
    slice: int  # of the period, or -1


class History(Struct, frozen=True):
    """All that `report` answers from."""

    start: float
    end: float
    slices: int
    bookings: tuple[Booking, ...]
    first: float  # when the data begins
    held: float  # the share of the period that has any
    cluster_role: float  # the share of that in which it was scraped
    wait_targets: tuple[float, ...]
