"""Each holder's state, from its pod's status and any usage data, and whether it may be reclaimed."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gpu_ledger.model.evidence import Evidence, Grade, allows_removal
from gpu_ledger.model.gpu import NO_PROFILE, Profile
from gpu_ledger.model.owners.kinds import KNATIVE_REVISION, HolderKind
from gpu_ledger.model.owners.membership import RESERVATION_NAMESPACES
from gpu_ledger.model.owners.workloads import workload_kind
from gpu_ledger.model.pods.failing_time import failing_seconds, not_ready_since
from gpu_ledger.model.pods.pod import Container, Pod
from gpu_ledger.model.pods.preferences import ExemptionKind
from gpu_ledger.model.pods.status import by_status, units_by_container
from gpu_ledger.model.states import IDLE, Assessment, Durations, State, wasteful_first
from gpu_ledger.model.usage import Usage, UsageSample
from gpu_ledger.plans.allowances import Allowance, Exemption, Terms
from gpu_ledger.scheduling.waits import age

FAILING_FOR = 180  # seconds on end, before a failing pod is reclaimable
_FIRST_READING = 150  # seconds from a container's start, within which an exporter first shows it as idle
_ROUNDING = 1e-4  # of a shared unit that has passed through Prometheus


class Protection(StrEnum):
    """Why a holder that wastes all its GPUs is not named for removal. These are values in `explain -o json`."""

    STARTING = "starting"
    OPTED_OUT = "opted_out"
    KEPT = "kept"
    SHARED_CLAIM = "shared_claim"
    RESERVATION = "reservation_pod"
    WORKING_ELSEWHERE = "working_elsewhere"
    WEAK_EVIDENCE = "weak_evidence"
    JUST_FAILED = "just_failed"
    UNHEALTHY_GPU = "unhealthy_gpu"
    VOLUME_CLAIM = "volume_claim"
    NO_SAFE_ACTION = "no_safe_action"
    NOT_EVALUATED = "not_evaluated"
    INVALID_ALLOWANCE = "invalid_allowance"
    OWN_WORKLOAD = "own_workload"
    OTHER_PODS = "other_pods"
    PRIORITY = "priority"
    BUDGET = "disruption_budget"
    OTHER_PLAN = "other_plan"


class HeldUnits(Struct, frozen=True):
    """Some of a pod's units, on one card where that is known."""

    container: str
    resource: str
    units: float
    assessment: Assessment
    seconds: float | None  # the minimum time in this state
    gpu: str = ""
    utilization: float | None = None
    memory: int | None = None
    device: str = ""
    gpus: float | None = None
    profile: Profile = NO_PROFILE
    evidence: Evidence | None = None  # in an idle state
    allowance: Allowance | None = None  # in an idle state

    @property
    def has_wasted_enough(self) -> bool:
        """To be in a plan."""
        return self.assessment.wasting and (self.allowance is None or (self.seconds or 0) > self.allowance.plan)

    @property
    def is_overdue(self) -> bool:
        """It is idle for long enough to get a ticket."""
        return self.allowance is not None and (self.seconds or 0) > self.allowance.ticket

    @property
    def rank(self) -> tuple[bool, int, float]:
        return not self.assessment.wasting, wasteful_first(self.assessment.state), -(self.seconds or 0)


class Holder(Struct, frozen=True):
    pod: Pod
    parts: tuple[HeldUnits, ...]
    summary: HeldUnits  # the least wasteful, since one busy GPU protects the whole pod
    wastes_all: bool  # it is stuck, or idle past its allowance, on all its GPUs
    protection: Protection | None  # that applies whoever waits
    terms: Terms
    exemption: Exemption | None
    held_seconds: float | None
    idle_enough: float  # the idle time that makes it a waster

    @property
    def evidence(self) -> Evidence | None:
        return _weakest_evidence(self.parts, self.idle_enough)

    def grade(self, evidence: Evidence | None) -> Grade | None:
        """For as much idle time as a plan needs."""
        return evidence.grade(self.idle_enough) if evidence else None

    @property
    def reclaimable(self) -> bool:
        """Judging by this pod alone."""
        return self.wastes_all and not self.protection

    @property
    def in_service(self) -> bool:
        """The pod runs, though it does not use its GPUs, so stopping it is a disruption."""
        return self.idle or any(part.assessment.state is State.INIT_ONLY for part in self.parts)

    @property
    def state(self) -> State:
        return self.summary.assessment.state

    @property
    def wasted_units(self) -> float:
        return sum(part.units for part in self.parts if part.assessment.wasting)

    @property
    def idle(self) -> bool:
        return any(part.assessment.state in IDLE for part in self.parts)

    @property
    def idle_seconds(self) -> float | None:
        """The shortest among its idle GPUs."""
        return min((part.seconds or 0 for part in self.parts if part.assessment.state in IDLE), default=None)

    @property
    def rank(self) -> tuple[object, ...]:
        """The most wasteful first."""
        busy, state, seconds = self.summary.rank
        unused = self.wasted_units
        return not self.reclaimable, busy, not unused, state, -unused, seconds, self.pod.namespace, self.pod.name


