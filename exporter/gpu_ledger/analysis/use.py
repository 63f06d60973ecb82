"""What a card or partition is doing, and for whom."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from gpu_ledger.analysis.devices import Slot
from gpu_ledger.model import HOST, MEMORY_FLOOR, MPS_SERVER, Card, Process, State, Verdict

ANYONE = "anyone"
"""Stands for work that is no proof of any holder's activity, and rules out calling any of them idle."""

RecentWork = Mapping[tuple[Slot, str | None], float]
"""Seconds since each slot last worked for each owner, within the active window. None: for an unknown owner."""


class Use(Struct, frozen=True):
    verdict: Verdict
    utilization: float | None = None
    memory: int | None = None


def unseen(reason: str) -> Use:
    return Use(Verdict(State.UNKNOWN, reason))


def working_for(card: Card) -> set[str | None]:
    """Whose work the latest reading shows."""
    sampled = {None if _is_mps_server(p) else p.owner for p in card.processes if p.utilization}
    if sampled or not card.utilization:
        return sampled
    suspects = {process.owner for process in tenants(card)}
    return suspects if len(suspects) == 1 else {None}


def note_work(
    work: RecentWork,
    slots: Mapping[Slot, Card],
    holders: Mapping[Slot, Collection[str]],
    elapsed: float,
    window: float,
) -> RecentWork:
    """`holders` has the cgroup UIDs of each slot's holders."""
    noted = {key: age + elapsed for key, age in work.items() if age + elapsed < window}
    for slot, card in slots.items():
        owners = working_for(card)
        if card.stirred or (owners and not _all_accounted_for(card, owners, holders.get(slot, ()))):
            owners.add(ANYONE)
        noted |= {(slot, owner): 0 for owner in owners}
    return noted


def _all_accounted_for(card: Card, owners: set[str | None], holders: Collection[str]) -> bool:
    """Whether the work is measured to be those holders' own, so that the other holders did none of it.

    Work by someone who holds nothing here may be done on a holder's behalf.
    """
    measured = card.all_listed and any(process.utilization for process in card.processes)
    unmeasured = any(process.utilization is None and process.owner not in owners for process in tenants(card))
    mps = any(process.mps for process in card.processes)
    return measured and not unmeasured and not mps and all(owner in holders for owner in owners)


def filled(card: Card) -> bool:
    """There is something on the card beside display servers, monitors and an MPS server."""
    present = tenants(card)
    overhead = sum(process.memory or 0 for process in card.processes if process not in present)
    return bool(present) or (card.memory_used or 0) - overhead > card.housekeeping


def use_of(
    slot: Slot, card: Card, holder: str | None, work: RecentWork, holders: Collection[str], *, sole: bool
) -> Use:
    """One pod's use of a slot. `holder` is its cgroup UID, if known; `sole` says that nobody else may use the slot."""

    def is_own(owner: str | None) -> bool:
        # What cannot be traced on a card with one holder is taken for that holder's: it errs towards "busy".
        if owner is None or (holder is None and owner not in (HOST, ANYONE)):
            return sole
        return owner == holder

    own = [process for process in card.processes if process.owner and is_own(process.owner)]
    empty = not own and _empty_but_for(card, holders)
    memory = 0 if empty else _sum_of_sizes(own)
    recent = [owner for where, owner in work if where == slot]
    if any(map(is_own, recent)):
        if card.utilization is not None and all(map(is_own, working_for(card))) and (sole or not card.utilization):
            return Use(Verdict(State.ACTIVE), card.utilization, memory)
        measured = [p.utilization for p in card.processes if p.utilization is not None and is_own(p.owner)]
        certain = measured and not any(process.mps for process in card.processes)
        return Use(Verdict(State.ACTIVE), min(sum(measured), 1) if certain else None, memory)
    if card.utilization is None:
        return Use(Verdict(State.UNKNOWN, "no_utilization" if card.answered else "driver_down"), None, memory)
    if ANYONE in recent:
        return Use(Verdict(State.UNKNOWN, "unattributed_work"), None, memory)
    return Use(Verdict(State.IDLE_EMPTY if empty else State.IDLE_LOADED, wasting=True), 0, memory)


def _empty_but_for(card: Card, holders: Collection[str]) -> bool:
    """All that is on the card is known to be those holders'."""
    if card.memory_used is None or any(process.owner not in holders for process in tenants(card)):
        return False
    return card.memory_used - sum(process.memory or 0 for process in card.processes) <= card.housekeeping


def _sum_of_sizes(processes: list[Process]) -> int | None:
    sizes = [process.memory for process in processes if process.memory is not None]
    return sum(sizes) if sizes and len(sizes) == len(processes) else None


def tenants(card: Card) -> list[Process]:
    return [p for p in card.processes if not (p.handle_only or _is_mps_server(p) or _is_display(p))]


def _is_mps_server(process: Process) -> bool:
    return process.name.startswith(MPS_SERVER)


def _is_display(process: Process) -> bool:
    if not process.graphics_only:
        return False
    # Without the host's PID namespace a display server has no owner, and only its size tells.
    small = process.memory is not None and process.memory <= MEMORY_FLOOR
    return process.owner == HOST or (process.owner is None and small)
