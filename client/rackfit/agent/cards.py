"""This host's cards, from one reading of `nvidia-smi` to the next."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import structlog

from rackfit.agent.programs import ask
from rackfit.importers.listing import Listing, Options
from rackfit.importers.nvidia_smi import ECC_ERRORS, FIELDS, Cards, read_cards
from rackfit_proto import Node
from rackfit_proto.akash_pb2 import GPUInfo
from rackfit_proto.errors import InvalidInputError, quoted

_QUERY_TIMEOUT_S: Final = 20
_BAD_ARGUMENT: Final = 2  # The status of nvidia-smi when it does not know a field.
_QUERIES: Final = (*FIELDS, ECC_ERRORS), (*FIELDS[:-1], ECC_ERRORS)  # An old driver has no MIG.
_VANISHED: Final = "it has vanished"

log = structlog.get_logger()


@dataclass
class Card:
    info: GPUInfo
    uuid: str
    listed_at: int | None  # nvidia-smi's index for it now.
    trouble: str  # Why it is not given out.


class CardWatch:
    """A card keeps the index that it first had, since tasks hold cards by their indexes."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self.was_read = asyncio.Event()
        self._warnings: list[str] = []

    @property
    def cuda_names(self) -> Mapping[int, str]:
        """CUDA skips lost and MIG cards when it counts, so beside those only a UUID is safe."""
        if all(
            not (card.trouble or card.info.slices) and card.listed_at == index
            for index, card in enumerate(self.cards)
        ):
            return {}
        return {index: card.uuid for index, card in enumerate(self.cards) if card.uuid}

    async def read(self) -> None:
        if program := shutil.which("nvidia-smi"):
            try:
                await self._query(program, _QUERIES)
            except (OSError, InvalidInputError) as error:
                self._offer_none(str(error))
        else:
            self._take(Cards(Node(), {}, []), "nvidia-smi is gone")

    async def _query(self, program: str, queries: Sequence[Sequence[str]]) -> None:
        command = [program, f"--query-gpu={','.join(queries[0])}", "--format=csv"]
        late = f"It did not answer in {_QUERY_TIMEOUT_S} seconds."
        if not (answer := await ask(command, _QUERY_TIMEOUT_S, lambda: self._offer_none(late))):
            return
        status, text = answer
        if status == _BAD_ARGUMENT and queries[1:]:
            await self._query(program, queries[1:])
            return
        # Any other status is ignored, since one lost card sets it while the rest are still listed.
        if not (reading := _reading(program, text)):
            raise InvalidInputError(f"It ended with status {status}: {quoted(text)}")
        # Only a card that cannot be used whole may have MIG slices.
        if reading.withheld and (
            listed := await ask([program, "-L"], _QUERY_TIMEOUT_S, lambda: None)
        ):
            slices = (line for line in listed[1].splitlines() if "(UUID: " in line)
            with suppress(InvalidInputError):  # Those cards then stay out of use.
                reading = _reading(program, "\n".join([text, *slices])) or reading
        self._take(reading, _VANISHED)

    def _offer_none(self, cause: str) -> None:
        self._take(Cards(Node(), {}, [f"No card is offered. {cause}"]), "nvidia-smi fails")

    def _take(self, reading: Cards, why_absent: str) -> None:
        for warning in reading.warnings:
            if warning not in self._warnings:
                log.warning("nvidia-smi", problem=warning)
        self._warnings = reading.warnings
        was_troubled = [bool(card.trouble) for card in self.cards]
        known = {card.uuid: index for index, card in enumerate(self.cards) if card.uuid}
        for card in self.cards:
            card.listed_at, card.trouble = None, why_absent
        listed = [
            Card(info, _uuid(reading, at), at, reading.withheld.get(at, ""))
            for at, info in enumerate(reading.node.gpu.info)
        ]
        for card in sorted(listed, key=lambda card: card.uuid not in known):
            self._place(card, known.get(card.uuid, card.listed_at or 0))
        for index, (card, before) in enumerate(zip(self.cards, was_troubled, strict=False)):
            if card.trouble == _VANISHED and not before:
                log.warning("nvidia-smi", problem=f"Card {index} is not given out: {_VANISHED}.")
            elif before and not card.trouble:
                log.info("a card is back in use", card=index)
        self.was_read.set()

    def _place(self, card: Card, index: int) -> None:
        """A new card takes the place of one that has gone, if it is listed there."""
        if index < len(self.cards) and self.cards[index].listed_at is None:
            if card.trouble and not card.uuid:  # A lost card no longer says what it is.
                card.info, card.uuid = self.cards[index].info, self.cards[index].uuid
            self.cards[index] = card
        elif card.uuid or index >= len(self.cards):
            self.cards.append(card)


def _reading(program: str, text: str) -> Cards | None:
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    return read_cards(Listing(Path(program), lines, Options()))


def _uuid(reading: Cards, index: int) -> str:
    uuid = reading.uuids.get(index, "")
    return uuid if uuid.startswith("GPU-") else ""
