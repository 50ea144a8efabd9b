"""A change, and keeping it in force while the log's own events go on."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

from rackfit.formats.eventlog import read_log
from rackfit.plumbing.files import at_line
from rackfit.replay.engine import Engine
from rackfit.whatif.account_change import ACCOUNT_EVENTS
from rackfit_placer.core.checks import check_levels, check_node
from rackfit_proto import Event, qos
from rackfit_proto.accounts import check_account
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.event_kinds import RESERVATION_EVENTS
from rackfit_proto.slurm_pb2 import AddQosReq
from rackfit_qos.core import merging
from rackfit_qos.core.catalogue import CHANGE_EVENTS, Catalogue, Update

QOS_EVENTS: Final = (*CHANGE_EVENTS, "qosPublished", "qosWithdrawn")
NODE_EVENTS: Final = ("node", "removeNode", "nodeControl")
_KINDS: Final = (
    *QOS_EVENTS,
    *ACCOUNT_EVENTS,
    *NODE_EVENTS,
    *RESERVATION_EVENTS,
    "settings",
    "submit",
    "tick",
)


def read_change(path: Path) -> list[Event]:
    """What can be found wrong with it before a long replay is found here."""
    events = []
    for number, event in read_log(path):
        try:
            if (kind := event.WhichOneof("kind")) not in _KINDS:
                raise InvalidInputError(
                    f"A change holds the events {', '.join(_KINDS)}; this is {kind or 'empty'}."
                )
            if event.settings.HasField("identity"):
                raise InvalidInputError(
                    "A change cannot set identity: a journal keeps no tokens to judge again."
                )
            if kind == "node":
                check_node(event.node)
            elif kind == "topology":
                check_levels(event.topology.levels)
            elif kind in ("account", "accountPublished"):
                check_account(getattr(event, kind))
            elif kind == "qosPublished":
                qos.check_record(event.qosPublished)
            elif kind in ("addQos", "modifyQos"):
                merging.merged(merging.blank("", 0), getattr(event, kind).slurmdb_qos_rec)
        except InvalidInputError as error:
            raise at_line(path, number, error) from None
        events.append(event)
    return events


class QosOverlay:
    """The catalogue as the log has it at each moment, with the change made on top."""

    def __init__(self, engine: Engine, recorded: Iterable[Update]) -> None:
        self._engine, self._recorded = engine, Catalogue()
        self._recorded.store(recorded)
        self._published = dict(self._recorded.records)
        self._edits: list[Event] = []
        self._refusals: list[str] = []  # One for each edit; empty once it could be made.

    def take_recorded(self, event: Event) -> None:
        self._publish(name.lower() for name, _ in _edit(self._recorded, event)[1])

    def take_change(self, event: Event) -> None:
        self._edits.append(event)
        self._refusals.append("not tried")
        self._publish(())

    def check_all_made(self) -> None:
        """Only at the end, since the QoS that an edit needs may be added during the period."""
        for refusal in filter(None, self._refusals):
            raise InvalidInputError(f"The change cannot be made: {refusal}")

    def _publish(self, touched: Iterable[str]) -> None:
        names, changed = dict.fromkeys(touched), Catalogue()
        changed.store(self._recorded.records.items())
        for index, edit in enumerate(self._edits):
            refusal, _ = _edit(changed, _replacing(changed, edit))
            self._refusals[index] = self._refusals[index] and refusal
        before, self._published = self._published, changed.records
        names |= {
            n: None for n in before | changed.records if before.get(n) != changed.records.get(n)
        }
        for name in names:
            record = changed.records.get(name)
            self._engine.decide(Event(qosPublished=record) if record else Event(qosWithdrawn=name))


def _edit(catalogue: Catalogue, event: Event) -> tuple[str, list[Update]]:
    updates: list[Update]
    if event.HasField("qosPublished"):
        updates = [(event.qosPublished.Name, event.qosPublished)]
    elif event.HasField("qosWithdrawn"):
        updates = [(event.qosWithdrawn, None)]
    else:
        result, updates = catalogue.apply(event)
        return result.error, updates
    catalogue.store(updates)
    return "", updates


def _replacing(catalogue: Catalogue, edit: Event) -> Event:
    """To add a QoS that the log has too is to put it in that one's place."""
    old = catalogue.records.get(edit.addQos.slurmdb_qos_rec.Name.lower())
    if old is None:
        return edit
    blank = merging.blank(old.Name, old.Id)
    blank.usage_resets = old.usage_resets
    catalogue.store([(old.Name, blank)])
    replacing = Event(modifyQos=AddQosReq(slurmdb_qos_rec=edit.addQos.slurmdb_qos_rec))
    replacing.modifyQos.slurmdb_qos_rec.ClearField("Id")
    return replacing


class NodeOverlay:
    """What the change says of a node stands, whatever the log says of it later."""

    def __init__(self) -> None:
        self.added: dict[str, Event] = {}
        self._fixed: set[tuple[bool, str]] = set()
        self._unknown: dict[str, None] = {}

    def take_change(self, event: Event, *, known: bool) -> None:
        name = node_name(event)
        self._fixed.add((event.HasField("nodeControl"), name))
        if event.HasField("node"):
            self.added[name] = event
            self._unknown.pop(name, None)
            return
        if event.HasField("removeNode"):
            self.added.pop(name, None)
        if not known:
            self._unknown[name] = None

    def lets_through(self, event: Event) -> bool:
        self._unknown.pop(node_name(event), None)
        return (event.HasField("nodeControl"), node_name(event)) not in self._fixed

    def check_all_made(self) -> None:
        for name in self._unknown:
            raise InvalidInputError(f"The change names the node {quoted(name)}; the log has none.")


def node_name(event: Event) -> str:
    return event.node.name or event.removeNode.name or event.nodeControl.name
