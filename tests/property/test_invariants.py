"""After every event, nothing is overbooked, no limit is passed, and no task is overlooked."""

import math
import random
from collections import Counter, defaultdict

import pytest

from harness.auditor import untolerated
from harness.events import World
from rackfit_proto import Event, ServerReply, State, Task, qos
from rackfit_proto.units import DAY_NS, to_ns
from rackfit_qos.core import ledger
from tests.property.books import COUNTING, UNITS, Books, recount
from tests.property.machine import Traffic
from tests.property.traffic import auditable, traffic
from tests.support import oracle
from tests.support.sizes import sized

SEEDS = range(sized(12, 25))
LENGTH = 400


class AuditedPool(Traffic):
    def __init__(self):
        super().__init__()
        self.world, self.books, self.seen = World(), Books(), Counter()

    def send(self, pause, event):
        # Deadlines that fall due first are judged by the rules as they stood.
        windows = self.world.engine.view.reservations()
        self.audit(None, self.world.at(self.world.seconds + pause), windows)
        replies = self.world.replies(auditable(event))
        self.audit(event, replies, self.world.engine.view.reservations())
        self.seen["events"] += 1
        if self.seen["events"] % 47 == 0:
            self.world.crash_and_restore()
        self.check_counters()
        if self.seen["events"] % 3 == 0:
            self.check_that_no_waiting_task_could_start()

    def teardown(self):
        check_ledger(self.world, self.books)

    def audit(self, event, replies, windows):
        for reply in self.books.see(event, replies):
            if reply.state != State.RUNNING:  # An adoption ignores the limits.
                record = self.world.engine.catalogue.records[reply.request.qos]
                self.seen["limit"] += self.books.check_limits(reply, record)
                self.check_reservations(reply, windows)
        if event and event.HasField("node"):
            self.check_evictions(event.node)

    def check_evictions(self, node):
        for (name, _), (wanted, _) in self.books.auditor.members_on(node.name).items():
            if untolerated(wanted, node, "NoExecute"):
                assert self.world.engine.view.task(name).state == State.STOPPING

    def check_reservations(self, reply, windows):
        own = next((each for each in windows if each.name == reply.request.reservation), None)
        begin_ns, end_ns = to_ns(reply.time), to_ns(reply.deadline) or math.inf
        assert not reply.request.reservation or to_ns(own.start) <= begin_ns < end_ns <= to_ns(
            own.end
        )
        for placement in reply.placements:
            assert not own or placement.node in own.nodes
            for other in (
                each for each in windows if each is not own and placement.node in each.nodes
            ):
                assert end_ns <= to_ns(other.start) or to_ns(other.end) <= begin_ns, other.name

    def check_counters(self):
        pool = self.world.engine.placer.pool
        for name, group in pool.quota.scopes.items():
            if any(task.request.qos == name for task in pool.reservations.preemptors):
                continue  # Its quota is taken, and no reply shows where.
            tasks = (each for each in pool.tasks.by_name.values() if not each.array)
            live = [each.request.user for each in tasks if each.request.qos == name]
            assert {user: each.submitted for user, each in group.users.items()} == Counter(live)
            assert group.submitted == len(live)
            for user, scope in (None, group), *group.users.items():
                counted = +Counter({**scope.held, "node": len(scope.nodes)})
                assert counted == recount(self.books.of(name, user))

    def check_that_no_waiting_task_could_start(self):
        engine, books = self.world.engine, self.books
        pool, view = engine.placer.pool, engine.view
        if pool.reservations.preemptors:
            return  # No reply shows where room and quota are kept for a preemptor.
        closed = {node.name for node in pool.bookings.fleet.nodes if node.description.closed}
        for name in view.waiting_tasks():
            wanted, reply = Task.FromString(view.task(name).message), view.status(name)
            limit_s = pool.quota.judge(view.request_of(name)).time_limit_s
            set_aside = nodes_set_aside(view, wanted, limit_s)
            ways = oracle.placements(books.auditor, wanted, closed | set_aside)
            record = engine.catalogue.records.get(wanted.qos)
            if reply.reason in ("Resources", "NoNodeFits", "ReqNodeNotAvail"):
                assert next(ways, None) is None, name
                self.seen["room"] += 1
            elif reply.reason == "Priority":
                assert reply.queuePosition > 1
            elif record and reply.reason in {limit.reason for limit in counting_limits(record)}:
                assert not any(within_limits(books, wanted, way, record) for way in ways), name


