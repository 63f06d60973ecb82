"""Pods, as the API server describes them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from gpu_ledger.model.placement import NO_RULES, Placement, PodRules
from gpu_ledger.model.pods.preferences import NO_PREFERENCES, Preferences
from gpu_ledger.model.skipped import SkipReason
from gpu_ledger.model.states import Assessment

Amounts = Mapping[str, int]
"""Resource name to amount: CPU in millicores, everything else in whole units."""


LONGEST_NAME = 253
"""Of any object. A longer reference to one is cut, because it becomes a label of metrics."""

CarriedLabels = tuple[tuple[str, str], ...]
"""The Kubernetes labels that are carried onto series, under their Prometheus names."""


class Workload(NamedTuple):
    kind: str
    name: str


NO_WORKLOAD = Workload("", "")


class Owner(NamedTuple):
    """An object in the pod's namespace that owns or groups pods."""

    group: str  # empty for a built-in kind
    kind: str
    name: str


class Membership(NamedTuple):
    """What a pod's labels and annotations say about the operator and the gang that it belongs to."""

    operator: Owner | None = None  # such as the Notebook behind a StatefulSet
    pod_group: Owner | None = None  # of a gang scheduler
    queued_job: Owner | None = None  # under which a queue has admitted the pod
    replica: str = ""  # a LeaderWorkerSet's group, or a PodCliqueSet's replica
    size: int = 0  # of that group
    ranked: bool = False  # the pod is in an indexed Job whose pods address each other
    coordinator: bool = False  # a head, driver or launcher, which has no work without the GPU pods
    gang: str = ""  # names a group of pods that has no PodGroup object that we read


NO_MEMBERSHIP = Membership()