def assess_holder(pod: Pod, terms: Terms, usage: Usage | None, now: float, durations: Durations) -> Holder:
    reported = usage.samples.get((pod.namespace, pod.name, pod.node), ()) if usage else ()
    samples = [sample for sample in reported if is_of(sample, pod)]
    unknown = Assessment(State.UNKNOWN, "" if usage is None else "no_agent")
    parts = tuple(
        part for name in sorted(pod.gpus) for part in _held_units(pod, name, samples, unknown, terms, now, durations)
    )
    works = any(sample.state is State.ACTIVE for sample in samples)
    unused_for = max((part.seconds or 0 for part in parts if part.assessment.wasting), default=0)
    holder = Holder(
        pod=pod,
        parts=parts,
        summary=max(parts, key=lambda part: part.rank),
        wastes_all=not works and all(part.has_wasted_enough for part in parts),
        protection=None,
        terms=terms,
        exemption=terms.exemption(now, unused_for),
        held_seconds=age(pod.since, now),
        idle_enough=max((part.allowance.plan for part in parts if part.allowance), default=0),
    )
    return replace(holder, protection=_protection(holder, usage, now)) if holder.wastes_all else holder


def _weakest_evidence(parts: Sequence[HeldUnits], seconds: float) -> Evidence | None:
    evidence = (part.evidence for part in parts if part.evidence)
    return max(evidence, key=lambda each: list(Grade).index(each.grade(seconds)), default=None)


def plain_state(pod: Pod, usage: Usage | None) -> State | None:
    """A quick test for a settled pod: whether all its units are active, or all unknown. None if it cannot tell."""
    for container in pod.containers:
        if container.recorded:
            return None
    if not (samples := usage and usage.samples.get((pod.namespace, pod.name, pod.node))):
        return State.UNKNOWN
    units = 0.0
    for sample in samples:
        if sample.state is not State.ACTIVE or sample.resource not in pod.gpus or not is_of(sample, pod):
            return None
        units += sample.units
    return State.ACTIVE if units == pod.gpu_units else None


def is_of(sample: UsageSample, pod: Pod) -> bool:
    """A sample may be of an earlier pod that had this name. Without a UID, only its time can show that."""
    return sample.uid == pod.uid if sample.uid else sample.at >= (pod.since or 0)


def _protection(holder: Holder, usage: Usage | None, now: float) -> Protection | None:
    pod = holder.pod
    if holder.exemption:
        return Protection.OPTED_OUT if holder.exemption.kind is ExemptionKind.OPT_OUT else Protection.KEPT
    if pod.namespace in RESERVATION_NAMESPACES:
        return Protection.RESERVATION
    if pod.shared_gpus:
        return Protection.SHARED_CLAIM
    if usage and any((user.namespace, user.pod) == pod.key for user in usage.unreserved_users.get(pod.node, ())):
        return Protection.WORKING_ELSEWHERE
    if any(container.gpu_unhealthy for container in pod.containers):
        return Protection.UNHEALTHY_GPU
    if by_state := _protection_by_state(pod, holder.parts, now):
        return by_state
    if holder.idle and holder.terms.invalid_allowance:
        return Protection.INVALID_ALLOWANCE
    grade = holder.grade(holder.evidence)
    if grade and not allows_removal(grade, service=holder.terms.kind is HolderKind.SERVICE):
        return Protection.WEAK_EVIDENCE
    return None


