"""The node's cards, and which of them a kubelet device ID names."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from gpu_ledger.model import Card, Device, NodeFacts

# NVIDIA's plugin. Anything after the UUID makes it a replica: "::<n>" there, "-<n>" in other sharing plugins.
_BY_UUID = re.compile(r"GPU-(?![0-9a-f-]{36}.)[^:/]+")
_BY_MINOR = re.compile(r"nvidia[0-9]+")  # GKE's plugin. A replica or MIG instance adds "/…".
_WHOLE_RESOURCE = "nvidia.com/gpu"


class Inventory(Struct, frozen=True):
    cards: Mapping[str, Card]  # by UUID
    whole: Mapping[Device, str]  # the kubelet's devices that are one whole card, to its UUID
    split: frozenset[str]  # resources whose devices are replicas or partitions of these cards

    def in_whole_cards(self, resource: str) -> bool:
        """Whether a unit of this resource is one card."""
        listed = any(device.resource == resource for device in self.whole)
        return resource not in self.split and (listed or resource == _WHOLE_RESOURCE)


def take_inventory(facts: NodeFacts, known: Iterable[Card]) -> Inventory:
    """A card that the driver cannot read stays on the books, with its name and no figures."""
    cards = {} if facts.cards_complete else {card.uuid: _name_only(card) for card in known}
    cards |= {card.uuid: card for card in facts.cards}
    by_minor = {f"nvidia{card.minor}": card.uuid for card in cards.values() if card.minor is not None}
    all_minors_known = len(by_minor) == len(cards)

    devices: set[Device] = set()
    if facts.allocations is not None:
        devices = {assignment.device for assignment in facts.allocations.assigned}.union(
            facts.allocations.offered or ()
        )
    whole, split = {}, set()
    for device in sorted(devices):
        if device.id in by_minor:
            whole[device] = by_minor[device.id]
        elif _BY_UUID.fullmatch(device.id) or (all_minors_known and _BY_MINOR.fullmatch(device.id)):
            whole[device] = device.id
            cards.setdefault(device.id, Card(device.id))
        elif device.resource.startswith("nvidia.com/") or device.id.startswith(("GPU-", "MIG-")):
            split.add(device.resource)
    return Inventory(cards, whole, frozenset(split))


def worth_remembering(inventory: Inventory) -> tuple[Card, ...]:
    """A card known only by its minor number would be counted twice once the driver gives its UUID."""
    return tuple(card for card in inventory.cards.values() if not _BY_MINOR.fullmatch(card.uuid))


def _name_only(card: Card) -> Card:
    return Card(card.uuid, card.model, card.vendor, card.driver, card.minor)
