"""The operator's check of the host."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

import structlog

from rackfit.agent.programs import ask

_TIMEOUT_S: Final = 60
_REASON_CHARS: Final = 200
_ABOUT_A_CARD: Final = re.compile(r"(?i)(?:gpu|card) ?([0-9]{1,4}) ?: *(.*)")

log = structlog.get_logger()


class Verdict(NamedTuple):
    node: str = ""  # Why the whole node is out of use.
    cards: Mapping[int, str] = {}


class HealthCheck:
    def __init__(self, program: Path) -> None:
        self._program = program
        self.verdict = Verdict("it has not been checked yet")
        self._told = Verdict()

    async def run(self) -> None:
        late = Verdict(f"the health check did not end in {_TIMEOUT_S} seconds")
        try:
            if answer := await ask([str(self._program)], _TIMEOUT_S, lambda: self._take(late)):
                self._take(_verdict(*answer))
        except OSError as error:
            self._take(Verdict(f"the health check cannot be run: {error.strerror}"))

    def _take(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if verdict != self._told and verdict == Verdict():
            log.info("the health check passes again")
        elif verdict != self._told:
            log.warning("the health check fails", reason=verdict.node, cards=dict(verdict.cards))
        self._told = verdict


def _verdict(status: int, text: str) -> Verdict:
    """If it fails, lines such as `gpu 3: too hot` name cards. Any other line condemns the node."""
    if not status:
        return Verdict()
    lines = [line.strip()[:_REASON_CHARS] for line in text.splitlines() if line.strip()]
    cards = {int(m[1]): m[2] or "it is unwell" for m in map(_ABOUT_A_CARD.fullmatch, lines) if m}
    others = [line for line in lines if not _ABOUT_A_CARD.fullmatch(line)]
    if not lines:
        return Verdict(f"the health check ended with status {status}")
    return Verdict(others[-1] if others else "", cards)
