"""Who may do what to a task, as one table. It applies while the setting `identity` is on.

The core knows nothing of tokens. It believes `Event.by`, which the shell writes and the journal
keeps, so a replay needs no key.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final, NamedTuple

from rackfit_placer.core.handlers.inline import books_nothing
from rackfit_placer.core.model.why import Why
from rackfit_placer.core.pool import arrays
from rackfit_placer.core.pool.pool import Pool
from rackfit_placer.core.tasks.replies import reply_without_task
from rackfit_placer.core.tasks.task import NEVER, Task
from rackfit_proto.errors import quoted
from rackfit_proto.event_kinds import task_name_in
from rackfit_proto.events_pb2 import Event, Finish, Principal, ReadOutput
from rackfit_proto.qos import MAX_NAME_BYTES
from rackfit_proto.roles import EXECUTOR, FORBIDDEN, FRONTEND, OPERATOR, UNAUTHENTICATED
from rackfit_proto.scheduler_pb2 import DENIED, PLACED, ServerReply

_NO_TOKEN: Final = "This pool needs a token, and none came with the request."


class Asking(NamedTuple):
    pool: Pool
    by: Principal
    sent: Any  # The value of the event's field.
    task: Task  # Of an event that brings a new task: one that nobody owns.


class Party(NamedTuple):
    words: str
    includes: Callable[[Asking], bool]


class Rule(NamedTuple):
    deed: str
    parties: tuple[Party, ...]
    applies: Callable[[Asking], object] = lambda _: True


def _owns(asking: Asking) -> bool:
    return bool(asking.by.user) and asking.by.user == asking.task.owner[0]


def _coordinates(asking: Asking) -> bool:
    account = asking.pool.quota.accounts.by_name.get(asking.task.owner[1])
    records = [each.record for each in account.path if each.record] if account else []
    return bool(asking.by.user) and any(asking.by.user in record.coordinators for record in records)


def _executes(asking: Asking) -> bool:
    by = asking.by
    if EXECUTOR not in by.roles or not by.nodes:
        return EXECUTOR in by.roles
    if isinstance(asking.sent, Finish) and asking.sent.node not in ("", *by.nodes):
        return False
    return not set(by.nodes).isdisjoint(placement.node for placement in asking.task.placements)


def _executes_all(asking: Asking) -> bool:
    by, nodes = asking.by, {placement.node for placement in asking.sent.placements}
    return EXECUTOR in by.roles and (not by.nodes or nodes <= set(by.nodes))


def _names_another(asking: Asking) -> bool:
    return asking.sent.spec.task.user not in ("", asking.by.user)


def _is_held_by_admin(asking: Asking) -> bool:
    return any(each.held_by_admin for each in arrays.members(asking.pool, asking.task))


def _extends(asking: Asking) -> bool:
    if not asking.sent.HasField("timeLimitSeconds"):
        return False
    limit_s, tasks = asking.sent.timeLimitSeconds or NEVER, arrays.members(asking.pool, asking.task)
    return any(each.placements and limit_s > (each.time_limit_s or NEVER) for each in tasks)


_OPERATOR: Final = Party("an operator", lambda asking: OPERATOR in asking.by.roles)
_FRONTEND: Final = Party("a front end", lambda asking: FRONTEND in asking.by.roles)
_USER: Final = Party("its user", _owns)
_COORDINATOR: Final = Party("a coordinator of its account", _coordinates)
_EXECUTOR: Final = Party("an executor of its nodes", _executes)
_USER_IF_UNSTARTED: Final = Party(
    "its user while it is PLACED", lambda asking: asking.task.state == PLACED and _owns(asking)
)
_ADMINS: Final = _COORDINATOR, _OPERATOR
_IN_CHARGE: Final = _USER, _COORDINATOR, _FRONTEND, _OPERATOR

# By the name of the event's field. The sender must be among the parties of each rule that applies.
# An event that is not here is for operators alone.
PERMISSIONS: Final[Mapping[str, tuple[Rule, ...]]] = {
    "submit": (
        Rule("submit as another user", (_FRONTEND, _OPERATOR), _names_another),
        Rule("give a negative nice", (_OPERATOR,), lambda asking: asking.sent.spec.task.nice < 0),
    ),
    "requeue": (Rule("requeue this task", _IN_CHARGE),),
    "update": (
        Rule("update this task", _IN_CHARGE),
        Rule("give a negative nice", (_OPERATOR,), lambda asking: asking.sent.nice < 0),
        Rule("give more time to a task that holds nodes", (_OPERATOR,), _extends),
    ),
    "cancel": (Rule("cancel this task", _IN_CHARGE),),
    "readOutput": (Rule("read this task's output", _IN_CHARGE),),
    "hold": (Rule("hold this task", _IN_CHARGE),),
    "release": (
        Rule("release an administrator's hold", _ADMINS, _is_held_by_admin),
        Rule("release this task", _IN_CHARGE),
    ),
    "started": (Rule("report this task's start", (_EXECUTOR, _OPERATOR)),),
    "finish": (Rule("report this task's end", (_EXECUTOR, _USER_IF_UNSTARTED, _OPERATOR)),),
    "adopt": (Rule("adopt this task", (_EXECUTOR._replace(includes=_executes_all), _OPERATOR)),),
}
_UNLISTED: Final = (Rule("do that", (_OPERATOR,)),)
_NOBODYS: Final = Task("", b"", 0)


def task_meant(pool: Pool, sent: Any) -> Task | None:
    """Output outlasts the pool's memory, so whoever asks for it may say whose task they mean."""
    if isinstance(sent, ReadOutput) and sent.HasField("user"):
        user, account = sent.user[:MAX_NAME_BYTES], sent.account[:MAX_NAME_BYTES].lower()
        return Task(sent.task, b"", 0, ending=1, user=user, account=account)
    return pool.tasks.by_name.get(sent.task)


def denial(pool: Pool, kind: str, event: Event) -> ServerReply | None:
    """The answer to an event whose sender may not send it. An unknown task gets UNKNOWN instead."""
    if not pool.settings.identity or kind == "status":
        return None
    sent, task = getattr(event, kind), _NOBODYS
    if kind == "submit" and books_nothing(sent):
        return None
    if kind not in ("submit", "adopt"):
        if not (meant := task_meant(pool, sent)):
            return None
        task = meant
    by = event.by
    if by.user or by.roles:
        why = _why_forbidden(PERMISSIONS.get(kind, _UNLISTED), Asking(pool, by, sent, task))
    else:
        why = Why(UNAUTHENTICATED, event.tokenFault or _NO_TOKEN)
    return reply_without_task(task_name_in(event), DENIED, pool.now_ns, why) if why else None


def _why_forbidden(rules: tuple[Rule, ...], asking: Asking) -> Why | None:
    for deed, parties, applies in rules:
        if applies(asking) and not any(party.includes(asking) for party in parties):
            *others, last = (party.words for party in parties)
            who = f"{', '.join(others)} or {last}" if others else last
            return Why(FORBIDDEN, f"{quoted(asking.by.user)} may not {deed}: only {who} may.")
    return None


def is_admin_of(pool: Pool, by: Principal, task: Task) -> bool:
    asking = Asking(pool, by, None, task)
    return not _owns(asking) and any(party.includes(asking) for party in _ADMINS)
