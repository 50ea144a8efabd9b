"""The second replay: the same period with the change, and stand-ins for the executors."""

import copy
from collections import deque
from collections.abc import Sequence
from typing import Final

from rackfit.replay.engine import Engine, tick_at
from rackfit.replay.stand_ins import Scripts
from rackfit.whatif.account_change import ACCOUNT_EVENTS, AccountOverlay
from rackfit.whatif.baseline import LAST_IN_ITS_INSTANT, Baseline, task_in
from rackfit.whatif.change import NODE_EVENTS, QOS_EVENTS, NodeOverlay, QosOverlay, node_name
from rackfit.whatif.recording import History
from rackfit.whatif.tally import Tally
from rackfit_placer.core.placer import Placer
from rackfit_placer.core.view import NO_LEASES
from rackfit_proto import Event, Settings, State
from rackfit_proto.errors import InvalidInputError
from rackfit_proto.event_kinds import RESERVATION_EVENTS
from rackfit_proto.roles import SIMULATOR
from rackfit_proto.units import SECOND_NS, to_ns

# Tasks end at other times, and what depends on one, or requeues it, must still find it.
_FORGETS_NOTHING: Final = Settings(rememberSeconds=2**32 - 1, rememberTasks=2**32 - 1)


class Altered:
    def __init__(self, baseline: Baseline, change: Sequence[Event]) -> None:
        assert baseline.start
        records, catalogue, stand_ins = baseline.start
        self._baseline, self._change = baseline, deque(change)
        self._histories = baseline.recorder.histories
        engine = self._engine = Engine()
        engine.placer, engine.stand_ins = Placer(records), stand_ins
        self._pool = engine.view
        engine.watcher = self.tally = Tally(self._pool)
        self._qos, self._nodes = QosOverlay(engine, catalogue), NodeOverlay()
        self._accounts = AccountOverlay(engine)
        self._renewed_ns, self._has_own_levels = self._pool.now_ns, False
        engine.override(_FORGETS_NOTHING)
        for name in self.tally.followed.keys() - stand_ins.scripts.keys():
            stand_ins.scripts[name] = self._histories[name].scripts()
        for name in self.tally.lives:
            stand_ins.see(self._pool.reply(name))

    def run(self) -> None:
        engine, before = self._engine, self._baseline.recorder.tally
        for order, heard_ns, event in self._baseline.fixed_events():
            if self._change or self._nodes.added:
                self._change_until(heard_ns, order - 1)
            engine.catch_up(heard_ns, order, event.backlogSeconds)
            self._take_recorded(event)
        engine.override(NO_LEASES)
        self._change_until(before.end_ns, LAST_IN_ITS_INSTANT)
        self._move_to(before.end_ns, LAST_IN_ITS_INSTANT)
        if self._change:
            raise InvalidInputError("The change has an event whose time is after the period's end.")
        self._qos.check_all_made()
        self._accounts.check_all_made()
        self._nodes.check_all_made()
        unfinished = (State.QUEUED, State.REJECTED)
        self.tally.close(
            {key for key, life in before.lives.items() if life.state not in unfinished}
        )
        self._see_waits_out()

    def _take_recorded(self, event: Event) -> None:
        engine, kind = self._engine, event.WhichOneof("kind")
        if task := task_in(event):
            life = self.tally.followed.get(task.name)
            if life is None or life.state == State.REJECTED:
                engine.decide(event, self._scripts_of)
        elif kind in QOS_EVENTS:
            engine.decide(tick_at(to_ns(event.time)))
            self._qos.take_recorded(event)
        elif kind in ACCOUNT_EVENTS:
            engine.decide(tick_at(to_ns(event.time)))
            self._accounts.take_recorded(event)
        elif kind == "topology" and self._has_own_levels:
            engine.decide(tick_at(to_ns(event.time)))
        elif kind not in NODE_EVENTS:
            engine.decide(event)
        elif self._nodes.lets_through(event):
            engine.decide(event)
            self.tally.node_changed(node_name(event))

    def _scripts_of(self, key: str) -> Scripts:
        """An array that was rejected the first time has elements with no history."""
        return self._histories.get(key, History()).scripts()

    def _change_until(self, time_ns: int, order: int) -> None:
        while self._change and to_ns(self._change[0].time) <= time_ns:
            event = self._change.popleft()
            self._renew_leases(to_ns(event.time), order)
            self._move_to(to_ns(event.time), order)
            self._take_change(event)
        self._renew_leases(time_ns, order)

    def _take_change(self, event: Event) -> None:
        engine, kind = self._engine, event.WhichOneof("kind")
        if kind in QOS_EVENTS:
            self._qos.take_change(event)
        elif kind in ACCOUNT_EVENTS:
            self._accounts.take_change(event)
        elif kind == "settings":
            engine.override(event.settings)
        elif kind in NODE_EVENTS:
            if kind == "node":  # It will make no reports, so it must promise none.
                event = copy.deepcopy(event)
                event.node.reportSeconds = 0
            self._nodes.take_change(event, known=node_name(event) in self._pool.fleet)
            for outcome in engine.decide(event):
                raise InvalidInputError(f"The change cannot be made: {outcome.refused}")
            self.tally.node_changed(node_name(event))
        elif kind in RESERVATION_EVENTS:
            self._has_own_levels |= kind == "topology"
            for outcome in engine.decide(event):
                raise InvalidInputError(f"The change cannot be made: {outcome.refused}")
        elif kind == "submit":
            added = Event(submit=event.submit, run=event.run, by=SIMULATOR)
            added.submit.spec.task.user = added.submit.spec.task.user or event.by.user
            added.submit.spec.task.name = f"\0added {len(self._change)}"
            engine.decide(added)

    def _renew_leases(self, until_ns: int, order: int) -> None:
        """The log has no reports from the nodes that the change adds."""
        every_ns = self._pool.settings.nodeSilentSeconds * SECOND_NS // 2
        while every_ns and self._nodes.added and self._renewed_ns + every_ns <= until_ns:
            self._renewed_ns = max(self._renewed_ns + every_ns, self._pool.now_ns)
            self._move_to(self._renewed_ns, order)
            for event in self._nodes.added.values():
                self._engine.decide(event)

    def _move_to(self, time_ns: int, order: int) -> None:
        self._engine.catch_up(time_ns, order)
        self._engine.decide(tick_at(time_ns))

    def _see_waits_out(self) -> None:
        """Or a change would seem the better, the further it pushed a task past the period's end."""
        engine, pool = self._engine, self._pool
        while self.tally.followed:
            due = engine.stand_ins.next_due()
            times = [due[0]] if due else []
            if (end_ns := pool.next_end_ns) and end_ns > pool.now_ns:
                times.append(end_ns)
            if not times:
                break
            self._move_to(min(times), LAST_IN_ITS_INSTANT)
        self.tally.stop_following()
