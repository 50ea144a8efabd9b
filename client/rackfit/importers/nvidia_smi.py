"""The cards of one host, from `nvidia-smi --query-gpu=... --format=csv` and any `-L` beside it."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from rackfit.importers.listing import Imported, Listing
from rackfit.importers.nodes import card_info
from rackfit.importers.nvidia_slices import take_slices
from rackfit.plumbing.phrases import counted, some_of
from rackfit_proto import Event, Node, bounds, keys
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.gpu_models import model_name
from rackfit_proto.units import INT64_MAX, MILLI, quantity

FIELDS: Final = ("index", "uuid", "name", "memory.total", "mig.mode.current")
ECC_ERRORS: Final = "ecc.errors.uncorrected.volatile.total"
COMMAND: Final = f"`nvidia-smi --query-gpu={','.join(FIELDS)} --format=csv`"
_ADVICE: Final = f"{COMMAND} gives all that is needed."
_MAX_LINE_CHARS: Final = 20_000
_IDLE_MIB: Final = 1024  # The driver itself takes up to this much of an idle card.
_MIB: Final = re.compile(r"([0-9]{1,9})(?: ?MiB)?", re.I)
_NOT_GIVEN: Final = re.compile(r"\[?(N/A|Not Supported|Insufficient Permissions)\]?|", re.I)
_FAULT: Final = re.compile(r"\[?(GPU is lost|GPU requires reset|Unknown Error|ERR!)", re.I)
_PRODUCT: Final = re.compile(
    r"((NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN) |[AH]\d00(?= |-[SP]|$))[\w ()-]*", re.I
)
_LOST: Final = re.compile(r"Unable to determine the device handle for GPU ?(\d{1,4}(?=: ))?", re.I)

Rows = dict[int, dict[str, str]]  # The fields of each line that is about a card, by line number.


class Cards(NamedTuple):
    node: Node  # It has only the cards, with a note of those that must not be given out.
    uuids: dict[int, str]
    warnings: list[str]
    withheld: Mapping[int, str] = {}  # Why each of those is not.


def read(listing: Listing) -> Imported | None:
    if not (cards := read_cards(listing)):
        return None
    options, node, warnings = listing.options, cards.node, cards.warnings
    if not options.node:
        if str(listing.path) == "-":
            raise InvalidInputError("nvidia-smi does not give the host's name: add --node NAME.")
        warnings.append(f"nvidia-smi gives no host name, so it is {listing.path.stem}; see --node.")
    if not (options.cpus and options.memory):
        warnings.append(
            "nvidia-smi gives no CPUs or host memory: they are 0 without --cpus and --memory."
        )
    node.name = options.node or listing.path.stem
    node.allocatableResource.milliCPU = min(
        math.ceil(quantity("--cpus", options.cpus or "0") * MILLI), INT64_MAX
    )
    node.allocatableResource.memory = math.ceil(quantity("--memory", options.memory or "0"))
    summary = f"{counted(len(node.gpu.info), 'card')} from nvidia-smi"
    return Imported(summary, [Event(node=node)], warnings)


def read_cards(listing: Listing) -> Cards | None:
    """A card that cannot be used keeps its index, and is marked unhealthy."""
    warnings: list[str] = []
    slices, listing = take_slices(listing)
    if not (rows := _csv_rows(listing, warnings)):
        if slices:
            raise InvalidInputError(
                f"{listing.path} is `nvidia-smi -L` alone, which does not give the cards' memory. "
                f"Run {COMMAND}, and for MIG add the lines of -L to that."
            )
        return None
    cards, node, withheld = _by_index(listing, rows, warnings), Node(), {}
    for index in range(max(cards, default=-1) + 1):
        card = cards.get(index, {})
        name, mib = card.get("name", ""), _mib(card.get("memory.total", ""))
        known = not name.startswith("[") and not _NOT_GIVEN.fullmatch(name)
        node.gpu.info.append(card_info("nvidia", name if known else "", mib))
        # The two commands ran apart, so the card at an index may not be the same one.
        own = [
            s for (at, uuid), s in slices.items() if at == index and card.get("uuid", uuid) == uuid
        ]
        node.gpu.info[index].slices.extend(own[0] if own else ())
        if reason := _why_unusable(card, is_sliced=any(own)):
            withheld[index] = reason
            warnings.append(f"Card {index} is not given out: {reason}.")
    node.gpu.quantity.allocatable.string = str(len(node.gpu.info))
    if withheld:
        node.annotations[keys.GPU_UNHEALTHY_IDS] = ",".join(map(str, withheld))
    warnings.extend(_gaps(cards))
    uuids = {n: card["uuid"] for n, card in cards.items() if "uuid" in card}
    return Cards(node, uuids, warnings, withheld)


def _mib(cell: str) -> int:
    return int(size[1]) if (size := _MIB.fullmatch(cell)) else 0


def _why_unusable(card: dict[str, str], *, is_sliced: bool) -> str | None:
    if not card:
        return "it is not listed"
    for field, value in card.items():
        if _FAULT.match(value) or field == "error":
            return f"its {field} is {quoted(value)}"
    if re.fullmatch("0*[1-9][0-9]{0,18}", errors := card.get(ECC_ERRORS, "")):
        return f"it has had {counted(int(errors), 'uncorrected memory error')} since its last reset"
    if card.get("compute_mode", "").lower() == "prohibited":
        return "its compute_mode is Prohibited"
    if is_sliced:
        return None
    if card.get("mig.mode.current", "").lower() == "enabled":
        return "MIG is enabled on it, and no line of `nvidia-smi -L` gives it a slice"
    total = card.get("memory.total")
    # A card that shares the host's memory gives N/A, but so can one that MIG has divided.
    shared = "mig.mode.current" in card and total in ("[N/A]", "N/A", "[Not Supported]")
    if total is not None and not _mib(total) and not shared:
        return f"its memory.total is {quoted(total)}, not like 81920 MiB, as under MIG or a fault"
    return None


def _gaps(cards: Rows) -> Iterator[str]:
    """What the listing leaves open, or tells of and a node cannot hold."""
    fields = {field for card in cards.values() for field in card}
    if missing := [field for field in FIELDS[2:] if field not in fields]:
        yield f"The listing has no {' or '.join(missing)}. {_ADVICE}"
    if busy := [str(n) for n, card in cards.items() if _in_use(card)]:
        yield (
            f"These cards are in use, and count as free: {some_of(busy)}. memory.used and "
            "utilization are readings, not reservations; list the cards in the node's cardsInUse "
            "to keep tasks off them."
        )


def _in_use(card: dict[str, str]) -> bool:
    total, used, free = (card.get(f"memory.{part}", "") for part in ("total", "used", "free"))
    taken = _mib(total) - _mib(free) if _MIB.fullmatch(free) and not used else _mib(used)
    return taken > _IDLE_MIB or bool(re.match("[1-9]", card.get("utilization.gpu", "")))


def _by_index(listing: Listing, rows: Rows, warnings: list[str]) -> Rows:
    cards: Rows = {}
    indexed, uuids = any("index" in row for row in rows.values()), set()
    for number, line in listing.lines:
        row = rows.get(number, {})
        if lost := _LOST.match(line):
            # An older driver names a lost card by its address, which does not give its index.
            row = {"index": lost[1], "error": line.rpartition(": ")[2]} if lost[1] else {}
        elif number < next(iter(rows)) or (number in rows and not row):
            continue  # It is a title or a header.
        index = row.get("index", "" if indexed else str(len(cards))) if row else ""
        if not re.fullmatch("[0-9]{1,4}", index):
            if not indexed:
                cause = f"{quoted(line)} is no card, and no other line gives an index."
                raise listing.fault(number, f"{cause} {_ADVICE}")
            warnings.append(f"Line {number} is left out, since it is no card: {quoted(line)}.")
        elif int(index) >= bounds.MAX_NODE_CARDS:
            raise listing.fault(number, f"A node has at most {bounds.MAX_NODE_CARDS} cards.")
        elif (int(index) in cards and not lost) or row.get("uuid") in uuids:
            raise listing.fault(
                number, f"Card {index} is there twice; give one reading of one host."
            )
        else:
            cards[int(index)] = row
            uuids |= {uuid for uuid in [row.get("uuid", "")] if uuid.startswith("GPU-")}
    return cards


def _csv_rows(listing: Listing, warnings: list[str]) -> Rows:
    """Lines with too few or too many cells are not among them. The header's row is empty."""
    top = [(number, _cells(line)) for number, line in listing.top]
    given = list(listing.options.columns)
    products = [(number, cells) for number, cells in top if _has_product(cells)]
    headers = [(number, cells) for number, cells in top if _is_header(cells, bool(products))]
    starts = headers or (
        [each for each in top if len(each[1]) == len(given)] if given else products
    )
    if not starts:
        return {}
    start, first = starts[0]
    below = ((number, _cells(line)) for number, line in listing.lines if number >= start)
    table = {n: cells for n, cells in below if len(cells) == len(first) or not any(cells)}
    fields = list(map(_field, first if headers else given))
    if not fields:
        fields = [_guess(column) for column in zip(*filter(any, table.values()), strict=True)]
        if "?" in fields or len(set(filter(None, fields))) < len(list(filter(None, fields))):
            raise InvalidInputError(
                f"{listing.path} looks like nvidia-smi's CSV with no header, and its columns are "
                f"ambiguous. Name them, as in --columns index,name,memory.total. {_ADVICE}"
            )
        warnings.append(
            f"With no header, the columns are taken as {','.join(fields)}; see --columns."
        )
    # With no index to tell by, a second header may well start another reading or another host.
    if headers and "index" not in fields:
        table = {n: cells for n, cells in table.items() if n == start or cells != first}
    return {
        number: dict(zip(fields, cells, strict=True))
        if any(cells) and not (headers and cells == first)
        else {}
        for number, cells in table.items()
    }