def _protection_by_state(pod: Pod, parts: Sequence[HeldUnits], now: float) -> Protection | None:
    failing = any(part.assessment.state is State.FAILING for part in parts)
    in_the_past = any(container.recorded for container in pod.containers)
    if failing and not in_the_past and failing_seconds(pod, now) < FAILING_FOR:
        return Protection.JUST_FAILED
    idle = {part.container for part in parts if part.assessment.state in IDLE}
    starting = any(_has_not_started(pod, container) for container in pod.containers if container.name in idle)
    if starting or any(part.assessment.state is State.STARTING for part in parts):
        return Protection.STARTING
    return None


def _has_not_started(pod: Pod, container: Container) -> bool:
    """A server that downloads its model leaves its GPU idle, and is not Ready until the download ends."""
    never_ready = container.running and not container.ready and (pod.unready_since or 0) <= (container.started or 0)
    return pod.phase == "Pending" or never_ready


def _held_units(
    pod: Pod,
    resource: str,
    samples: Sequence[UsageSample],
    unknown: Assessment,
    terms: Terms,
    now: float,
    durations: Durations,
) -> Iterator[HeldUnits]:
    containers = units_by_container(pod, resource)
    if not containers:  # only the RuntimeClass's overhead requests the GPU
        yield HeldUnits("", resource, pod.gpus[resource], unknown, None)
    for container, requested in containers:
        units = requested * pod.units(resource) / pod.gpus[resource] if pod.shared_gpus else requested
        from_status = by_status(pod, container, resource, now, durations)
        seconds = age(_began(pod, container, from_status), now) if from_status else None
        for sample in samples:
            if (sample.container, sample.resource) != (container.name, resource):
                continue
            units -= sample.units
            if from_status and sample.state is not State.ACTIVE:
                yield _measured(sample, from_status, seconds)
            elif sample.state in IDLE:
                allowance = terms.allowance(never_used=_was_never_used(sample, pod, container))
                yield _measured(sample, Assessment(sample.state, wasting=True), sample.idle_seconds, allowance)
            elif sample.state in (State.ACTIVE, State.UNKNOWN):
                yield _measured(sample, Assessment(sample.state, sample.reason))
            else:  # the agent saw an older status than we do
                yield _measured(sample, Assessment(State.UNKNOWN, "just_changed"))
        if units > _ROUNDING:
            yield HeldUnits(container.name, resource, units, from_status or unknown, seconds)


def _measured(
    sample: UsageSample, assessment: Assessment, seconds: float | None = None, allowance: Allowance | None = None
) -> HeldUnits:
    return HeldUnits(
        container=sample.container,
        resource=sample.resource,
        units=sample.units,
        assessment=assessment,
        seconds=seconds,
        gpu=sample.gpu,
        utilization=sample.utilization,
        memory=sample.memory,
        device=sample.device,
        gpus=sample.gpus,
        profile=sample.profile,
        evidence=sample.evidence if allowance else None,
        allowance=allowance,
    )


def _was_never_used(sample: UsageSample, pod: Pod, container: Container) -> bool:
    """A server may unload its model between requests, so an empty GPU must have been idle from the start."""
    started = container.started or pod.since
    if sample.state is not State.IDLE_EMPTY or started is None or container.restarts:
        return False
    return sample.at - sample.idle_seconds - started <= _FIRST_READING


def _began(pod: Pod, container: Container, assessment: Assessment) -> float | None:
    if assessment.state is State.TERMINATING:
        return pod.deadline
    if assessment.state is State.INIT_ONLY:
        return container.exit.finished if container.exit else None
    return not_ready_since(pod)


def is_old_replica(holder: Pod, waiting: Pod) -> bool:
    """For two pods with the same real owner."""
    if same_workload(holder, waiting):
        replaced = workload_kind(waiting).surges and holder.revision != waiting.revision
    else:  # Knative and a RayService make a new workload for each revision
        service = waiting.labels.get(KNATIVE_REVISION.family_label)
        replaced = (
            waiting.workload.kind == "RayCluster" or holder.labels.get(KNATIVE_REVISION.family_label, "") == service
        )
    return replaced and (holder.created or 0) <= (waiting.created or 0) and holder.deadline is None


def same_workload(one: Pod, other: Pod) -> bool:
    return (one.namespace, one.workload) == (other.namespace, other.workload)