class ContainerKind(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Exit(Struct, frozen=True, gc=False):
    code: int
    started: float | None
    finished: float | None
    out_of_memory: bool = False
    message: str = ""  # the end of what the program wrote as its termination message, which can be its log
    image: str = ""  # only if it failed


class Probe(NamedTuple):
    """The probe that can first kill a container."""

    kind: str  # startup or liveness
    earliest: int  # seconds after the container's start
    allowed: int  # the same, as its settings add up


class CardShare(NamedTuple):
    uuid: str
    memory: int  # MiB
    cores: int  # percent


class ShareRequest(NamedTuple):
    """How much of each of its GPUs a pod requests. No memory and no fraction means all of it."""

    memory: int = 0  # MiB
    fraction: float = 0  # of the card's memory
    cores: int = 0  # percent
    annotated_gpus: int = 0  # where the pod gives the number in an annotation, and requests no resource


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
    # Entries of the pod's `claims`, each with a request name, or "" for all requests.
    claims: tuple[tuple[str, str], ...] = ()
    cards: tuple[CardShare, ...] = ()  # that HAMi chose for it
    message: str = ""  # the kubelet's or the runtime's, about why the container could not be started
    back_off: int = 0  # the seconds that the kubelet waits before it restarts the container, while it does
    probe: Probe | None = None  # only once the container has been restarted
    memory_limit: int = 0  # only once it has stopped or been restarted
    user: int | None = None  # None if the image decides
    privileged: bool = False
    gpu_unhealthy: bool = False  # the kubelet says so of one of its devices
    recorded: Assessment | None = None  # of a past pod, whose status is gone


class ClaimFit(StrEnum):
    """How far counting devices can judge a pod's DRA claims."""

    NONE = "none"  # the pod has no claim for a GPU
    COUNTED = "counted"
    UNSURE = "unsure"
    MISSING = "missing"  # a claim, its template or its class does not exist


DEFAULT_SCHEDULER = "default-scheduler"
DRA_CLAIMS = "DRA claims"  # among the constraints that are not checked


class Scheduling(Struct, frozen=True):
    """What matters about a pod until it is bound."""

    placement: Placement = Placement()
    scheduler: str = DEFAULT_SCHEDULER
    gates: tuple[str, ...] = ()
    nominated: str = ""  # the node that the scheduler has chosen, while it preempts pods or binds volumes
    message: str = ""  # the scheduler's message
    unchecked: tuple[str, ...] = ()  # the pod's constraints that we do not evaluate, in words
    claims: ClaimFit = ClaimFit.NONE
    volume_claims: tuple[str, ...] = ()
    privileged: bool = False
    chooses_cards: bool = False  # annotations tell HAMi which GPUs the pod may use
    preempts: bool = True  # its preemptionPolicy is not Never
    attempted: bool = True  # its scheduler has reported on it
    skipped: SkipReason | None = None  # its constraints have been dropped, so nothing is known about where it fits


class Failure(Struct, frozen=True):
    reason: str
    message: str


class ClaimRef(Struct, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    entry: str
    claim: str  # empty until the claim has been created from the template
    template: str = ""


class QuotaTraits(NamedTuple):
    """What quotas and queues need to know about a pod, beyond its requests."""

    priority_class: str = ""
    scopes: frozenset[str] = frozenset()  # the quota scopes that it is in, other than PriorityClass
    limits: tuple[tuple[str, int], ...] = ()


class GpuAccess(StrEnum):
    """How a pod may reach a GPU without a request that is counted."""

    NONE = "none"
    VISIBLE_DEVICES = "visible_devices"  # a container names GPUs in NVIDIA_VISIBLE_DEVICES
    DEVICE_FILE = "device_file"  # by a hostPath or a generic device plugin. Noted only while the pod is not ready.


class Pod(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    cgroup_uid: str  # differs from `uid` for a static pod, whose API object is only a mirror
    workload: Workload
    node: str
    phase: str
    requests: Amounts  # the scheduler's effective request
    gpus: Amounts  # the GPU units that the pod requests. They are also in `requests`, unless the claim is shared.
    since: float | None  # when the pod was bound or, until then, when it began to wait
    deadline: float | None  # set once the pod is deleted
    created: float | None
    scheduling: Scheduling | None  # None once the pod is bound
    priority: int = 0
    owner: Owner | None = None  # the direct controller: the ReplicaSet, when the workload is a Deployment
    membership: Membership = NO_MEMBERSHIP
    labels: Mapping[str, str] = {}
    rules: PodRules = NO_RULES
    share: ShareRequest | None = None
    runtime_class: str = ""
    gpu_access: GpuAccess = GpuAccess.NONE
    stack_containers: tuple[str, ...] = ()  # of a part of the GPU stack or an autoscaler: those that stay running
    # The rest is kept only for pods that request a GPU, have claims or an operator, are not bound, or may be failing.
    containers: tuple[Container, ...] = ()  # in the order they start
    initialized: bool = False
    unready_since: float | None = None
    revision: str = ""  # of the workload's pod template
    failure: Failure | None = None
    binding_error: str = ""  # from KAI's condition PodBound, which outlasts its Events
    claims: tuple[ClaimRef, ...] = ()
    via_claim: tuple[str, ...] = ()  # extended resources that the scheduler has turned into a claim
    # This pod's part of `gpus` that other pods share, so that sums count each GPU once.
    shared_gpus: Mapping[str, float] = {}
    carried: CarriedLabels = ()
    traits: QuotaTraits = QuotaTraits()
    preferences: Preferences = NO_PREFERENCES  # its own. OwnerIndex adds those of its owners and its namespace.
    has_finalizers: bool = False
    deletion_cost: int = 0
    replica_claims: tuple[str, ...] = ()  # the volume claims that its owner made for this replica
    confined: bool = False  # it has no access to the host, so it is no part of the GPU stack, whatever its name

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def gpu_units(self) -> int:
        """Of all its GPU resources together. A shared unit counts in full."""
        return sum(self.gpus.values())

    def units(self, resource: str) -> float:
        """The pod's own part of the units that it requests."""
        return self.shared_gpus.get(resource, self.gpus[resource])

    @property
    def scheduler_message(self) -> str:
        return self.scheduling.message if self.scheduling else ""

    @property
    def ready(self) -> bool:
        return self.unready_since is None and all(c.ready for c in self.containers if c.kind is not ContainerKind.INIT)

    @property
    def operated(self) -> bool:
        """Whether the pod may start or stop together with pods that have another template."""
        custom = self.owner and (self.owner.group or self.owner.kind == "Pod")
        return bool(custom) or self.membership != NO_MEMBERSHIP or self.workload.kind == "JobSet"

    @property
    def may_get_gpus_unasked(self) -> bool:
        """NVIDIA's runtime, or a device file, can give a pod GPUs that it has not requested."""
        return self.gpu_access is not GpuAccess.NONE or "nvidia" in self.runtime_class

    @property
    def terminating(self) -> bool:
        return self.deadline is not None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")
