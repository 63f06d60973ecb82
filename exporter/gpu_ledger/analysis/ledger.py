"""The account: each card's time goes to exactly one state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from gpu_ledger.analysis.counters import Total, add
from gpu_ledger.analysis.portions import Portion
from gpu_ledger.model import State, Workload

_UNHELD = (State.FREE, State.UNRESERVED_USE, State.UNAVAILABLE)
_HELD = tuple(state for state in State if state not in (*_UNHELD, State.NO_POD))  # which only a DRA claim can be in


class Ledger(Struct, frozen=True):
    seconds: Mapping[tuple[str, str, State], Total] = {}  # by model, namespace and state
    busy: Mapping[tuple[str, str], Total] = {}  # by model and namespace
    wasted: Mapping[tuple[str, str, Workload], Total] = {}  # by model, namespace and workload
    accounts: frozenset[tuple[str, str, Workload]] = frozenset()  # those in the last booking


def book(ledger: Ledger, portions: Iterable[Portion], elapsed: float, *, watched: bool, retention: float) -> Ledger:
    """Add `elapsed` seconds of each portion. Time that nobody watched is `unknown`."""
    seconds: defaultdict[tuple[str, str, State], float] = defaultdict(float)
    busy: defaultdict[tuple[str, str], float] = defaultdict(float)
    wasted: defaultdict[tuple[str, str, Workload], float] = defaultdict(float)
    accounts = set()
    for portion in portions:
        model, namespace, _ = account = portion.model, portion.namespace, portion.workload
        accounts.add(account)
        if account not in ledger.accounts:
            # increase() misses a counter's first value, so a newcomer's series start at 0 before they are needed.
            for state in _HELD if namespace else _UNHELD:
                seconds[model, namespace, state] += 0
            if namespace:
                busy[model, namespace] += 0
                wasted[account] += 0
        seconds[model, namespace, portion.verdict.state if watched else State.UNKNOWN] += portion.gpus * elapsed
        if watched and portion.busy:
            busy[model, namespace] += portion.busy * elapsed
        if watched and portion.verdict.wasting:
            wasted[account] += portion.gpus * elapsed
    return Ledger(
        add(ledger.seconds, seconds, elapsed, retention),
        add(ledger.busy, busy, elapsed, retention),
        add(ledger.wasted, wasted, elapsed, retention),
        frozenset(accounts),
    )
