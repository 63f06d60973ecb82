"""The node's cards, from the drivers, the PCI bus, the kubelet and what was known before."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from gpu_ledger.analysis.devices import Names, card_implied_by
from gpu_ledger.analysis.resources import VENDORS
from gpu_ledger.model import BusCard, Card, Device, Hardware


def take_stock(
    hardware: Hardware, known: Iterable[Card], devices: Collection[Device], in_service: Collection[str]
) -> tuple[dict[str, Card], set[str]]:
    """The cards on the books by UUID, and those among them that can be counted but not told apart.

    A card that no driver can read stays, with its names and no figures. `in_service` have been offered or held.
    """
    bus = {card.address: card for card in hardware.bus or ()}
    cards = {card.uuid: _settled(card) for card in hardware.cards}
    addresses = {card.address for card in cards.values()} - {""}
    for card in known:
        replaced = card.uuid in cards or card.address in addresses
        lent = card.address in bus and bus[card.address].lent
        if not replaced and not lent and _may_be_there(card, hardware, in_service):
            cards[card.uuid] = _names_only(card)

    names = Names(cards.values())
    implied = filter(None, (card_implied_by(device, names) for device in sorted(devices)))
    guessed = set()
    for card in implied:
        cards.setdefault(card.uuid, card)
        if card.uuid in card.aliases:  # a minor number, which the driver will replace with the UUID
            guessed.add(card.uuid)

    for card, certain in _only_on_the_bus(bus.values(), list(cards.values())):
        cards[card.uuid] = card
        if not certain:
            guessed.add(card.uuid)

    names = Names(cards.values())
    used = {*in_service, *(slot.gpu for device in devices if (slot := names.slot(device)))}
    models = {card.model for card in cards.values() if card.uuid in used}
    kept = {uuid: card for uuid, card in cards.items() if uuid in used or _meant(card, bus, hardware, models)}
    return kept, guessed & kept.keys()


def _may_be_there(card: Card, hardware: Hardware, in_service: Collection[str]) -> bool:
    if card.uuid == card.address and card.vendor == "nvidia":  # known from the bus alone, and made afresh
        return False
    unread = card.vendor in hardware.blind or card.vendor not in VENDORS
    return unread or bool(card.address and card.uuid in in_service)


def _only_on_the_bus(bus: Collection[BusCard], cards: list[Card]) -> Iterator[tuple[Card, bool]]:
    """Each with whether its address is sure to be right. A card known only by UUID may be any of its vendor's."""
    addresses = {card.address for card in cards}
    unplaced = Counter(card.vendor for card in cards if not card.address)
    certain = {card.vendor for card in bus} - unplaced.keys()
    for found in sorted(bus, key=lambda card: (card.optional, card.console, card.address)):
        if found.address in addresses or found.lent:
            continue
        if unplaced[found.vendor]:
            unplaced[found.vendor] -= 1
        else:
            card = Card(found.address, found.model, found.vendor, address=found.address, answered=False)
            yield card, found.vendor in certain


def _meant(card: Card, bus: Mapping[str, BusCard], hardware: Hardware, models_in_service: Collection[str]) -> bool:
    """Whether some plugin ought to offer a card that none has."""
    found = bus.get(card.address)
    if not hardware.ignored.isdisjoint((card.uuid, card.address)) or (found and found.optional):
        return False
    # The odd one out with the console on it, beside cards that are offered.
    return not (found and found.console and models_in_service and card.model not in models_in_service)


def _settled(card: Card) -> Card:
    """A partition whose activity cannot be measured is idle while empty, and otherwise may be working."""
    if card.partitions is None:
        return card
    parts = []
    for part in card.partitions:
        if part.utilization is None:
            light = part.memory_used is not None and part.memory_used <= part.housekeeping
            empty = light and part.all_listed and all(process.handle_only for process in part.processes)
            part = replace(part, utilization=0) if empty else replace(part, stirred=True)
        parts.append(part)
    known = [part.utilization * part.share for part in parts if part.utilization is not None]
    overall = sum(known) if parts and len(known) == len(parts) else None
    return replace(card, partitions=tuple(parts), utilization=overall if card.utilization is None else card.utilization)


def _names_only(card: Card) -> Card:
    parts = None if card.partitions is None else tuple(map(_names_only, card.partitions))
    return Card(
        card.uuid,
        card.model,
        card.vendor,
        card.driver,
        card.address,
        card.aliases,
        partitions=parts,
        share=card.share,
        answered=False,
    )
