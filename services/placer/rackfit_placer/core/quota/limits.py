"""Checking one request against a list of limits."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from rackfit_placer.core.model.placement import Allowance
from rackfit_placer.core.model.request import Request, Shape
from rackfit_placer.core.quota.meter import FACTOR_UNIT, FOREVER_NS
from rackfit_placer.core.quota.rules import Cap, Level, Measure, Rules
from rackfit_placer.core.quota.scopes import EMPTY_SCOPE, Scope
from rackfit_proto import mig, qos
from rackfit_proto.gpu_models import model_name
from rackfit_proto.units import MILLI, SECOND_NS, ceil_div

# Looking a member up in an enum costs more than the check that it is for.
_TASK: Final = Level.TASK
_HELD: Final = Measure.HELD
_SUBMITTED: Final = Measure.SUBMITTED
_SPENT: Final = Measure.SPENT
_TO_RUN: Final = Measure.TO_RUN


class Breach(NamedTuple):
    """A limit that has less left than a task asks for, or might ask for."""

    cap: Cap
    scope: Scope
    used: int
    asked: int  # 0: it depends on where the task goes, or the budget is spent whatever it asks.


class Verdict(NamedTuple):
    """All that can be said of a request without looking at any node."""

    may_start: bool  # If not, and there is no breach, its QoS or its account refuses it.
    time_limit_s: int = 0
    breach: Breach | None = None  # The first limit that stops it wherever it goes.
    # The limits that stop it only on some nodes or cards, and what each of them leaves.
    narrowing: Sequence[Breach] = ()
    allowances: Sequence[Allowance] = ()
    turns_ns: int | None = None  # When time alone would reverse `may_start`.


class Headroom(NamedTuple):
    of: Hashable  # What is limited.
    least_taken: int
    left: int


class _Asks(dict[str, tuple[int, int]]):
    """The least and the most of each resource that any placement of a shape would take."""

    def __init__(self, shape: Shape) -> None:
        members, cards = shape.members, shape.gpu
        cpu, memory = shape.cpu * members, shape.memory * members
        card_count = members * cards.cards if cards else 0
        milli = cards.milli if cards else 0
        self._models = cards.filter.models if cards else frozenset()
        self._profile = cards.filter.profile if cards else ""
        self[qos.JOB] = 1, 1
        self[qos.CPU], self[qos.MEMORY] = (cpu, cpu), (memory, memory)
        self[qos.NODE] = members if shape.distinct_nodes else 1, members
        least, most = (milli or 1) * qos.PARTS_A_MILLI, (milli or MILLI) * qos.PARTS_A_MILLI
        if profile := self._profile:
            self[qos.model_resource(profile)] = card_count * most, card_count * most
            least, most = mig.range_of_parts(profile)
        self[qos.CARDS] = card_count * least, card_count * most

    def __missing__(self, cards_of_a_model: str) -> tuple[int, int]:
        asks = self[cards_of_a_model] = self._of_model(cards_of_a_model.partition(":")[2])
        return asks

    def _of_model(self, model: str) -> tuple[int, int]:
        if self._profile and mig.is_profile(model):  # It is another profile.
            return 0, 0
        if self._models and model_name(model) not in map(model_name, self._models):
            return 0, 0
        least, most = self[qos.CARDS]
        return least if self._models == {model} else 0, most


asks_of: Final = lru_cache(maxsize=4096)(_Asks)


def check_limits(
    rules: Rules,
    caps: Sequence[Cap],
    scopes: Sequence[Scope],
    request: Request,
    now_ns: int,
    *,
    factor: int = FACTOR_UNIT,
    safe: bool = False,
) -> Verdict:
    """`factor` scales the time that is asked for. `safe` counts that time against budgets too."""
    asks = asks_of(request.shape)
    time_limit_s = request.time_limit_s or _default_time_limit_s(rules, asks)
    duration_ns = time_limit_s * SECOND_NS or FOREVER_NS
    timed_cost = duration_ns * factor
    narrowing: list[Breach] = []
    allowances: list[Allowance] = []
    for cap in caps:
        _, resource, value, unit, level, measure, index, _ = cap
        least, most = asks[resource]
        if not most:
            continue
        scope = EMPTY_SCOPE if level is _TASK else scopes[index]
        taken, allowed = scope.used(cap, now_ns), value * unit
        # What each unit of the resource costs against the limit.
        cost = 1 if measure is _HELD or measure is _SUBMITTED else timed_cost
        if measure is _SPENT:
            if taken >= allowed:
                allowed, cost = taken, 1
            elif safe:
                taken += promise.at(now_ns) if (promise := scope.promised.get(resource)) else 0
                cost = duration_ns * rules.factor
            else:
                continue
        if taken + most * cost <= allowed:
            continue
        if measure is _TO_RUN and level is not _TASK:
            least = most  # What it leaves grows with time, which an allowance cannot.
        shares_nodes = resource == qos.NODE and measure is _HELD and level is not _TASK
        asked = 0 if shares_nodes else least * cost
        if (least or shares_nodes) and taken + asked > allowed:
            breach = Breach(cap, scope, taken, asked)
            turns_ns = _clears_ns(breach, now_ns)
            return Verdict(False, time_limit_s, breach, narrowing, allowances, turns_ns)
        left = max(allowed - taken, 0) // (cost or 1)
        narrowing.append(Breach(cap, scope, taken, 0))
        allowances.append(Allowance(resource, left, scope.nodes if shares_nodes else ()))
    return Verdict(True, time_limit_s, None, narrowing, allowances)


def _default_time_limit_s(rules: Rules, asks: _Asks) -> int:
    """The longest that the limits allow, in whole minutes as in Slurm if that leaves any."""
    longest = 0
    for cap in rules.give_time_limit:
        least, most = asks[cap.resource]
        if least and (seconds := cap.value * cap.unit // (most * SECOND_NS * FACTOR_UNIT)):
            longest = min(seconds - seconds % 60 or seconds, longest or qos.INFINITE)
    return longest


def _clears_ns(breach: Breach, now_ns: int) -> int | None:
    """What is still to run shrinks by itself, so a limit on that can clear with no event."""
    cap, scope, used, asked = breach
    meter = scope.promised.get(cap.resource) if cap.measure is Measure.TO_RUN else None
    excess = used + asked - cap.value * cap.unit
    return now_ns + ceil_div(excess, -meter.rate) if meter and meter.rate else None
