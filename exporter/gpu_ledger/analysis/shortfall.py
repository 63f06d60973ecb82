"""How many units must leave a node for a waiting pod to fit, whichever holders they belong to."""

from collections.abc import Iterable

from gpu_ledger.analysis.fit import Room, footprint, lacking
from gpu_ledger.model import Pod


def shortfall(pod: Pod, resource: str, room: Room) -> int | None:
    """None when the pod fits already, or would not fit even with every holder gone.

    Alert rules know only how many units are reclaimable, not whose CPU and memory go with them. So this is the
    worst case: one more than the largest set of holders that could leave without making room.
    """
    lacks = lacking(pod, room)
    if not lacks:
        return None
    holders = [(held.gpus[resource], footprint(held)) for held in room.holders if resource in held.gpus]
    units = max(lacks.get(resource, 0), 1)
    for name, lack in lacks.items():
        if name != resource:
            units = max(units, 1 + _most_units_freeing_less(lack, ((u, frees.get(name, 0)) for u, frees in holders)))
    return units if units <= sum(held for held, _ in holders) else None


def _most_units_freeing_less(lack: int, holders: Iterable[tuple[int, int]]) -> int:
    least_freed = {0: 0}  # by the number of units that leave
    for units, frees in holders:
        for total, freed in list(least_freed.items()):
            if freed + frees < least_freed.get(total + units, lack):
                least_freed[total + units] = freed + frees
    return max(least_freed)
