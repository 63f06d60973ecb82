"""The account: each card's time goes to exactly one state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from gpu_ledger.analysis.cards import Inventory
from gpu_ledger.analysis.counters import Total, add
from gpu_ledger.analysis.holders import Holding
from gpu_ledger.analysis.lifecycle import init_running
from gpu_ledger.analysis.use import filled, working_for
from gpu_ledger.model import Card, NodeFacts, State, Verdict, Workload

_UNHELD = (State.FREE, State.UNRESERVED_USE, State.UNAVAILABLE)
_HELD = tuple(state for state in State if state not in _UNHELD)
_NOBODY = Workload("", "")


class Entry(Struct, frozen=True):
    """A card, or a share of one, in one state."""

    model: str
    gpus: float
    verdict: Verdict
    namespace: str = ""
    workload: Workload = _NOBODY
    utilization: float | None = None


class Ledger(Struct, frozen=True):
    seconds: Mapping[tuple[str, str, State], Total] = {}  # by model, namespace and state
    busy: Mapping[tuple[str, str], Total] = {}  # by model and namespace
    wasted: Mapping[tuple[str, str, Workload], Total] = {}  # by model, namespace and workload
    accounts: frozenset[tuple[str, str, Workload]] = frozenset()  # those in the last booking


def divide(facts: NodeFacts, inventory: Inventory, holdings: Sequence[Holding]) -> list[Entry]:
    """Entries whose `gpus` add up to the number of cards."""

    def entry(holding: Holding, card: Card, gpus: float) -> Entry:
        return Entry(card.model, gpus, holding.verdict, holding.holder.namespace, holding.workload, holding.utilization)

    entries = [
        entry(holding, inventory.cards[holding.holder.gpu], holding.gpus) for holding in holdings if holding.gpus
    ]
    held = {holding.holder.gpu for holding in holdings}
    unheld = [
        (card, _unheld_state(card, facts, inventory)) for card in inventory.cards.values() if card.uuid not in held
    ]

    # Units that the kubelet does not list are still some card's. A running one is likelier on a card that is in use.
    for holding in holdings:
        if holding.unlisted and inventory.in_whole_cards(holding.holder.resource):
            first = State.UNKNOWN if holding.verdict.state is not State.INIT_ONLY else State.FREE
            unheld.sort(key=lambda pair: (pair[1] is not first, pair[1] is not State.FREE))
            taken, unheld = unheld[: holding.unlisted], unheld[holding.unlisted :]
            entries += [entry(holding, card, 1) for card, _ in taken]
    return entries + [Entry(card.model, 1, Verdict(state)) for card, state in unheld]


def _unheld_state(card: Card, facts: NodeFacts, inventory: Inventory) -> State:
    if facts.allocations is None:
        return State.UNKNOWN
    offered = facts.allocations.offered
    if offered is None or not any(inventory.whole.get(device) == card.uuid for device in offered):
        if inventory.split:
            return State.UNKNOWN  # it may be offered, and held, in parts
        if offered is not None:
            return State.UNAVAILABLE
    if not working_for(card) and not filled(card):
        return State.FREE
    may_be_init = any(init_running(pod, resource) for pod in facts.pods for resource in pod.gpus)
    return State.UNKNOWN if may_be_init or not facts.pods_current else State.UNRESERVED_USE


def book(ledger: Ledger, entries: Iterable[Entry], elapsed: float, *, watched: bool, retention: float) -> Ledger:
    """Add `elapsed` seconds of each entry. Time that nobody watched is `unknown`."""
    seconds: defaultdict[tuple[str, str, State], float] = defaultdict(float)
    busy: defaultdict[tuple[str, str], float] = defaultdict(float)
    wasted: defaultdict[tuple[str, str, Workload], float] = defaultdict(float)
    accounts = set()
    for entry in entries:
        model, namespace, _ = account = entry.model, entry.namespace, entry.workload
        accounts.add(account)
        if account not in ledger.accounts:
            # increase() misses a counter's first value, so a newcomer's series start at 0 before they are needed.
            for state in _HELD if namespace else _UNHELD:
                seconds[model, namespace, state] += 0
            if namespace:
                busy[model, namespace] += 0
                wasted[account] += 0
        seconds[model, namespace, entry.verdict.state if watched else State.UNKNOWN] += entry.gpus * elapsed
        if watched and entry.utilization:
            busy[model, namespace] += min(entry.utilization, entry.gpus) * elapsed
        if watched and entry.verdict.wasting:
            wasted[account] += entry.gpus * elapsed
    return Ledger(
        add(ledger.seconds, seconds, elapsed, retention),
        add(ledger.busy, busy, elapsed, retention),
        add(ledger.wasted, wasted, elapsed, retention),
        frozenset(accounts),
    )
