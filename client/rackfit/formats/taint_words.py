"""Taints and tolerations as kubectl spells them: `KEY=VALUE:EFFECT`."""

import re
from collections.abc import Iterable
from typing import Final

from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.scheduler_pb2 import Taint, Toleration

_EFFECTS: Final = {each.lower(): each for each in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
_SPELLING: Final = re.compile(r"([^=:\s]+)\s*(?:=\s*([^=:\s]*))?\s*(?::\s*(\w+))?")


def taints(words: Iterable[str]) -> list[Taint]:
    made = []
    for word in words:
        key, value, effect = _parts(word)
        if not effect:
            raise InvalidInputError(f"{quoted(word)} needs an effect, as in gpu=bad:NoSchedule.")
        made.append(Taint(key=key, value=value or "", effect=effect))
    return made


def toleration(word: str) -> Toleration:
    """A part that is left out matches any, and so does the key `*`."""
    key, value, effect = _parts(word)
    if key == "*" and value is not None:
        raise InvalidInputError(f"{quoted(word)} has a value, so it needs a key.")
    operator = "Exists" if value is None else "Equal"
    return Toleration(
        key="" if key == "*" else key, operator=operator, value=value or "", effect=effect
    )


def taint_text(taint: Taint) -> str:
    return f"{taint.key}{taint.value and '='}{taint.value}:{taint.effect}"


def can_be_spelt(taint: Taint) -> bool:
    found = _SPELLING.fullmatch(taint_text(taint))
    return bool(found and found.groups("") == (taint.key, taint.value, taint.effect))


def _parts(word: str) -> tuple[str, str | None, str]:
    if not (found := _SPELLING.fullmatch(word.strip())):
        raise InvalidInputError(f"{quoted(word)} is not like KEY=VALUE:EFFECT.")
    if found[3] and found[3].lower() not in _EFFECTS:
        choices = ", ".join(_EFFECTS.values())
        raise InvalidInputError(f"{quoted(found[3])} is no effect; choose from {choices}.")
    return found[1], found[2], _EFFECTS.get((found[3] or "").lower(), "")
