"""Both services' cores, wired together in one process with no broker."""

import copy
from typing import Final, Protocol

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from rackfit.replay.stand_ins import Casting, StandIns, casting_for
from rackfit_placer.core.placer import Cause, Placer, as_meant
from rackfit_placer.core.view import View
from rackfit_proto import Account, AccountRef, Event, Outcome, ServerReply, Settings, Task
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.events_pb2 import Snapshot
from rackfit_proto.units import set_ns, to_ns
from rackfit_proto.usage import usage_key
from rackfit_proto.usage_pb2 import Usage
from rackfit_qos.core import ledger
from rackfit_qos.core.accounts import ACCOUNT_EVENTS, AccountUpdate, Organisation
from rackfit_qos.core.catalogue import CHANGE_EVENTS, Catalogue

POOL: Final = "default"
_OUTCOME_NUMBERS: Final = 2**32


def tick_at(time_ns: int, backlog_s: int = 0) -> Event:
    event = Event(tick=Empty(), backlogSeconds=backlog_s)
    set_ns(event.time, time_ns)
    return event


def of_no_pool(event: Event) -> Event:
    """A log is about one pool, whichever its accounts name."""
    event = copy.copy(event)
    getattr(event, event.WhichOneof("kind") or "").ClearField("pool")
    return event


def publishing(update: AccountUpdate) -> Event:
    if isinstance(update, Account):
        return Event(accountPublished=update)
    return Event(accountWithdrawn=update.name)


class Watcher(Protocol):
    def arrived(self, task: Task) -> None:
        """A submit or an adoption made a new task. Its replies follow."""

    def see(self, reply: ServerReply, cause: Cause | None) -> None:
        """Called while the pool is still at the instant that gave the reply."""


