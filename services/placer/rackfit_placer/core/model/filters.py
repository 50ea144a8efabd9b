"""What a task requires of a node, however full the node is.

Only a new description can change whether a node passes, so the fleet remembers the answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Final, NamedTuple, Self

from rackfit_placer.core.model.cards import CardFilter
from rackfit_placer.core.model.description import Description
from rackfit_placer.core.model.taints import (
    EVERY_TAINT,
    PREFER_NO_SCHEDULE,
    Taint,
    Toleration,
    untolerated,
)
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.errors import quoted


class Condition(ABC):
    """One requirement. A subclass in `CONDITIONS` is obeyed by every search, and known to `why`."""

    field: ClassVar[str]  # The task's field that sets it.

    def __init__(self, key: str = "", value: Any = None) -> None:
        self.key: Final = key  # Which entry of the field, if that is a map.
        self.value: Final = value

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Condition)
            and type(other) is type(self)
            and (other.key, other.value) == (self.key, self.value)
        )

    def __hash__(self) -> int:
        return hash((self.key, self.value))

    @classmethod
    @abstractmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        """Each condition of this kind that the task sets."""

    @abstractmethod
    def passes(self, node: Description) -> bool: ...

    @abstractmethod
    def failure(self) -> str:
        """What is wrong with a node that does not pass, such as `lacks the label 'rack'`."""

    @abstractmethod
    def fix(self) -> str:
        """What it means to leave the condition out, such as `drop the label 'rack=r1'`."""

    @property
    def name(self) -> str:
        """The word that stands for it in an explanation's JSON."""
        return self.field


class Selectors(Condition):
    field = "nodeSelectors"

    @classmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        if task.nodeSelectors:
            yield cls(value=frozenset(task.nodeSelectors))

    def passes(self, node: Description) -> bool:
        return node.label in self.value

    def failure(self) -> str:
        return "matches no node selector"

    def fix(self) -> str:
        return "drop the node selectors"


class MatchLabel(Condition):
    field = "matchLabels"

    @classmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        for key, value in sorted(task.matchLabels.items()):
            yield cls(key, value)

    def passes(self, node: Description) -> bool:
        return bool(node.labels.get(self.key) == self.value)

    def failure(self) -> str:
        return f"lacks the label {quoted(f'{self.key}={self.value}')}"

    def fix(self) -> str:
        return f"drop the label {quoted(f'{self.key}={self.value}')}"

    @property
    def name(self) -> str:
        return f"label:{self.key}"


class SameLabel(Condition):
    """Each node must have the label. The search sees to it that the values agree."""

    field = "sameLabel"

    @classmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        if task.sameLabel:
            yield cls(value=task.sameLabel)

    def passes(self, node: Description) -> bool:
        return self.value in node.labels

    def failure(self) -> str:
        return f"lacks the label {quoted(self.value)}"

    def fix(self) -> str:
        return f"let the members differ in {quoted(self.value)}"


class InDomain(Condition):
    """A node with no value for the level is in none of its domains. The search does the rest."""

    field = "topology"

    @classmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        if task.topology.required:
            yield cls(value=task.topology.required)

    def passes(self, node: Description) -> bool:
        return bool(node.labels.get(self.value))

    def failure(self) -> str:
        return f"lacks the label {quoted(self.value)}"

    def fix(self) -> str:
        return f"let the members span more than one {quoted(self.value)}"


class Among(Condition):
    """A reservation's own nodes. No field of a task sets this or the next; `Windows` does."""

    field = "reservation"

    @classmethod
    def read(cls, task: wire.Task) -> Iterator[Self]:
        return iter(())

    def passes(self, node: Description) -> bool:
        return node.name in self.value

    def failure(self) -> str:
        return f"is outside the reservation {quoted(self.key)}"

    def fix(self) -> str:
        return f"run outside the reservation {quoted(self.key)}"


class Outside(Among):
    """Its key says what the nodes are set aside for, and when."""

    field = "reserved"

    def passes(self, node: Description) -> bool:
        return node.name not in self.value

    def failure(self) -> str:
        return f"is set aside for {self.key}"


CONDITIONS: Final[tuple[type[Condition], ...]] = (Selectors, MatchLabel, SameLabel, InDomain)


def conditions_of(task: wire.Task) -> tuple[Condition, ...]:
    return tuple(condition for kind in CONDITIONS for condition in kind.read(task))


class NodeFilter(NamedTuple):
    """Without `conditions`, it looks only at a node's make, so a whole class passes or fails."""

    conditions: tuple[Condition, ...] = ()
    tolerates_unschedulable: bool = False
    offline: bool = False
    cards: CardFilter | None = None
    tolerations: frozenset[Toleration] = frozenset()
    lacks_image: bool = False
    shares_card: bool = False
    choosy: bool = False  # PreferNoSchedule bars it too. A search tries this first.

    def passes(self, node: Description) -> bool:
        return (
            not node.closed
            and (self.tolerates_unschedulable or not node.unschedulable)
            and not (self.offline and node.evicting)
            and not (self.lacks_image and node.needs_image)
            and not (self.shares_card and node.whole_cards_only)
            and not (node.taints and self.barring_taints(node))
            and (not self.conditions or all(each.passes(node) for each in self.conditions))
            and (self.cards is None or _has_card(node, self.cards))
        )

    def barring_taints(self, node: Description) -> list[Taint]:
        taints = untolerated(node.taints, self.tolerations)
        return [each for each in taints if self.choosy or each.effect != PREFER_NO_SCHEDULE]


def _has_card(node: Description, wanted: CardFilter) -> bool:
    kinds = node.slice_kinds if wanted.profile else node.cards
    last = None  # Most nodes have cards of one kind, which need be judged only once.
    for kind in kinds:
        if kind and kind != last and wanted.accepts(kind):
            return True
        last = kind
    return False


# It passes every node that an operator or a lease has not closed.
ANY_OPEN_NODE: Final = NodeFilter(tolerates_unschedulable=True, tolerations=EVERY_TAINT)