def nodes_set_aside(view, wanted, limit_s):
    windows = {each.name: each for each in view.reservations()}
    own, end_ns = windows.pop(wanted.reservation, None), view.now_ns + (limit_s * 10**9 or math.inf)
    end_ns = min(end_ns, to_ns(own.end)) if own else end_ns
    taken = {name for each in windows.values() if to_ns(each.start) < end_ns for name in each.nodes}
    return taken | (set(view.fleet.names()) - set(own.nodes) if own else set())


def test_any_short_history():
    AuditedPool.explore()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_long_history(seed):
    pool = AuditedPool.after_long_run(seed)
    assert check_ledger(pool.world, pool.books)
    assert len(pool.books.ended) > 10
    assert pool.seen["limit"]
    assert pool.seen["room"]


def check_ledger(world, books):
    """It must equal the tasks' use, as their replies show it."""
    now_ns, expected = world.engine.placer.now_ns, defaultdict(lambda: [0, 0, 0])
    for reply, members, until_ns in [
        *books.ended,
        *((*each, now_ns) for each in books.held.values()),
    ]:
        wanted, since_ns = reply.request, to_ns(reply.time)
        for day in range(since_ns // DAY_NS, until_ns // DAY_NS + 1):
            ns = min(until_ns, (day + 1) * DAY_NS) - max(since_ns, day * DAY_NS)
            edges = [
                min(max(t, day * DAY_NS), (day + 1) * DAY_NS)
                for t in (*books.pauses[id(reply)], until_ns)
            ]
            paused_ns = sum(
                end - start for start, end in zip(edges[::2], edges[1::2], strict=False)
            )
            for _, model, milli in members:
                expected[wanted.qos, wanted.user, model, day, wanted.account][0] -= (
                    wanted.requestedResource.milliCPU * paused_ns
                )
                asked = wanted.requestedResource
                amounts = asked.milliCPU, asked.memory, math.ceil(milli)
                for index, amount in enumerate(amounts):
                    expected[wanted.qos, wanted.user, model, day, wanted.account][index] += (
                        amount * ns
                    )
    kept = ledger.summarise(world.engine.ledger(), ledger.DIMENSIONS[1:], range(10**6), now_ns)
    assert kept == {key: tuple(used) for key, used in expected.items() if any(used)}
    return kept


def counting_limits(record):
    """Empty if it has a limit that depends on time too."""
    limits = [limit for limit, _, _ in qos.limits_of(record)]
    return limits if all(limit.name in COUNTING for limit in limits) else []


def within_limits(books, wanted, members, record):
    own = [(ServerReply(request=wanted), members)]
    held = {"group": books.of(wanted.qos), "user": books.of(wanted.qos, wanted.user), "task": []}
    return all(
        recount(held[scope] + own)[resource] <= value * UNITS[limit.resource]
        for limit, resource, value in qos.limits_of(record)
        if (scope := COUNTING[limit.name]) and recount(own)[resource]
    )


def test_the_traffic_has_every_kind_of_event():
    events = [event for seed in SEEDS for _, event in traffic(random.Random(seed), LENGTH)]
    kinds = {field.name for field in Event.DESCRIPTOR.oneofs_by_name["kind"].fields}
    # A snapshot follows from the events before it; the tests of restores make those.
    assert {event.WhichOneof("kind") for event in events} == kinds - {"snapshot"}
    inline = [event.submit.spec.task for event in events if event.submit.spec.nodes]
    assert {bool(task.qos) for task in inline} == {True, False}