class Engine:
    def __init__(self, overrides: Settings | None = None) -> None:
        """The fields that are present in `overrides` win over a log's own settings."""
        self.placer = Placer()
        self.catalogue = Catalogue()
        self.organisation = Organisation()
        self.stand_ins = StandIns()
        self.events = 0  # Of the log, with those that its snapshot stands for.
        self._overrides = Settings()
        self.watcher: Watcher | None = None  # It gets the replies, and outcomes do not.
        self.answer: ServerReply | None = None  # To the log's last event about a task.
        self._logged: Event | None = None
        self._ledger: dict[bytes, Usage] = {}
        self.override(overrides or Settings())

    @property
    def view(self) -> View:
        return View(self.placer)

    def override(self, change: Settings) -> None:
        self._place(Event(settings=change))
        if change.HasField("pipego"):
            self._overrides.ClearField("pipego")
        self._overrides.MergeFrom(change)

    def apply(self, event: Event) -> list[Outcome]:
        """Raises `InvalidInputError` for a snapshot that cannot be used, and for nothing else."""
        if event.HasField("snapshot"):
            return self._take_snapshot(event.snapshot)
        self.events, self._logged = self.events + 1, event
        if not (self.watcher or self.stand_ins.scripts or event.HasField("run")):
            return self.decide(event)
        outcomes = self.catch_up(self.heard_until(event), self.events, event.backlogSeconds)
        outcomes += self.decide(event)
        return outcomes + self.catch_up(self.placer.now_ns, self.events)

    def heard_until(self, event: Event) -> int:
        """A deadline that is overdue when a placer takes over shows that there was none then."""
        time_ns = max(to_ns(event.time), self.placer.now_ns)
        if event.HasField("activated") and (deadline_ns := self.placer.next_deadline_ns()):
            return min(time_ns, deadline_ns - 1)
        return time_ns

    def catch_up(self, to_ns: int, order: int, backlog_s: int = 0) -> list[Outcome]:
        """Lets deadlines fall and stand-ins report, one instant after another."""
        outcomes = []
        while True:
            due, deadline_ns = self.stand_ins.next_due(), self.placer.next_deadline_ns()
            if due and due > (to_ns, order):
                due = None
            if deadline_ns is not None and deadline_ns <= (due[0] if due else to_ns):
                outcomes += self._place(tick_at(deadline_ns, backlog_s))
            elif due:
                outcomes += self._place(self.stand_ins.take())
            else:
                return outcomes

    def decide(self, event: Event, scripts: Casting | None = None) -> list[Outcome]:
        """The event alone: it is not counted, and no stand-in speaks."""
        kind = event.WhichOneof("kind")
        if kind in CHANGE_EVENTS:
            return self._change_catalogue(event)
        if kind in ACCOUNT_EVENTS:
            return self._change_accounts(event)
        if event.HasField("run"):
            scripts = casting_for(event.run)
        try:
            outcomes = self._place(
                self._overridden(event) if kind == "settings" else event, scripts
            )
        except InvalidInputError as error:
            return [*self._tick(event), Outcome(event=self._number, refused=str(error))]
        # A journal holds the catalogue's records, and a change made after them must find them.
        if kind == "qosPublished":
            self.catalogue.store([(event.qosPublished.Name, event.qosPublished)])
        elif kind == "qosWithdrawn":
            self.catalogue.store([(event.qosWithdrawn, None)])
        elif kind == "accountPublished":
            self.organisation.store(of_no_pool(event).accountPublished)
        elif kind == "accountWithdrawn":
            self.organisation.store(AccountRef(name=event.accountWithdrawn))
        return outcomes

    def ledger(self) -> list[Usage]:
        for usage in self.placer.take_usage():
            self._ledger[usage_key(usage)] = ledger.entry_for(POOL, usage)
        return list(self._ledger.values())

    @property
    def _number(self) -> int:
        return self.events % _OUTCOME_NUMBERS

    def _take_snapshot(self, snapshot: Snapshot) -> list[Outcome]:
        if self.events:
            if snapshot.events != self.events:
                raise InvalidInputError(
                    f"This snapshot follows event {snapshot.events} of its journal, and the lines "
                    f"before it end at event {self.events}: some are missing, or are there twice."
                )
            return []
        try:
            self.placer = Placer({entry.key: entry.value for entry in snapshot.entries})
        except (DecodeError, LookupError, TypeError, ValueError) as error:
            raise InvalidInputError(f"The snapshot is not a pool's state: {error!r}.") from None
        self.events = snapshot.events
        records = self.view.quota.records()
        self.catalogue.store((record.Name, record) for record in records if record.Id)
        for account in self.view.accounts.records():
            account.ClearField("pool")
            self.organisation.store(account)
        return self._place(Event(settings=self._overrides))

    def _change_catalogue(self, event: Event) -> list[Outcome]:
        outcomes = self._tick(event)
        result, updates = self.catalogue.apply(event)
        outcomes.append(Outcome(event=self._number, qosResult=result))
        for name, record in updates:
            published = Event(qosWithdrawn=name) if record is None else Event(qosPublished=record)
            outcomes += self._place(published)
        return outcomes

    def _change_accounts(self, event: Event) -> list[Outcome]:
        outcomes = self._tick(event)
        result, update = self.organisation.apply(of_no_pool(event))
        outcomes.append(Outcome(event=self._number, qosResult=result))
        return outcomes if update is None else outcomes + self._place(publishing(update))

    def _tick(self, event: Event) -> list[Outcome]:
        return self._place(tick_at(to_ns(event.time), event.backlogSeconds))

    def _place(self, event: Event, scripts: Casting | None = None) -> list[Outcome]:
        (notices, answer, arrived), watcher = self.placer.apply(event), self.watcher
        if answer and event is self._logged:
            self.answer = answer
        if arrived and (scripts or watcher or self.stand_ins.scripts):
            task = event.adopt.task if event.HasField("adopt") else event.submit.spec.task
            self.stand_ins.scripts.pop(task.name, None)
            for name in self.view.runnable_under(task):
                self.stand_ins.cast(name, scripts(name) if scripts else None)
            if watcher:
                watcher.arrived(task)
        for reply, _ in notices if self.stand_ins.scripts else ():
            self.stand_ins.see(reply)
        if not watcher:
            return [Outcome(event=self._number, reply=reply) for reply, _ in notices]
        for reply, cause in notices:
            watcher.see(reply, cause)
        return []

    def _overridden(self, event: Event) -> Event:
        result = Event(time=event.time, settings=as_meant(event.settings))
        result.backlogSeconds = event.backlogSeconds
        for field, _ in self._overrides.ListFields():
            result.settings.ClearField(field.name)  # type: ignore[arg-type]
        return result
