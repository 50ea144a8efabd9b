"""An Akash provider's inventory: from grpcurl, from Go's encoding/json, or from /status."""

from collections.abc import Sequence
from typing import Final

from rackfit.importers.documents import Tree
from rackfit.importers.listing import Imported, Listing
from rackfit.phrases import counted, some_of
from rackfit_proto import Event, Node
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.units import INT64_MAX, MILLI

_PATHS: Final = ("nodes", "cluster.inventory.cluster.nodes", "cluster.inventory.available.nodes")
_NO_LIMIT: Final = 2**50
_CARD_FIELDS: Final = {
    "vendor": ("vendor",),
    "vendor_id": ("vendor_id", "vendorId"),
    "name": ("name",),
    "modelid": ("modelid", "model_id"),
    "interface": ("interface",),
    "memory_size": ("memory_size", "memorySize"),
}


def read(listing: Listing, documents: Sequence[Tree]) -> Imported | None:
    items = [item for document in documents for item in _node_list(document)]
    if not any(item.has("resources") or item.has("allocatable") for item in items):
        return None
    nodes = [_full(item) if item.has("resources") else _summary(item) for item in items]
    left_out = []
    if unknown := [n.name for n in nodes if n.gpu.ByteSize() and not n.gpu.info]:
        left_out.append(f"The cards' models and sizes are not given: {some_of(unknown)}.")
    if busy := [n.name for n in nodes if n.gpu.quantity.allocated.string not in ("", "0")]:
        left_out.append(
            f"The allocated cards are not named, so the last are set aside: {some_of(busy)}."
        )
    if stored := [item["name"].text for item in items if item["capabilities"]]:
        left_out.append(f"Storage classes are not carried over: {some_of(stored)}.")
    return Imported(
        f"{counted(len(nodes), 'node')} from Akash", [Event(node=n) for n in nodes], left_out
    )


def _node_list(document: Tree) -> list[Tree]:
    for path in _PATHS:
        found = document
        for key in path.split("."):
            found = found[key] if found.has(key) else Tree(None, "")
        if found:
            return list(found)
    return []


def _amount(value: Tree, unit: int = 1) -> int:
    value = value["string"] if value.has("string") else value
    return _NO_LIMIT if value.text == "-1" else value.amount(unit)


def _full(item: Tree) -> Node:
    node, resources = Node(name=item["name"].required().text), item["resources"]
    pairs = {
        "milliCPU": resources["cpu"]["quantity"].required(),
        "memory": resources["memory"]["quantity"].required(),
        "storage": resources["ephemeralStorage"] or resources["ephemeral_storage"],
    }
    for field, pair in pairs.items():
        unit = MILLI if field == "milliCPU" else 1
        setattr(node.allocatableResource, field, _amount(pair["allocatable"], unit))
        setattr(node.requestedResource, field, _amount(pair["allocated"], unit))
    for info in resources["gpu"]["info"]:
        spelt = _CARD_FIELDS.items()
        node.gpu.info.add(
            **{f: next((info[k].text for k in keys if info[k]), "") for f, keys in spelt}
        )
    cards = resources["gpu"]["quantity"]
    count = _amount(cards["allocatable"])
    _set_cards(
        node, len(node.gpu.info) if count == _NO_LIMIT else count, _amount(cards["allocated"])
    )
    return node


def _summary(item: Tree) -> Node:
    node = Node(name=item["name"].required().text)

    def total_and_used(key: str) -> tuple[int, int]:
        total, free = item["allocatable"][key].amount(), item["available"].required()[key]
        if not (free.text or "0").isdecimal() or len(free.text) > 20:
            raise InvalidInputError(f"{free.where} is {quoted(free.text)}, not a whole number.")
        # The provider's subtraction is unsigned, so an overdrawn amount is nearly 2^64.
        signed = (int(free.text or 0) + 2**63) % 2**64 - 2**63
        return total, min(max(total - signed, 0), INT64_MAX)

    for field, key in ("milliCPU", "cpu"), ("memory", "memory"), ("storage", "storage_ephemeral"):
        total, used = total_and_used(key)
        setattr(node.allocatableResource, field, total)
        setattr(node.requestedResource, field, used)
    _set_cards(node, *total_and_used("gpu"))
    return node


def _set_cards(node: Node, allocatable: int, allocated: int) -> None:
    if allocatable or node.gpu.info:
        node.gpu.quantity.allocatable.string = str(allocatable)
        node.gpu.quantity.allocated.string = str(allocated)
