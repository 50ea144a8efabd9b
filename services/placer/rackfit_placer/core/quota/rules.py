"""A QoS record, turned into the checks that it calls for, in Slurm's order."""

import enum
from collections.abc import Iterable
from fractions import Fraction
from typing import Final, NamedTuple

from rackfit_placer.core.quota import fairshare
from rackfit_placer.core.quota.meter import FACTOR_UNIT
from rackfit_proto import qos
from rackfit_proto.errors import quoted
from rackfit_proto.qos import Flag, Limit
from rackfit_proto.slurm_pb2 import Slurmdb_qos_rec
from rackfit_proto.units import MINUTE_NS, SECOND_NS


class Level(enum.Enum):
    """Whose use is added to the task's own."""

    QOS = enum.auto()
    USER = enum.auto()  # Within the QoS.
    TASK = enum.auto()
    MEMBER = enum.auto()  # The user, within the account.
    ACCOUNT = enum.auto()
    GUARANTEE = enum.auto()  # The account's tasks that never borrow.


class Measure(enum.Enum):
    HELD = enum.auto()
    SUBMITTED = enum.auto()
    TO_RUN = enum.auto()  # Amount times the time until the time limit.
    SPENT = enum.auto()  # Amount times the time already run: a budget.


# In the order that they are checked at a start. Within one, the order is that of qos.LIMITS.
_CHECKS: Final = {
    "GrpJobs": (Level.QOS, Measure.HELD),
    "GrpWall": (Level.QOS, Measure.SPENT),
    "MaxJobsPerUser": (Level.USER, Measure.HELD),
    "MaxWall": (Level.TASK, Measure.TO_RUN),
    # Here the task's own node count meets the smallest of the limits on nodes.
    "GrpTRESMins": (Level.QOS, Measure.SPENT),
    "GrpTRES": (Level.QOS, Measure.HELD),
    "GrpTRESRunMins": (Level.QOS, Measure.TO_RUN),
    "MaxTRESRunMinsPerUser": (Level.USER, Measure.TO_RUN),
    "MaxTRESMinsPerJob": (Level.TASK, Measure.TO_RUN),
    "MaxTRESPerJob": (Level.TASK, Measure.HELD),
    "MaxTRESPerUser": (Level.USER, Measure.HELD),
    # These two are checked at submit only.
    "GrpSubmitJobs": (Level.QOS, Measure.SUBMITTED),
    "MaxSubmitJobsPerUser": (Level.USER, Measure.SUBMITTED),
}
_AFTER_OWN_NODES: Final = list(_CHECKS).index("GrpTRESMins")
_NODE_TIES: Final = ("MaxTRESPerJob", "MaxTRESPerUser", "GrpTRES")
# At submit these come first, resource by resource, and then the rest.
_SUBMIT_FIRST: Final = ("MaxTRESPerUser", "GrpTRES")
_SUBMIT_REST: Final = (
    "GrpSubmitJobs",
    "MaxTRESMinsPerJob",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "MaxTRESRunMinsPerUser",
    "MaxWall",
    "GrpWall",
    "MaxTRESPerJob",
    "MaxSubmitJobsPerUser",
)


class Cap(NamedTuple):
    """One limit that is set."""

    limit: Limit
    resource: str
    value: int  # As the record has it.
    unit: int  # One of `value`, in the unit that the scopes count in.
    level: Level
    measure: Measure
    index: int = 0  # type: ignore[assignment]  # Which of the task's scopes it limits.
    account: str = ""  # Empty: the QoS has set it.

    @property
    def timed(self) -> bool:
        return self.measure in (Measure.TO_RUN, Measure.SPENT)

    @property
    def setting(self) -> str:
        resource = "" if self.resource == qos.JOB else f" {self.resource}"
        return f"{self.limit.name}{resource}={self.value}{' minutes' if self.timed else ''}"

    def alone(self) -> "Cap":
        """Breached only by a task that is too large by itself."""
        if self.measure is Measure.SUBMITTED:
            return self
        return self._replace(
            level=Level.TASK, measure=Measure.TO_RUN if self.timed else self.measure
        )


