"""Sharing the values that many nodes and tasks have alike, to save memory."""

from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T")


@lru_cache(maxsize=4096)
def _first_seen(value: object) -> object:
    return value


def one_copy(value: T) -> T:
    """A recent value that equals this one, or else this one."""
    return cast("T", _first_seen(value))
