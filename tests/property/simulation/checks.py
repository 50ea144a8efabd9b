"""What must hold at each commit and at the end, and a count of the rare states that were met."""

from rackfit_bus.records import CORRELATION_ID
from rackfit_placer.core.placer import Placer
from rackfit_placer.core.snapshots import Assembly
from rackfit_placer.core.view import View
from rackfit_proto import Event, ServerReply, State
from rackfit_proto.units import to_ns
from rackfit_proto.usage_pb2 import Usage
from tests.property.books import Books
from tests.property.simulation.topics import POOL

_CHANGING = "submit", "adopt", "started", "finish", "cancel", "hold", "release", "requeue", "update"


class Checks:
    def __init__(self, topics, seen):
        self._topics, self._seen, self._checked = topics, seen, {}
        # A core that never stops, and sees only what was committed.
        self._steady, self._steady_state, self.state = Placer(), {}, {}
        self.books, self._records, self._snapshots = Books(), {}, Assembly()
        self.answered, self._ended = [], 0

    def _new(self, topic):
        return self._topics.read(topic.name, self._checked)

    def check_commit(self):
        expected, snapshot = [], None
        for event in (record.parse(Event) for record in self._new(POOL.journal)):
            self._seen[f"event {event.WhichOneof('kind')}"] += 1
            if event.HasField("snapshot"):
                snapshot = self._snapshots.add(event.snapshot)
            else:
                expected += self._decide(event)
        published = self._new(POOL.replies)
        assert [record.parse(ServerReply) for record in published] == expected, "replies differ"
        ids = (record.header(CORRELATION_ID) for record in published)
        self.answered += map(int, filter(None, ids))
        assert self.answered == list(range(len(self.answered))), "each is answered once, in order"

        self._steady_state.update(self._steady.take_changes())
        self.state.update((record.key.decode(), record.value) for record in self._new(POOL.state))
        for key, value in self._steady_state.items():
            assert self.state.get(key) == value, f"the state differs at {key}"
        for entry in snapshot.entries if snapshot else ():
            assert self.state.get(entry.key, entry.value) == entry.value, "the snapshot differs"

    def _decide(self, event):
        assert to_ns(event.time) >= self._steady.now_ns, "time went back"
        kind, replies = event.WhichOneof("kind"), []
        if kind != "activated":  # What falls due before the event is judged as things stood.
            tick = Event(time=event.time, backlogSeconds=event.backlogSeconds, tick={})
            replies = self._audit(None, self._steady.apply(tick))
        if kind == "qosPublished":
            self._records[event.qosPublished.Name] = event.qosPublished
        decision = self._steady.apply(event)
        if kind in _CHANGING and View(self._steady).settings.identity and not event.by.user:
            # Nodes that come with a request are its sender's own, and nothing is booked on them.
            harmless = event.submit.spec.nodes or decision.answer.state == State.UNKNOWN
            assert harmless or decision.answer.state == State.DENIED, "nobody changed a task"
        return replies + self._audit(event, decision)

    def _audit(self, event, decision):
        for reply in self.books.see(event, decision.replies):
            self._seen["placement"] += 1
            # An adoption ignores the limits.
            if reply.state != State.RUNNING and (record := self._records.get(reply.request.qos)):
                self.books.check_limits(reply, record)
        for reply, cause in decision.notices:
            self._seen["denial"] += reply.state == State.DENIED
            if cause and reply.record.HasField("ended"):
                self._ended += 1
                reason = reply.record.reason or State.Name(reply.record.state)
                self._seen[f"attempt ended {reason}"] += bool(reply.record.placements)
        return decision.replies

    def note_takeover(self, machine):
        pool = machine.placer.pool
        tasks = pool.tasks.by_name.values()
        for what, is_so in {
            "a stopping task": any(each.state == State.STOPPING for each in tasks),
            "a suspended task": pool.suspended,
            "a preemptor that awaits its victims": pool.reservations.preemptors,
            "an array under way": pool.tasks.live_arrays,
            "a lease that a backlog extended": any(each.extended_s for each in tasks),
            "a gang that lost a node": any(p.lost for each in tasks for p in each.placements),
            "a snapshot half written": self._snapshots.next_part,
        }.items():
            self._seen[f"takeover with {what}"] += bool(is_so)

    def is_settled(self):
        """Whether every input has been decided."""
        count = self._topics.count
        return (
            len(self.answered) >= count(POOL.requests)
            and count(POOL.qos.results) >= count(POOL.qos.changes)
            and count(POOL.qos.history) >= count(POOL.attempts)
            and count(POOL.qos.ledger) >= count(POOL.usage)
        )

    def check_end(self):
        count, read = self._topics.count, self._topics.read
        assert count(POOL.qos.results) == count(POOL.qos.changes), "a change was answered twice"
        attempts, history = (
            [each.value for each in read(topic.name, {})]
            for topic in (POOL.attempts, POOL.qos.history)
        )
        assert history == attempts, "the history differs"
        assert len(history) == self._ended, "the history lacks an attempt"
        usage, ledger = (
            [each.parse(Usage).milliCPU for each in read(topic.name, {})]
            for topic in (POOL.usage, POOL.qos.ledger)
        )
        assert ledger == usage, "the ledger differs"
        for letter in read(POOL.dead_letters.name, {}):  # The pool may refuse a reservation.
            assert letter.header("rackfit-source").startswith(POOL.reservations.name.encode())
            assert b"rackfit failed" not in letter.header("rackfit-cause")