class Rules:
    def __init__(self, record: Slurmdb_qos_rec) -> None:
        qos.check_record(record)
        self.record = record
        self.name = record.Name
        self.priority = record.priority if record.priority < qos.NO_VAL else 0
        self.flags = Flag(record.Flags)
        factor = qos.real_number(record, "usage_factor")
        self.factor = FACTOR_UNIT if factor is None else round(Fraction(factor) * FACTOR_UNIT)
        self.request_factor = self.factor if Flag.UsageFactorSafe in self.flags else FACTOR_UNIT
        enforced = Flag.EnforceUsageThreshold in self.flags
        self.threshold = (qos.real_number(record, "usage_thres") or 0) if enforced else 0
        self.share_allowed = fairshare.share_allowed(self.threshold) if self.threshold else 0
        self.reserves = Flag.NoReserve not in self.flags
        self.suspends = bool(record.preempt_mode & qos.PreemptMode.suspend)
        self.requeues = bool(record.preempt_mode & qos.PreemptMode.requeue)
        self.grace_ns, self.exempt_ns = (
            seconds * SECOND_NS if seconds < qos.NO_VAL else 0
            for seconds in (record.Grace_time, record.preempt_exempt_time)
        )
        self.preempt_list = list(dict.fromkeys(map(str.lower, record.preempt_list)))
        self.caps = [cap_for(*limit) for limit in qos.limits_of(record)]
        self.count_checks = len(self._named(list(_CHECKS)[:_AFTER_OWN_NODES]))
        self.set_checks(self.caps, self._start_order(), self._submit_order())

    def set_checks(self, caps: list[Cap], at_start: list[Cap], submit_order: list[Cap]) -> None:
        """An account adds its own to a copy of its task's QoS."""
        self.caps, self.at_start, self.submit_order = caps, at_start, submit_order
        deny = Flag.DenyOnLimit in self.flags
        self.at_submit = [c.alone() for c in submit_order if deny or c.measure is Measure.SUBMITTED]
        self.give_time_limit = [c for c in caps if c.timed and (deny or c.resource == qos.JOB)]
        self.budgets = [cap for cap in caps if cap.measure is Measure.SPENT]
        held = (c for c in at_start if c.measure is Measure.HELD and c.level is not Level.TASK)
        self.on_sums = [cap for cap in held if cap.resource != qos.NODE]
        # Whether use that nobody chose, such as time passing, can turn a verdict.
        self.drifts = bool(self.threshold) or any(
            c.timed and c.level is not Level.TASK for c in caps
        )
        per_task = (c for c in caps if c.timed and c.level is Level.TASK and c.resource == qos.CPU)
        self.cpu_minutes_per_task = next(per_task, None)

    def _named(self, names: Iterable[str]) -> list[Cap]:
        return [cap for name in names for cap in self.caps if cap.limit.name == name]

    def _start_order(self) -> list[Cap]:
        names = [name for name, (_, measure) in _CHECKS.items() if measure is not Measure.SUBMITTED]
        on_nodes = [cap.alone() for cap in self._named(_NODE_TIES) if cap.resource == qos.NODE]
        return [
            *self._named(names[:_AFTER_OWN_NODES]),
            *sorted(on_nodes, key=lambda cap: cap.value)[:1],
            *self._named(names[_AFTER_OWN_NODES:]),
        ]

    def _submit_order(self) -> list[Cap]:
        first = sorted(
            self._named(_SUBMIT_FIRST),
            key=lambda cap: (qos.RESOURCES.index(cap.limit.resource), cap.resource),
        )
        return first + self._named(_SUBMIT_REST)


def cap_for(limit: Limit, resource: str, value: int, works_as: str = "") -> Cap:
    level, measure = _CHECKS[works_as or limit.name]
    unit = qos.UNITS[limit.resource]
    cap = Cap(limit, resource, value, unit, level, measure, index=int(level is Level.USER))
    return cap._replace(unit=unit * MINUTE_NS * FACTOR_UNIT) if cap.timed else cap


def guarantee_cap(resource: str, amount: int, account: str) -> Cap:
    """Its scope is put last among the task's."""
    family = qos.family(resource)
    limit, unit = Limit("guarantee", family, None, "AssocGuarantee"), qos.UNITS[family]
    return Cap(limit, resource, amount // unit, unit, Level.GUARANTEE, Measure.HELD, -1, account)


def owner_of(cap: Cap, qos_name: str, user: str) -> str:
    """Whose limit it is, such as `QoS 'normal'`."""
    if cap.level is Level.MEMBER:
        return f"the user {quoted(user)} in the account {quoted(cap.account)}"
    return f"the account {quoted(cap.account)}" if cap.account else f"QoS {quoted(qos_name)}"
