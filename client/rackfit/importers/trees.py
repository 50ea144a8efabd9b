"""A part of a JSON or YAML document, which says where a fault is."""

import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.units import quantity


class Tree:
    """A part of a document, which may be absent. Numbers stay text, so none loses digits."""

    def __init__(self, value: Any, where: str) -> None:
        self._value = value
        self.where = where

    def __bool__(self) -> bool:
        return self._value not in (None, "", "null", "~", [], {})

    def __getitem__(self, key: str) -> "Tree":
        return Tree(
            self._expect(dict, "a mapping").get(key),
            f"{self.where}{'' if self.where.endswith(' ') else '.'}{key}",
        )

    def __iter__(self) -> Iterator["Tree"]:
        values = self._expect(list, "a list")
        return (Tree(value, f"{self.where}[{index}]") for index, value in enumerate(values))

    @property
    def is_list(self) -> bool:
        return isinstance(self._value, list)

    def has(self, key: str) -> bool:
        return isinstance(self._value, dict) and key in self._value

    def first(self, *keys: str) -> "Tree":
        """The value of the first of the keys that has one."""
        return next(filter(None, (self[key] for key in keys if self.has(key))), self[keys[0]])

    def items(self) -> list[tuple[str, "Tree"]]:
        return [(self._whole(key), self[key]) for key in self._expect(dict, "a mapping")]

    @property
    def text(self) -> str:
        if isinstance(self._value, bool):
            return str(self._value).lower()
        return self._whole(self._expect(str, "text or a number")).strip()

    @property
    def exact_text(self) -> str:
        """With any space around it, and `null` as a word."""
        return self._whole(self._value) if isinstance(self._value, str) else ""

    def quantity(self) -> Fraction:
        return quantity(self.where, self.text or "0")

    def amount(self, unit: int = 1) -> int:
        """The quantity times `unit`, rounded up as Kubernetes does."""
        amount = math.ceil(self.quantity() * unit)
        if amount >= 2**63:
            raise InvalidInputError(f"{self.where} is {quoted(self.text)}, which is too large.")
        return amount

    def required(self) -> "Tree":
        if not self:
            raise InvalidInputError(f"{self.where} is missing.")
        return self

    def _whole(self, text: str) -> str:
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise InvalidInputError(f"{self.where} holds half of a surrogate pair.")
        return text

    def _expect(self, kind: type, described: str) -> Any:
        if not self:
            return kind()
        if not isinstance(self._value, kind):
            raise InvalidInputError(f"{self.where} should be {described}.")
        return self._value
