"""The node role's analysis: one step from the last report and new facts to the next report."""

from msgspec import Struct

from gpu_ledger.analysis.cards import take_inventory, worth_remembering
from gpu_ledger.analysis.counters import LONGEST_WATCHED_STEP
from gpu_ledger.analysis.holders import Holding, join
from gpu_ledger.analysis.idle import Clocks, advance_clocks, clock_key
from gpu_ledger.analysis.ledger import Ledger, book, divide
from gpu_ledger.analysis.use import RecentWork, note_work
from gpu_ledger.model import IDLE, Card, Durations, NodeFacts


class NodeReport(Struct, frozen=True):
    cards: tuple[Card, ...] = ()
    holdings: tuple[Holding, ...] = ()
    work: RecentWork = {}
    clocks: Clocks = {}
    ledger: Ledger = Ledger()

    def idle_seconds(self, holding: Holding) -> float:
        return self.clocks[clock_key(holding)].seconds if holding.verdict.state in IDLE else 0


def analyse_node(last: NodeReport, facts: NodeFacts, now: float, elapsed: float, durations: Durations) -> NodeReport:
    """`now` is only compared with the API's timestamps. All counting uses `elapsed`, from a monotonic clock."""
    watched = elapsed <= LONGEST_WATCHED_STEP
    inventory = take_inventory(facts, last.cards)
    work = note_work(last.work, facts.cards, elapsed, durations.active_window)
    holdings = tuple(join(facts, inventory, work, now, durations))
    entries = divide(facts, inventory, holdings)
    return NodeReport(
        cards=worth_remembering(inventory),
        holdings=holdings,
        work=work,
        clocks=advance_clocks(last.clocks, holdings, work, elapsed, watched=watched, max_gap=durations.max_blind_gap),
        ledger=book(last.ledger, entries, elapsed, watched=watched, retention=durations.counter_retention),
    )
