"""Counter series that are dropped once they have stood still for a while."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

LONGEST_WATCHED_STEP = 60.0
"""A longer time between two readings means that the process was paused, and saw nothing."""

_Key = TypeVar("_Key")


class Total(NamedTuple):
    value: float = 0
    unmoved_for: float = 0


def add(
    totals: Mapping[_Key, Total], amounts: Mapping[_Key, float], elapsed: float, retention: float
) -> dict[_Key, Total]:
    """An amount of 0 starts a series, or keeps it."""
    kept = {
        key: Total(total.value, total.unmoved_for + elapsed)
        for key, total in totals.items()
        if total.unmoved_for + elapsed < retention
    }
    return kept | {key: Total(totals.get(key, Total()).value + amount) for key, amount in amounts.items()}
