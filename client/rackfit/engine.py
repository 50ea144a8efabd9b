"""Both services' cores, wired together in one process with no broker."""

from google.protobuf.empty_pb2 import Empty

from rackfit_placer.core.placer import Placer
from rackfit_proto import Event, Outcome, Settings
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.usage import usage_key
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core import ledger
from rackfit_qos.core.catalogue import CHANGE_EVENTS, Catalogue

POOL = "default"


class Engine:
    def __init__(self, overrides: Settings | None = None) -> None:
        """The fields that are present in `overrides` win over a log's own settings."""
        self.placer = Placer()
        self.catalogue = Catalogue()
        self._overrides = overrides or Settings()
        self._events = 0
        self._ledger: dict[bytes, Usage] = {}
        self.placer.apply(Event(settings=self._overrides))

    def apply(self, event: Event) -> list[Outcome]:
        self._events += 1
        kind = event.WhichOneof("kind")
        if kind in CHANGE_EVENTS:
            outcomes = self._change_catalogue(event)
        else:
            try:
                outcomes = self._decide(self._overridden(event) if kind == "settings" else event)
            except InvalidInputError as error:
                return [*self._tick(event), Outcome(event=self._events, refused=str(error))]
        # A journal holds the catalogue's records, and a change made after them must find them.
        if kind == "qosPublished":
            self.catalogue.store([(event.qosPublished.Name, event.qosPublished)])
        elif kind == "qosWithdrawn":
            self.catalogue.store([(event.qosWithdrawn, None)])
        return outcomes

    def ledger(self) -> list[Usage]:
        for usage in self.placer.take_usage():
            self._ledger[usage_key(usage)] = ledger.entry_for(POOL, usage)
        return list(self._ledger.values())

    def _change_catalogue(self, event: Event) -> list[Outcome]:
        outcomes = self._tick(event)
        result, updates = self.catalogue.apply(event)
        outcomes.append(Outcome(event=self._events, qosResult=result))
        for name, record in updates:
            published = Event(qosWithdrawn=name) if record is None else Event(qosPublished=record)
            outcomes += self._decide(published)
        return outcomes

    def _tick(self, event: Event) -> list[Outcome]:
        return self._decide(Event(time=event.time, tick=Empty()))

    def _decide(self, event: Event) -> list[Outcome]:
        return [Outcome(event=self._events, reply=r) for r in self.placer.apply(event).replies]

    def _overridden(self, event: Event) -> Event:
        result = Event(time=event.time, settings=event.settings)
        for field, _ in self._overrides.ListFields():
            result.settings.ClearField(field.name)  # type: ignore[arg-type]
        return result
