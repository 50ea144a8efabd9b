"""The first replay: the period as it was. It leaves all that the second needs."""

import copy
import pickle
from collections.abc import Iterator, Mapping
from typing import IO, Any, Final, NamedTuple

from rackfit.plumbing.progress import progress
from rackfit.replay.engine import Engine, tick_at
from rackfit.replay.stand_ins import HOLDING, StandIns
from rackfit.whatif.change import NODE_EVENTS, node_name
from rackfit.whatif.recording import Recorder
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_placer.core.view import NO_LEASES
from rackfit_proto import Event, State, Task, TaskRef
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.units import set_ns, to_ns
from rackfit_qos.core.catalogue import Update

LAST_IN_ITS_INSTANT: Final = 2**64
_AMENDING: Final = ("requeue", "update")
_QUESTIONS: Final = ("status", "readOutput")
_LIVE: Final = HOLDING | {State.QUEUED, State.REJECTED}


class Start(NamedTuple):
    records: Mapping[str, bytes]
    catalogue: list[Update]
    stand_ins: StandIns


class Fixed(NamedTuple):
    """An event that comes at its recorded time, whenever tasks start."""

    order: int
    heard_until_ns: int
    event: Event


class Baseline:
    def __init__(self, spool: IO[bytes], since_ns: int | None) -> None:
        """`spool` is a scratch file, so that a long period need not fit in memory."""
        self._spool, self._since_ns, self._engine = spool, since_ns, Engine()
        self.start: Start | None = None
        self.recorder: Recorder
        self._spooled = self._backlog_s = 0

    def take(self, event: Event) -> None:
        engine = self._engine
        if event.HasField("snapshot") or not (self.start or self._begins_at(event)):
            engine.apply(event)
            return
        if event.backlogSeconds != self._backlog_s:
            # Not every event is kept, and each lease must fall due under the same backlog again.
            self._keep(tick_at(engine.placer.now_ns, self._backlog_s), engine.placer.now_ns)
            self._backlog_s = event.backlogSeconds
        engine.events += 1
        heard_ns = engine.heard_until(event)
        engine.catch_up(heard_ns, engine.events, event.backlogSeconds)
        kind = event.WhichOneof("kind")
        if engine.view.denial(event):
            engine.decide(event)  # It changed nothing, and must not in the second replay.
        elif kind in ("submit", "adopt"):
            self._take_arrival(event, heard_ns)
        elif kind in TASK_EVENTS and kind not in _QUESTIONS:
            self._take_report(kind, event, heard_ns)
        else:
            refused = any(each.refused or each.qosResult.error for each in engine.decide(event))
            if not refused and kind not in _QUESTIONS:
                self._keep(event, heard_ns)
            if kind in NODE_EVENTS:
                self.recorder.tally.node_changed(node_name(event))

    def finish(self, until_ns: int | None) -> None:
        """With no end given, tasks whose durations the log gives are run to their ends."""
        engine = self._engine
        if not engine.events:
            raise InvalidInputError("No event is recorded by the end of that period.")
        self.take(tick_at(max(until_ns or 0, self._since_ns or 0)))
        if not self.start:
            self._begin(engine.placer.now_ns)
        self.take(Event(settings=NO_LEASES))
        while due := engine.stand_ins.next_due():
            if until_ns is not None and due[0] > engine.placer.now_ns:
                break
            engine.catch_up(due[0], LAST_IN_ITS_INSTANT)
        self.recorder.tally.close()

    def fixed_events(self) -> Iterator[Fixed]:
        self._spool.seek(0)
        with progress("Replaying with the change", self._spooled) as advance:
            for _ in range(self._spooled):
                order, heard_ns, body = pickle.load(self._spool)
                advance(1)
                yield Fixed(order, heard_ns, Event.FromString(body))

    def _begins_at(self, event: Event) -> bool:
        """The period begins at `since`, or later with the first task."""
        engine, since_ns = self._engine, self._since_ns or 0
        pool, heard_ns = engine.view, engine.heard_until(event)
        if max(to_ns(event.time), pool.now_ns) < since_ns:
            return False
        if pool.task_count or (pool.now_ns < since_ns and len(pool.fleet)):
            self._begin(min(max(since_ns, pool.now_ns), heard_ns))
        elif event.WhichOneof("kind") in ("submit", "adopt"):
            self._begin(heard_ns)
        return self.start is not None

    def _begin(self, time_ns: int) -> None:
        engine = self._engine
        engine.catch_up(time_ns, engine.events)
        engine.decide(tick_at(time_ns))
        records = engine.view.records()
        catalogue: list[Update] = list(engine.catalogue.records.items())
        self.start = Start(records, catalogue, copy.deepcopy(engine.stand_ins))
        engine.watcher = self.recorder = Recorder(engine.view, engine.stand_ins)

    def _take_arrival(self, event: Event, heard_ns: int) -> None:
        """A repeat or a conflict changed nothing, and must not when tasks end at other times."""
        arrivals = self.recorder.arrivals
        self._engine.decide(event)
        if self.recorder.arrivals != arrivals:
            self._keep(event, heard_ns)

    def _take_report(self, kind: Any, event: Event, heard_ns: int) -> None:
        engine, told = self._engine, getattr(event, kind)
        life = self.recorder.tally.followed.get(told.task)
        attempt = engine.view.attempt_of(told.task)
        applies = life and (life.state in _LIVE or (kind == "requeue" and attempt))
        if life and applies and (not attempt or told.attempt in (0, attempt)):
            if kind in ("started", "finish", "cancel"):
                stays = not self.recorder.take_report(kind, event, heard_ns, engine.events)
            else:
                stays = (
                    life.state == State.QUEUED or kind in _AMENDING or _is_array(engine, told.task)
                )
            if stays and kind == "requeue":
                # The second replay forgets nothing, and must not run the forgotten elements again.
                for name in engine.view.rest_of_array(told.task):
                    again = TaskRef(task=name, onlyOnNodes=told.onlyOnNodes)
                    self._keep(Event(time=event.time, by=event.by, requeue=again), heard_ns)
            elif stays:
                self._keep(event, heard_ns)
        engine.decide(event)

    def _keep(self, event: Event, heard_ns: int) -> None:
        """Under the task's key, since two tasks of one name may overlap in the second replay."""
        kept = Event()
        kept.CopyFrom(event)
        set_ns(kept.time, max(heard_ns, to_ns(event.time)))
        if task := task_in(kept):
            followed = self.recorder.tally.followed
            task.name = followed[task.name].key
            for each in task.after:  # The second replay forgets no task, so it must not find this.
                known = each.task in followed and self._engine.view.attempt_of(each.task)
                each.task = followed[each.task].key if known else "\0"
        elif (kind := kept.WhichOneof("kind")) in TASK_EVENTS:
            told = getattr(kept, kind)
            told.task, told.attempt = self.recorder.tally.followed[told.task].key, 0
        pickle.dump((self._engine.events, heard_ns, kept.SerializeToString()), self._spool)
        self._spooled += 1


def _is_array(engine: Engine, name: str) -> bool:
    return bool(engine.view.attempt_of(name)) and engine.view.is_array(name)


def task_in(event: Event) -> Task | None:
    if event.HasField("submit"):
        return event.submit.spec.task
    return event.adopt.task if event.HasField("adopt") else None
