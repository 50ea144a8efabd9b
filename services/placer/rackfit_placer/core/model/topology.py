"""A pool's levels, such as block and rack, and how close a gang asks to be kept within them."""

from collections.abc import Sequence
from typing import NamedTuple

from rackfit_placer.core.model import validation
from rackfit_proto import scheduler_pb2 as wire
from rackfit_proto.bounds import MAX_LABEL_KEY_BYTES, MAX_LEVELS
from rackfit_proto.errors import InvalidInputError, quoted

Levels = tuple[str, ...]  # The keys of labels, widest first.


class Ladder(NamedTuple):
    """The domains at depth N are the sets of nodes that agree on the first N levels."""

    levels: Levels
    widest: int  # The members must be within one domain of this depth. At 0, that is the pool.
    narrowest: int  # This depth is tried first.


class Closeness(NamedTuple):
    required: str
    preferred: str

    def ladder(self, levels: Levels) -> Ladder:
        """A label that is not among the pool's levels acts as the only one."""
        if (deciding := self.required or self.preferred) not in levels:
            levels = (deciding,)
        widest, narrowest = (levels.index(each) + 1 if each in levels else 0 for each in self)
        return Ladder(levels, widest, max(widest, narrowest))


def read_closeness(given: wire.Closeness) -> Closeness | None:
    validation.check_length("topology.required", given.required, MAX_LABEL_KEY_BYTES)
    validation.check_length("topology.preferred", given.preferred, MAX_LABEL_KEY_BYTES)
    return Closeness(given.required, given.preferred) if given.required or given.preferred else None


def read_levels(given: Sequence[str]) -> Levels:
    validation.check_count("topology.levels", given, MAX_LEVELS)
    for index, level in enumerate(given):
        validation.check_name(f"topology.levels[{index}]", level, MAX_LABEL_KEY_BYTES)
        if level in given[:index]:
            raise InvalidInputError(f"topology.levels has {quoted(level)} twice.")
    return tuple(given)
