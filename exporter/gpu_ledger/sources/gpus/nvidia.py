"""NVIDIA cards: from NVML, with dcgm-exporter for what that cannot say."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpu_ledger.model import BusCard, Card
from gpu_ledger.sources.gpus.vendor import Report, Vendor
from gpu_ledger.sources.nvml.source import Nvml


class Nvidia:
    def __init__(self, nvml: Nvml, dcgm: Vendor | None) -> None:
        self._nvml = nvml
        self._dcgm = dcgm

    def read(self, bus: Sequence[BusCard]) -> Report:
        cards = {card.uuid: card for card in self._nvml.read()}
        health = self._nvml.health
        if self._dcgm is None:
            return Report(tuple(cards.values()), (health,), health.up, self._nvml.buffered)

        second = self._dcgm.read(bus)
        for card in second.cards:
            cards[card.uuid] = _completed(cards[card.uuid], card) if card.uuid in cards else card
        # Where we were never given the library, its absence is how the cluster is meant to be.
        healths = second.health if self._nvml.absent else (health, *second.health)
        return Report(tuple(cards.values()), healths, health.up or second.complete, self._nvml.buffered)

    def close(self) -> None:
        self._nvml.close()


def _completed(card: Card, second: Card) -> Card:
    if card.partitions == ():
        return replace(card, partitions=second.partitions or ())
    if card.partitions is None:
        return card if card.utilization is not None else replace(card, utilization=second.utilization)
    # An instance's ID is reused after repartitioning, while dcgm-exporter may still show the old layout.
    activity = {(part.instance, round(part.share, 2)): part.utilization for part in second.partitions or ()}
    parts = tuple(
        part
        if part.utilization is not None
        else replace(part, utilization=activity.get((part.instance, round(part.share, 2))))
        for part in card.partitions
    )
    return replace(card, partitions=parts)
