"""`scontrol show nodes`, with or without -o and -d."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Final

from rackfit.importers.listing import Imported, Listing
from rackfit.phrases import counted, some_of
from rackfit_placer.core import validation
from rackfit_proto import Event, Node
from rackfit_proto.akash_pb2 import GPUInfo
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.units import MIB, MILLI

_PAIR: Final = re.compile(r"(?<!\S)(\w+)=(\S*)")
# Their values are free text, to the end of the line; with -o, only the last ones' are.
_FREE_TEXT: Final = re.compile(r"(?<!\S)(Reason|Comment|Extra)=.*", re.IGNORECASE)
_GRES: Final = re.compile(
    r"([^:(,]+)(?::(\(null\)|[^:(,]+))??(?::no_consume)?:([0-9]{1,9}[KMG]?)(?:\(([^)]*)\))?(?:,|$)"
)
_NO_NEW_WORK: Final = re.compile(r"DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|FUTURE|INVAL|UNKNOWN|\*")
_REQUIRED: Final = ("CPUTot", "RealMemory", "State")

Record = Mapping[str, str]  # By key in lower case.
Notes = defaultdict[str, list[str]]


def read(listing: Listing) -> Imported | None:
    events, notes = [], Notes(list)
    for number, record in _records(listing):
        try:
            events.append(Event(node=_node(record, notes)))
        except InvalidInputError as error:
            raise listing.fault(number, f"The node {quoted(record['nodename'])}: {error}") from None
    left_out = [f"{note}: {some_of(names)}." for note, names in notes.items()]
    return (
        Imported(f"{counted(len(events), 'node')} from scontrol", events, left_out)
        if events
        else None
    )


def _records(listing: Listing) -> list[tuple[int, dict[str, str]]]:
    records: list[tuple[int, dict[str, str]]] = []
    for number, line in listing.lines:
        if line.lstrip().lower().startswith("nodename="):
            records.append((number, {}))
        if records:
            for key, value in _PAIR.findall(_FREE_TEXT.sub("", line)):
                records[-1][1].setdefault(key.lower(), "" if value == "(null)" else value)
    return records


def _number(record: Record, key: str) -> int:
    text = record.get(key.lower(), "0")
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InvalidInputError(f"{key} is {quoted(text)}, not a whole number.")
    return int(text)


def _node(record: Record, notes: Notes) -> Node:
    if missing := [key for key in _REQUIRED if not record.get(key.lower())]:
        raise InvalidInputError(
            f"It has no {missing[0]}: the listing is cut short, or is not scontrol's."
        )
    node = Node(name=record["nodename"], host=record.get("nodeaddr", ""))
    # A node that is only powered down to save energy is started for work.
    state = re.sub(r"POWER\w*", "", record["state"].upper())
    node.unschedulable = bool(_NO_NEW_WORK.search(state))
    total, used = node.allocatableResource, node.requestedResource
    total.milliCPU = MILLI * _number(record, "CPUEfctv" if "cpuefctv" in record else "CPUTot")
    total.memory = MIB * max(_number(record, "RealMemory") - _number(record, "MemSpecLimit"), 0)
    total.storage = MIB * _number(record, "TmpDisk")
    used.milliCPU, used.memory = (
        MILLI * _number(record, "CPUAlloc"),
        MIB * _number(record, "AllocMem"),
    )
    for key, prefix in ("activefeatures", "feature"), ("partitions", "partition"):
        node.labels.update(
            {f"{prefix}/{each}": "true" for each in record.get(key, "").split(",") if each}
        )
    for name, model, count, _ in _gres(record, "Gres"):
        if name != "gpu":
            notes[f"The Gres {name} is not carried over"].append(node.name)
        elif not count.isdigit() or len(node.gpu.info) + int(count) > validation.MAX_NODE_CARDS:
            raise InvalidInputError(
                f"Gres gives more than the limit of {validation.MAX_NODE_CARDS} cards."
            )
        else:
            node.gpu.info.extend([GPUInfo(name=model)] * int(count))
    if node.gpu.info:
        node.gpu.quantity.allocatable.string = str(len(node.gpu.info))
        notes["scontrol does not give the cards' memory"].append(node.name)
        _add_card_use(node, record, notes)
    return node


def _gres(record: Record, key: str) -> Iterator[tuple[str, str, str, str]]:
    """Each entry's name, model, count, and what is in its brackets."""
    text, position = record.get(key.lower(), ""), 0
    while position < len(text):
        match = _GRES.match(text, position)
        if not match:
            raise InvalidInputError(f"{key} is {quoted(text)}, not like gpu:a100:4(S:0-1).")
        name, model, count, detail = match.groups("")
        yield name.lower(), model.replace("(null)", ""), count, detail
        position = match.end()


def _add_card_use(node: Node, record: Record, notes: Notes) -> None:
    details = [detail for name, _, _, detail in _gres(record, "GresUsed") if name == "gpu"]
    spans = re.findall(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", ",".join(details))
    indexes = [
        index for first, last in spans for index in range(int(first), int(last or first) + 1)
    ]
    allocated = dict(
        re.findall(r"gres/gpu(?::([^=,]+))?=([0-9]{1,4})", record.get("alloctres", ""))
    )
    count = int(allocated.pop("", 0)) or sum(map(int, allocated.values()))
    if count and not indexes:
        notes[
            "The cards in use are not named (`scontrol -d` does), so the last are set aside"
        ].append(node.name)
        if len({info.name for info in node.gpu.info}) > 1:
            for model, taken in allocated.items():
                of_model = [i for i, info in enumerate(node.gpu.info) if info.name == model]
                indexes += of_model[::-1][: int(taken)]
        if len(indexes) != count:
            node.gpu.quantity.allocated.string, indexes = str(count), []
    for index in sorted(indexes):
        node.cardsInUse.add(index=index, milli=MILLI)
