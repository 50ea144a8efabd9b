"""Today's use by QoS, user, card model and account: what the placer reports to the ledger."""

from collections import defaultdict

from rackfit_placer.core.model.changes import Changes, RecordKind
from rackfit_placer.core.quota.meter import Meter
from rackfit_placer.core.tasks.task import Task
from rackfit_proto.scheduler_pb2 import SUSPENDED
from rackfit_proto.units import DAY_NS
from rackfit_proto.usage_pb2 import Usage

RowKey = tuple[str, ...]  # The QoS, the user, the card model, and the account if there is one.
Row = tuple[Meter, Meter, Meter]  # CPU, memory, cards.


class DailyUse:
    def __init__(self, changes: Changes) -> None:
        self.rows: defaultdict[RowKey, Row] = defaultdict(lambda: (Meter(), Meter(), Meter()))
        self._changes = changes
        self._unreported: dict[RowKey, None] = {}
        self._closed: list[Usage] = []

    def add(self, task: Task, sign: int, now_ns: int) -> None:
        request = task.request
        shape, qos, user, account = request.shape, request.qos, request.user, request.account
        if not (shape.cpu or shape.memory or shape.gpu):
            return
        for placement in task.placements:
            key = (qos, user, placement.model, account)[: 4 if account else 3]
            cpu, memory, cards = self.rows[key]
            if task.state != SUSPENDED:
                cpu.add_rate(sign * shape.cpu, task.since_ns, now_ns)
            memory.add_rate(sign * shape.memory, task.since_ns, now_ns)
            cards.add_rate(sign * placement.card_milli, task.since_ns, now_ns)
            self._unreported[key] = None
            if sign < 0:
                self._changes.store(RecordKind.USE, *key)

    def close_day(self, midnight_ns: int) -> None:
        self._unreported.clear()
        for key, row in sorted(self.rows.items()):
            self._closed.append(_report(key, row, midnight_ns, closing=True))
            self._changes.store(RecordKind.USE, *key)
            for meter in row:
                meter.set(0, midnight_ns)
            if any(meter.rate for meter in row):
                self._unreported[key] = None
            else:
                del self.rows[key]

    def take_reports(self, now_ns: int) -> list[Usage]:
        reports, self._closed = self._closed, []
        reports += [_report(key, self.rows[key], now_ns) for key in self._unreported]
        self._unreported.clear()
        return reports


def _report(key: RowKey, row: Row, at_ns: int, *, closing: bool = False) -> Usage:
    qos, user, model, *account = key
    usage = Usage(qos=qos, user=user, model=model, day=at_ns // DAY_NS - closing, asOfNs=at_ns)
    if account:
        usage.account = account[0]
    # Filled in place: a nested message that is passed in is built, and then copied.
    for tally, meter in zip((usage.milliCPU, usage.memory, usage.milliCards), row, strict=True):
        tally.total, tally.held = str(meter.at(at_ns)), "0" if closing else str(meter.rate)
    return usage
