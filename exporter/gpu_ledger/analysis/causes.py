"""Why a pod waits. The first match wins."""

from collections.abc import Sequence

from gpu_ledger.analysis.fit import Room
from gpu_ledger.model import Cause, Pod


def cause_of(pod: Pod, resource: str, eligible: Sequence[Room], *, complete: bool) -> Cause:
    if pod.gated:
        return Cause.QUEUED
    if pod.nominated:
        return Cause.PREEMPTING
    if complete and _exhausted(resource, pod.gpus[resource], eligible):
        return Cause.EXHAUSTED
    return Cause.UNKNOWN


def _exhausted(resource: str, units: int, eligible: Sequence[Room]) -> bool:
    """The units are reserved, as opposed to unhealthy, scattered, or never on one node in that number."""
    room_if_healthy = any(
        room.node.capacity.get(resource, 0) - room.reserved.get(resource, 0) >= units for room in eligible
    )
    large_enough = any(room.node.allocatable.get(resource, 0) >= units for room in eligible)
    free = sum(max(room.free(resource), 0) for room in eligible)
    return large_enough and not room_if_healthy and free < units
