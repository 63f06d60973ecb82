"""What a card is doing, and for whom."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from gpu_ledger.model import HOST, Card, Process, State, Verdict

MEMORY_FLOOR = 64 * 2**20
"""Less than this on a card is housekeeping: a CUDA context alone takes more."""

RecentWork = Mapping[tuple[str, str | None], float]
"""Seconds since each card last worked for each owner, within the active window. None: for an unknown owner."""


class Use(Struct, frozen=True):
    verdict: Verdict
    utilization: float | None = None
    memory: int | None = None


def unseen(reason: str) -> Use:
    return Use(Verdict(State.UNKNOWN, reason))


def working_for(card: Card) -> set[str | None]:
    """Whose work the latest reading shows."""
    sampled = {process.owner for process in card.processes if process.utilization}
    if sampled or not card.utilization:
        return sampled
    return {process.owner for process in _tenants(card)} or {None}


def note_work(work: RecentWork, cards: Iterable[Card], elapsed: float, window: float) -> RecentWork:
    aged = {key: age + elapsed for key, age in work.items() if age + elapsed < window}
    return aged | {(card.uuid, owner): 0 for card in cards for owner in working_for(card)}


def filled(card: Card) -> bool:
    """There is something on the card beside a display server."""
    display = sum(process.memory or 0 for process in card.processes if _is_display(process))
    return bool(_tenants(card)) or (card.memory_used or 0) - display > MEMORY_FLOOR


def use_of(card: Card, holder: str | None, work: RecentWork, *, sole: bool) -> Use:
    """One holder's use of a card. `holder` is its cgroup UID, if known; `sole` says that it has the card alone."""

    def is_own(owner: str | None) -> bool:
        # What cannot be traced on a card with one holder is taken for that holder's: it errs towards "busy".
        if owner is None or (holder is None and owner != HOST):
            return sole
        return owner == holder

    memory = _memory(card, [p for p in card.processes if p.owner and is_own(p.owner)])
    if card.utilization is None:
        return Use(Verdict(State.UNKNOWN, "no_utilization" if card.memory_total else "driver_down"), None, memory)

    recent = [owner for gpu, owner in work if gpu == card.uuid]
    if any(map(is_own, recent)):
        if all(map(is_own, working_for(card))):
            return Use(Verdict(State.ACTIVE), card.utilization, memory)
        own = [p.utilization for p in card.processes if p.utilization is not None and is_own(p.owner)]
        return Use(Verdict(State.ACTIVE), min(sum(own), 1) if own else None, memory)
    if recent:
        # Not idle either: under MPS, a client's work is put down to the server.
        return Use(Verdict(State.UNKNOWN, "unattributed_work"), None, memory)
    empty = card.memory_used is not None and not filled(card)
    return Use(Verdict(State.IDLE_EMPTY if empty else State.IDLE_LOADED, wasting=True), 0, memory)


def _memory(card: Card, own: list[Process]) -> int | None:
    if own:
        sizes = [process.memory for process in own if process.memory is not None]
        return sum(sizes) if len(sizes) == len(own) else None
    return 0 if card.memory_used is not None and not filled(card) else None


def _tenants(card: Card) -> list[Process]:
    return [process for process in card.processes if not _is_display(process)]


def _is_display(process: Process) -> bool:
    if not process.graphics_only:
        return False
    # Without the host's PID namespace a display server has no owner, and only its size tells.
    small = process.memory is not None and process.memory <= MEMORY_FLOOR
    return process.owner == HOST or (process.owner is None and small)