def _cells(line: str) -> list[str]:
    """A spreadsheet may have saved it with another separator. No value of a card holds one."""
    text = re.sub(r"[\t;|]", ",", line[:_MAX_LINE_CHARS])
    return [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True))]


def _field(heading: str) -> str:
    return heading.lower().partition("[")[0].strip().removeprefix("gpu_")


def _is_header(cells: Sequence[str], above_products: bool) -> bool:
    """Any table can have an index and a name, and nvidia-smi's list of processes has a pid."""
    fields = set(map(_field, cells))
    named = "name" in fields and above_products and not fields.isdisjoint(FIELDS[:2] + FIELDS[4:])
    return ("memory.total" in fields or named) and "pid" not in fields


def _has_product(cells: Sequence[str]) -> bool:
    """Alone on its line, a name that is no known model could be any text about NVIDIA."""
    return any(
        _PRODUCT.fullmatch(cell) and (len(cells) > 1 or model_name(cell) != cell.lower())
        for cell in cells
    )


def _guess(column: Sequence[str]) -> str:
    """The field of a column with no heading, or a question mark. An empty column has none."""
    if not (cells := [cell for cell in column if cell and not cell.startswith("[")]):
        return "?" if any(column) else ""
    if all(map(_PRODUCT.fullmatch, cells)):
        return "name"
    if all(cell.startswith("GPU-") for cell in cells):
        return "uuid"
    if cells == [str(index) for index in range(len(cells))]:
        return "index"
    return "memory.total" if min(map(_mib, cells)) >= 1024 else "?"
