"""One workload's plan while it is made: pods are placed one after another, and holders are removed as needed."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice

from gpu_ledger.model.owners.index import OwnerKey
from gpu_ledger.model.pods.pod import Pod
from gpu_ledger.plans.candidates import Candidate
from gpu_ledger.plans.effort import Bounds
from gpu_ledger.plans.protection import Waiter, protection
from gpu_ledger.plans.stock import Stock
from gpu_ledger.plans.victims import fewest_to_remove
from gpu_ledger.quotas.limits import Charges, Limit
from gpu_ledger.scheduling.bitsets import Bits, has, members, union
from gpu_ledger.scheduling.gangs import Ranks
from gpu_ledger.scheduling.pending import PendingGroup
from gpu_ledger.scheduling.pod_rules import Rule, RuleKind
from gpu_ledger.scheduling.room import Spot

Mark = tuple[int, int, int]


class Draft:
    def __init__(self, stock: Stock, waiter: Waiter, bounds: Bounds) -> None:
        self._stock, self._room = stock, stock.room
        self.priority, self._waiter, self._bounds = waiter.priority, waiter, bounds
        self.gave_up = False  # some nodes or holders were not tried
        self._unsure: set[int] = set()  # nodes where fewer holders may be enough
        self.placed: list[Spot] = []
        self._victims: dict[Candidate, int] = {}  # with their nodes, in the order in which they were chosen
        self._tried: dict[int, tuple[PendingGroup, Bits]] = {}
        self._families: Counter[OwnerKey] = Counter()
        self._charges: list[Charges] = []

    def place(self, ranks: Ranks, nodes: Bits) -> bool:
        """As many of the pods as possible. True if that is all of them."""
        before, self._tried[id(ranks.group)] = len(self.placed), (ranks.group, nodes)
        for pod, node in zip(ranks.pods, self._spots(ranks.group, nodes), strict=False):
            self._room.add(node, pod)
            self.placed.append(Spot(pod, ranks.group, node))
        return len(self.placed) - before == len(ranks.pods)

    def charge(self, charges: Charges, priority: int) -> bool:
        """Take this quota, after removing holders as needed. `priority` is the workload's in its queue."""
        quota, waiter = self._stock.quota, self._waiter._replace(queue_priority=priority)
        for limit in quota.tally.short(charges):
            for release in quota.left_for(limit, charges[limit]):
                if charges[limit] <= quota.tally.available(limit) or not self.may_search_quota(len(release.candidates)):
                    break
                left = [candidate for candidate in release.candidates if not self._stock.is_taken(candidate)]
                if not any(protection(each, waiter) for each in left) and self._stock.disruptions.allow(left):
                    for victim in left:
                        self._take(victim)
        if quota.tally.short(charges):
            return False
        quota.tally.add(charges)
        self._charges.append(charges)
        return True

    def may_search_quota(self, steps: int) -> bool:
        self.gave_up |= not (allowed := self._bounds.quota.spend(steps))
        return allowed

    @property
    def charged(self) -> Charges:
        return sum(map(Counter, self._charges), Counter[Limit]())

    @property
    def victims(self) -> Sequence[Candidate]:
        return list(self._victims)

    @property
    def may_be_too_large(self) -> bool:
        return not self._unsure.isdisjoint(self._victims.values())

    def mark(self) -> Mark:
        return len(self.placed), len(self._victims), len(self._charges)

    def undo(self, mark: Mark = (0, 0, 0)) -> None:
        while len(self._charges) > mark[2]:
            self._stock.quota.tally.add(self._charges.pop(), -1)
        while len(self.placed) > mark[0]:
            spot = self.placed.pop()
            self._room.remove(spot.node, spot.pod)
        while len(self._victims) > mark[1]:
            self._put_back(next(reversed(self._victims)))

    def prune(self) -> None:
        """A later pod's holders can free enough for an earlier pod too. This drops each holder that is not needed."""
        if len(self.placed) == 1 and not self._charges:
            return
        charged = self.charged
        if any(spot.group.has_rules for spot in self.placed):
            self._prune_in_place(charged)
            return
        on_node = defaultdict(list, self.by_node())
        enough = len(self.placed) + len(self._victims)  # each of them can use up the room of one node
        spare = {key: list(islice(self._room.nodes_with_room(*tried), enough)) for key, tried in self._tried.items()}
        for victim in _most_harmful_first(self._victims):
            node = self._victims[victim]
            if charged and self._needed_for_quota(victim, charged):
                continue
            lifted, moved = on_node.pop(node, []), []
            for spot in lifted:
                self._room.remove(node, spot.pod)
            self._put_back(victim)
            for pod, group, _ in lifted:
                free = (other for other in (node, *spare[id(group)]) if not self._room.lacking(group, other))
                if (other := next(free, None)) is None:
                    break
                self._room.add(other, pod)
                moved.append(Spot(pod, group, other))
            if len(moved) < len(lifted):
                for spot in moved:
                    self._room.remove(spot.node, spot.pod)
                self._take(victim)
                for spot in (moved := lifted):
                    self._room.add(node, spot.pod)
            for spot in moved:
                on_node[spot.node].append(spot)
        self.placed = [spot for spots in on_node.values() for spot in spots]

    def _prune_in_place(self, charged: Charges) -> None:
        """With rules between pods, no pod is moved. A later pod's holders may be what an earlier pod is drawn to."""
        if not self._still_fit(self.placed):
            self.undo()
        on_node, linked = self.by_node(), any(spot.group.rules for spot in self.placed)
        apart = ((spot.node, rule) for spot in self.placed for rule in spot.group.rules if rule.keeps_apart)
        in_the_way = {pod.uid for node, rule in apart for pod in rule.pods_near(node)}
        for victim in _most_harmful_first(self._victims):
            if victim.pod.uid in in_the_way or (charged and self._needed_for_quota(victim, charged)):
                continue
            here = on_node.get(self._victims[victim], ())
            self._put_back(victim)
            # The first test is quick, and decides nearly always.
            if (here and self._room.is_overfull(here[-1])) or not self._still_fit(self.placed if linked else here):
                self._take(victim)

    def _still_fit(self, spots: Sequence[Spot]) -> bool:
        for spot in spots:
            self._room.remove(spot.node, spot.pod)
        fit = True
        for spot in spots:
            fit = fit and self._room.fits(spot.group, spot.node)
            self._room.add(spot.node, spot.pod)
        return fit

    def by_node(self) -> Mapping[int, list[Spot]]:
        spots: defaultdict[int, list[Spot]] = defaultdict(list)
        for spot in self.placed:
            spots[spot.node].append(spot)
        return spots

    def victims_by_node(self) -> Mapping[int, list[Candidate]]:
        victims: defaultdict[int, list[Candidate]] = defaultdict(list)
        for victim, node in self._victims.items():
            victims[node].append(victim)
        return victims

    def _needed_for_quota(self, victim: Candidate, charged: Charges) -> bool:
        quota = self._stock.quota
        quota.put_back(victim)
        quota.tally.add(charged, -1)
        needed = bool(quota.tally.short(charged))
        quota.tally.add(charged)
        quota.take(victim)
        return needed

    def _may_remove(self, candidate: Candidate) -> bool:
        return protection(candidate, self._waiter) is None

    def _spots(self, group: PendingGroup, nodes: Bits) -> Iterator[int]:
        """A node for one pod after another: first where there is room, then where making room does the least harm."""
        yield from self._room.spots(group, nodes)
        while True:
            placed = len(self.placed)
            yield from self._freed_spots(group, nodes)
            # Under a spread constraint, a pod in one zone can open the nodes of another that were passed over.
            if len(self.placed) == placed or self.gave_up or all(r.kind is not RuleKind.SPREAD for r in group.rules):
                return

    def _freed_spots(self, group: PendingGroup, nodes: Bits) -> Iterator[int]:
        offer = self._stock.offer(group.index, self.priority)
        feasible = offer.relieved.with_room(nodes, group.pod)
        untried: Iterable[int] = (node for tier in offer.tiers if tier & feasible for node in members(tier & feasible))
        if group.rules:  # a holder can be in the way on another node of the same zone
            untried = chain(untried, members(feasible & group.refused & ~union(offer.tiers)))
        found = self._freeable(group, untried)
        options: dict[int, Sequence[Candidate]] = {}
        while True:
            options.update(islice(found, self._bounds.compared - len(options)))
            if not options:
                return
            node = min(options, key=lambda node: self._cost(options[node]))
            victims = options.pop(node)
            # Making room on another node may have used up a budget, or changed what the rules allow.
            if self._stock.disruptions.allow(victims) and (
                not group.has_rules or victims == self._to_free(group, node)
            ):
                for victim in victims:
                    self._take(victim)
                yield from self._room.spots(group, nodes if group.rules else 1 << node)
            if victims := self._to_free(group, node):
                options[node] = victims

    def _freeable(self, group: PendingGroup, nodes: Iterable[int]) -> Iterator[tuple[int, Sequence[Candidate]]]:
        for node in nodes:
            if victims := self._to_free(group, node):
                yield node, victims
            elif not self._bounds.passing.spend(1 + len(self._stock.on(node)) + len(group.rules)):
                self.gave_up = True
                return

    def _to_free(self, group: PendingGroup, node: int) -> Sequence[Candidate]:
        """The holders whose removal lets one more pod onto the node."""
        if not group.has_rules:
            return self._for_room(group, node, ())
        affinities = [rule for rule in group.rules if rule.kind is RuleKind.AFFINITY]
        refusing = [
            rule for rule in group.rules if rule.kind is not RuleKind.AFFINITY and has(self._room.refused(rule), node)
        ]
        in_the_way = self._counted_by(node, refusing)
        if refusing and not in_the_way:
            return ()
        if group.on_shared_cards:
            in_the_way += filter(self._may_remove, self._stock.on(node))
        drawing_away = self._drawing_away(node, affinities)
        if not drawing_away and any(has(self._room.refused(rule), node) for rule in affinities):
            return ()
        in_the_way += drawing_away
        # The pod may need one of those that it has an affinity to.
        for kept in ((), *([each] for each in self._counted_by(node, affinities))):
            victims = self._needed(group, node, in_the_way, kept)
            if victims is not None and self._stock.disruptions.allow(victims):
                return victims
        return ()

    def _needed(
        self, group: PendingGroup, node: int, in_the_way: Sequence[Candidate], kept: Sequence[Candidate]
    ) -> Sequence[Candidate] | None:
        """Those that must go, of these and of any that make room. None if the pod would still not fit."""
        mark = self.mark()
        for victim in dict.fromkeys(victim for victim in in_the_way if victim not in kept):
            self._take(victim)
        for victim in self._for_room(group, node, kept):
            self._take(victim)
        victims = None
        if self._room.fits(group, node):
            for victim in _most_harmful_first(self.victims[mark[1] :]):
                self._put_back(victim)
                if not self._room.fits(group, node):
                    self._take(victim)
            victims = self.victims[mark[1] :]
        self.undo(mark)
        return victims

    def _drawing_away(self, node: int, affinities: Sequence[Rule]) -> list[Candidate]:
        """A pod that selects itself may go anywhere once no other pod matches. These are all the others, or none."""
        candidates = []
        for rule in affinities:
            if not has(self._room.refused(rule) & ~rule.refuses({}), node):
                continue
            for pod in chain.from_iterable(rule.pods.values()):
                candidate = self._stock.by_uid.get(pod.uid) if isinstance(pod, Pod) else None
                if candidate and self._may_remove(candidate):
                    candidates += [] if self._stock.is_taken(candidate) else [candidate]
                elif not pod.terminating:
                    return []
        return candidates

    def _counted_by(self, node: int, rules: Iterable[Rule]) -> list[Candidate]:
        """The removable holders that these rules count in the node's domain."""
        candidates = dict.fromkeys(self._stock.by_uid.get(pod.uid) for rule in rules for pod in rule.pods_near(node))
        return [each for each in candidates if each and self._may_remove(each) and not self._stock.is_taken(each)]

    def _for_room(self, group: PendingGroup, node: int, kept: Container[Candidate]) -> Sequence[Candidate]:
        """The fewest holders that make room for one more pod, with none more harmful than is necessary."""
        lacks = self._room.lacking(group, node)
        usable = (each for each in self._stock.on(node) if self._may_remove(each) and each not in kept)
        allowed: list[Candidate] = []
        for _, alike in groupby(usable, key=lambda candidate: candidate.harm):
            allowed += alike
            chosen, cut_short = fewest_to_remove(lacks, allowed, self._bounds.shrinking)
            if not self._stock.disruptions.allow(chosen):
                chosen, cut_short = fewest_to_remove(lacks, self._within_budgets(allowed), self._bounds.shrinking)
            if chosen:
                if cut_short:
                    self._unsure.add(node)
                return chosen
        return ()

    def _within_budgets(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        kept: list[Candidate] = []
        for candidate in sorted(candidates, key=lambda candidate: -candidate.pod.gpu_units):
            if self._stock.disruptions.allow([*kept, candidate]):
                kept.append(candidate)
        return kept

    def _cost(self, victims: Sequence[Candidate]) -> tuple[object, ...]:
        owners = {victim.family for victim in victims if not self._families[victim.family]}
        return max(victim.harm for victim in victims), len(owners), len(victims), victims[-1].rank

    def _take(self, victim: Candidate) -> None:
        self._stock.take(node := self._stock.node_of[victim], victim)
        self._victims[victim] = node
        self._families[victim.family] += 1

    def _put_back(self, victim: Candidate) -> None:
        self._stock.put_back(self._victims.pop(victim), victim)
        self._families[victim.family] -= 1


def _most_harmful_first(victims: Iterable[Candidate]) -> list[Candidate]:
    return sorted(victims, key=lambda victim: (victim.harm, victim.rank), reverse=True)
