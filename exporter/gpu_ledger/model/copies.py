"""One copy of each value that many records share, such as the labels of a workload's pods."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar, cast

_Value = TypeVar("_Value")


def shared(mapping: Mapping[str, _Value]) -> Mapping[str, _Value]:
    return _mapping(tuple(mapping.items()))


@lru_cache(maxsize=4096)
def _mapping(items: tuple[tuple[str, Any], ...]) -> Mapping[str, Any]:
    return {intern(key): intern(value) if isinstance(value, str) else value for key, value in items}


def one_copy(record: _Value) -> _Value:
    """The record must be hashable."""
    return cast(_Value, _first_seen(cast(Hashable, record)))


@lru_cache(maxsize=8192, typed=True)
def _first_seen(record: Hashable) -> object:
    return record
