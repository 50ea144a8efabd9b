"""Taints, which keep tasks off a node, and the tolerations that let one past. As in Kubernetes."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from rackfit_placer.core.model import validation
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_TAINTS
from rackfit_proto.errors import InvalidInputError, quoted

EFFECTS: Final = ("NoSchedule", "PreferNoSchedule", "NoExecute")
NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE = EFFECTS
_OPERATORS: Final = ("Equal", "Exists")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        """As kubectl spells it."""
        return f"{self.key}{self.value and '='}{self.value}:{self.effect}"


class Toleration(NamedTuple):
    key: str = ""  # Empty: any.
    value: str | None = None  # None: any.
    effect: str = ""  # Empty: any.

    def matches(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


EVERY_TAINT: Final = frozenset([Toleration()])


def untolerated(taints: Iterable[Taint], tolerations: Iterable[Toleration]) -> list[Taint]:
    return [taint for taint in taints if not any(each.matches(taint) for each in tolerations)]


def read_taints(given: Sequence[wire.Taint]) -> tuple[Taint, ...]:
    validation.check_count("taints", given, MAX_TAINTS)
    for index, taint in enumerate(given):
        if not taint.key:
            raise InvalidInputError(f"taints[{index}].key is missing.")
        _check_word(f"taints[{index}].effect", taint.effect, EFFECTS)
    return tuple(sorted({Taint(each.key, each.value, each.effect) for each in given}))


def read_tolerations(given: Sequence[wire.Toleration]) -> frozenset[Toleration]:
    validation.check_count("tolerations", given, MAX_TAINTS)
    return frozenset(_toleration(f"tolerations[{n}]", each) for n, each in enumerate(given))


def _toleration(field: str, given: wire.Toleration) -> Toleration:
    if given.operator:
        _check_word(f"{field}.operator", given.operator, _OPERATORS)
    if given.effect:
        _check_word(f"{field}.effect", given.effect, EFFECTS)
    if given.operator == "Exists":
        if given.value:
            raise InvalidInputError(f"{field} has the operator Exists, which takes no value.")
        return Toleration(given.key, None, given.effect)
    if not given.key:
        raise InvalidInputError(f"{field} has no key, so it needs the operator Exists.")
    return Toleration(given.key, given.value, given.effect)


def _check_word(field: str, word: str, choices: Sequence[str]) -> None:
    if word not in choices:
        raise InvalidInputError(f"{field} is {quoted(word)}; choose from {', '.join(choices)}.")
