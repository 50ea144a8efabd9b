"""What must hold after any faults, judged from the public topics alone."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from fractions import Fraction

from chaos.traffic import ACCOUNT_TASKS, CHANGES_SEEN, CORRELATION_ID, FORGED
from harness.auditor import Auditor
from rackfit_proto import Attempt, Event, Node, QosResult, ServerReply, State
from rackfit_proto.units import to_ns
from rackfit_proto.usage_pb2 import Usage

_COUNTED_REASONS = "Reclaimed", "Preempted", "NodeRemoved", "NotStarted", "Retried", "TimeLimit"
_SLICE = Fraction(1000, 7)  # Of a card, as limits count it. The ledger rounds it up.


def header(record, name):
    return dict(record.headers() or ()).get(name)


class Checker:
    """Each check raises AssertionError at the first fault that it finds."""

    def __init__(self, client):
        self._client = client
        self.requests, self.replies, nodes, self._dead, self._journal = (
            self._read(f"{client.prefix}.{name}")
            for name in ("requests", "replies", "nodes", "dead-letters", "journal")
        )
        self.changes, self._results = (
            self._read(f"{client.topic_prefix}.{name}") for name in ("qos-changes", "qos-results")
        )
        self._auditor = Auditor()
        self._auditor.levels = ["rack"]
        for record in nodes:  # A node only ever closes and opens, which the auditor cannot time.
            described = Node.FromString(record.value())
            described.unschedulable = False
            self._auditor.see_event(Event(node=described))
        self._used = Counter()  # By QoS, account, user and resource: amount times nanoseconds.
        self._attempts = set()  # Those that were placed.
        self.started = set()  # Each member that executors were told to launch.
        self.seen = Counter()

    def check_answers(self):
        """An agent gives all its requests one id."""
        for record in self._dead:
            cause = header(record, "rackfit-cause").decode()
            assert ".reservations@" in header(record, "rackfit-source").decode(), cause
        for asked, answers in (self.requests, self.replies), (self.changes, self._results):
            sent = Counter(header(record, CORRELATION_ID) for record in asked)
            counts = Counter(header(record, CORRELATION_ID) for record in answers)
            for name, count in sent.items():
                assert counts[name] == count, (
                    f"{name} was answered {counts[name]} times, not {count}"
                )
        for record in self._results:
            assert not QosResult.FromString(record.value()).error, "a change was refused"

    def check_bookings(self):
        """No node or card is overbooked, no limit is passed, and no change is told twice."""
        limits = Limits(self.changes, self._journal)
        asked = {header(each, CORRELATION_ID): each for each in self.requests}
        revisions, held, placed, seen = Counter(), Counter(), {}, 0
        for record in self.replies:
            reply, answers = ServerReply.FromString(record.value()), header(record, CORRELATION_ID)
            where = f"{reply.task}, in the reply at offset {record.offset()}"
            if answers:
                seen = int(header(asked[answers], CHANGES_SEEN) or seen)
                if header(asked[answers], FORGED):
                    assert reply.state in (State.DENIED, State.UNKNOWN), f"forged: {where}"
            self._count(reply, is_news=reply.revision > revisions[reply.task])
            if not reply.revision:
                continue
            step = reply.revision - revisions[reply.task]
            assert step >= (0 if answers else 1), f"a revision is repeated: {where}"
            revisions[reply.task] = reply.revision
            is_new = self._audit(reply, where)
            if reply.task in placed and (is_new or not reply.placements):
                self._release(placed.pop(reply.task), held, to_ns(reply.time))
            if is_new:
                placed[reply.task] = reply
                self._attempts.add((reply.task, reply.attempt))
                self.seen["placements"] += 1
                self.seen["slices"] += any(each.gpuSlices for each in reply.placements)
                held.update(amounts(reply))
                for key, allowed in limits.loosest(reply, seen).items():
                    assert held[key] <= allowed or not amounts(reply)[key], f"{key} passed: {where}"
            for rank, each in enumerate(reply.placements if reply.state == State.RUNNING else ()):
                self.started.add((reply.task, reply.attempt, rank, each.node))
        assert not placed, f"{len(placed)} tasks never ended"

    def _audit(self, reply, where):
        # A lost node's cards are free when it returns, and no reply says which member lost its
        # node. On the hosts, where nodes are lost often, the locks go on checking these.
        if reply.state == State.STOPPING and (
            reply.request.command or reply.reason == "NodeRemoved"
        ):
            for member, each in enumerate(reply.placements if reply.request.members > 1 else ()):
                self._auditor.members_on(each.node).pop((reply.task, member), None)
        try:
            return self._auditor.see_reply(reply)
        except AssertionError as error:
            raise AssertionError(f"overbooked ({error}): {where}") from None

    def _count(self, reply, is_news):
        self.seen["denials"] += reply.state == State.DENIED
        if is_news:
            self.seen["waits at a limit"] += reply.reason.startswith(("QOS", "Assoc"))
            self.seen["waits for another task"] += reply.reason.startswith("Dependency")
            self.seen["elements placed"] += reply.state == State.PLACED and reply.HasField(
                "element"
            )
            if reply.HasField("record") and reply.record.reason in _COUNTED_REASONS:
                self.seen[reply.record.reason] += 1

    def books_that_differ(self):
        """Call after `check_bookings`. The ledger and the history may be a moment behind."""
        prefix, ledger, history = self._client.topic_prefix, Counter(), Counter()
        for record in {each.key(): each for each in self._read(f"{prefix}.ledger")}.values():
            entry = Usage.FromString(record.value())
            for resource, tally in ("cpu", entry.milliCPU), ("gpu", entry.milliCards):
                ledger[entry.qos, entry.account, entry.user, resource] += int(tally.total)
                ledger["still held"] += int(tally.held)
        attempts = [Attempt.FromString(each.value()) for each in self._read(f"{prefix}.history")]
        attempts = [each for each in attempts if each.placements]
        for each in attempts:
            member_ns = len(each.placements) * (to_ns(each.ended) - to_ns(each.placed))
            for resource, amount in ("cpu", each.milliCPU), ("gpu", each.milliCards):
                history[each.qos, each.account, each.user, resource] += amount * member_ns
        told = Counter((each.task, each.number) for each in attempts)
        return {
            *(("history", key) for key in told.keys() ^ self._attempts),
            *(("history twice", key) for key, count in told.items() if count > 1),
            *(
                ("history and ledger", key)
                for key in history | ledger
                if history[key] != ledger[key]
            ),
            *(
                ("replies and ledger", key)
                for key, used in self._used.items()
                if used != ledger[key]
            ),
        }

    def _release(self, placement, held, at_ns):
        wanted, taken = placement.request, amounts(placement)
        held.subtract(taken)
        for resource in "cpu", "gpu":
            each = math.ceil(Fraction(taken[wanted.qos, resource], len(placement.placements)))
            used = each * len(placement.placements) * (at_ns - to_ns(placement.time))
            self._used[wanted.qos, wanted.account, wanted.user, resource] += used

    def _read(self, topic):
        return self._client.reader(topic).take_all()


def amounts(reply):
    wanted, members = reply.request, len(reply.placements)
    cards = members * (_SLICE if wanted.gpu.profile else wanted.gpu.count * 1000 + wanted.gpu.milli)
    return {
        (wanted.qos, "cpu"): members * wanted.requestedResource.milliCPU,
        (wanted.qos, "gpu"): cards,
        (wanted.account, "jobs"): 1,
        (wanted.qos, "jobs of", wanted.user): 1,
    }


class Limits:
    """The replies do not say which version of a QoS a placement met, but they bound it."""

    def __init__(self, changes, journal):
        self._versions = defaultdict(list)  # By QoS: each change's number, and its record.
        self._taken = defaultdict(list)  # By QoS: when the placer took a change, and its number.
        for number, record in enumerate(changes, 1):
            event = Event.FromString(record.value())
            if not event.HasField("account"):
                given = getattr(event, event.WhichOneof("kind")).slurmdb_qos_rec
                self._versions[given.Name].append((number, given))
        for event in (Event.FromString(each.value()) for each in journal):
            if (published := event.qosPublished).Name in self._versions:
                self._taken[published.Name].append((to_ns(event.time), int(published.Description)))

    def loosest(self, reply, seen):
        """Of the versions from the last that it must have seen to the last that it had taken."""
        wanted = reply.request
        qos, versions, taken = wanted.qos, self._versions[wanted.qos], self._taken[wanted.qos]
        _, newest = taken[bisect_right(taken, to_ns(reply.time), key=lambda each: each[0]) - 1]
        first, last = (bisect_right(versions, n, key=lambda each: each[0]) for n in (seen, newest))
        possible = [record for _, record in versions[max(first - 1, 0) : last]]
        assert possible, f"{reply.task} was placed under an older {qos} than its sender had seen"
        return {
            (qos, "cpu"): max(each.Grp_cpus for each in possible) * 1000,
            (qos, "gpu"): max(each.Grp_tres["gres/gpu"] for each in possible) * 1000,
            (wanted.account, "jobs"): ACCOUNT_TASKS,
            (qos, "jobs of", wanted.user): max(each.Max_jobs_pu for each in possible),
        }
