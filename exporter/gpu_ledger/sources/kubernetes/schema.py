"""The fields of the API's JSON that we use. All others, such as a pod's environment, are skipped unread."""

from datetime import datetime

from msgspec import Raw, Struct, field

from gpu_ledger.model import SelectorTerm, Taint, Toleration

Quantities = dict[str, str | int | float]


class Shape(Struct, rename="camel", frozen=True):
    pass


class Identity(Shape, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    continue_token: str = field(default="", name="continue")


class Header(Shape, frozen=True):
    """As much of any object as can be read when the rest cannot."""

    metadata: Identity = Identity()


class Page(Shape, frozen=True):
    metadata: Identity
    items: list[Raw] | None


class Event(Shape, frozen=True):
    type: str
    object: Raw


class Status(Shape, frozen=True):
    code: int = 0
    message: str = ""


class Owner(Shape, frozen=True):
    kind: str
    name: str
    controller: bool | None = None


class Annotations(Shape, frozen=True):
    mirror_of: str | None = field(default=None, name="kubernetes.io/config.mirror")


class Metadata(Shape, frozen=True):
    name: str
    namespace: str = "default"
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: Annotations | None = None
    owner_references: list[Owner] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Condition(Shape, frozen=True):
    type: str
    status: str
    last_transition_time: datetime | None = None


class Resources(Shape, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Shape, frozen=True):
    name: str
    resources: Resources | None = None
    restart_policy: str | None = None


class NodeSelector(Shape, frozen=True):
    node_selector_terms: tuple[SelectorTerm, ...] = ()


class NodeAffinity(Shape, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Shape, frozen=True):
    node_affinity: NodeAffinity | None = None


class PodSpec(Shape, frozen=True):
    containers: list[Container]
    init_containers: list[Container] | None = None
    resources: Resources | None = None
    overhead: Quantities | None = None
    restart_policy: str = "Always"
    node_name: str | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    scheduling_gates: list[Shape] | None = None


class StateDetail(Shape, frozen=True):
    reason: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Shape, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Shape, frozen=True):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Shape, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    nominated_node_name: str | None = None
    conditions: list[Condition] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    container_statuses: list[ContainerStatus] | None = None


class Pod(Shape, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


class NodeSpec(Shape, frozen=True):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class NodeStatus(Shape, frozen=True):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: list[Condition] | None = None


class Node(Shape, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
