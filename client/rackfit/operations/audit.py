"""Who did what and when. The journal has the events, and a replay gives what came of each."""

from dataclasses import dataclass
from typing import Any, Final

from rackfit.plumbing import periods
from rackfit.replay.engine import Engine
from rackfit_placer.core.placer import TASK_EVENTS
from rackfit_proto import Event, NodeControl, Principal, State
from rackfit_proto.event_kinds import task_name_in
from rackfit_proto.units import MINUTE_NS, to_ns

# Whoever may write nodes can read a voucher and use it again, so it is good only for a while.
_VOUCHER_NS: Final = 10 * MINUTE_NS
_UNLISTED: Final = ("status", "tick", "activated", "snapshot", "settings", None)
_DEEDS: Final = {
    "node": "describe node",
    "removeNode": "remove node",
    "reservation": "reserve",
    "removeReservation": "remove reservation",
    **dict.fromkeys(("addQos", "modifyQos", "qosPublished"), "set QoS"),
    **dict.fromkeys(("deleteQos", "qosWithdrawn"), "delete QoS"),
    **dict.fromkeys(("account", "accountPublished"), "set account"),
    **dict.fromkeys(("removeAccount", "accountWithdrawn"), "remove account"),
}


@dataclass(slots=True)
class Entry:
    time_ns: int
    by: Principal
    action: str
    target: str
    outcome: str = ""  # A state, or "refused".
    reason: str = ""
    sentence: str = ""
    voucher: str = ""

    def as_dict(self) -> dict[str, Any]:
        return {
            "time": periods.as_datetime(self.time_ns).isoformat().replace("+00:00", "Z"),
            "user": self.by.user,
            "roles": list(self.by.roles),
            "action": self.action,
            "target": self.target,
            "outcome": self.outcome,
            "reason": self.reason,
            "message": self.sentence,
        }

    def row(self) -> list[str]:
        who = self.by.user + (f" ({', '.join(self.by.roles)})" if self.by.roles else "")
        outcome = ": ".join(filter(None, (f"{self.outcome} {self.reason}".strip(), self.sentence)))
        return [periods.moment_text(self.time_ns), who or "-", self.action, self.target, outcome]


class Audit:
    def __init__(
        self, since_ns: int, task: str | None, user: str | None, *, only_denied: bool = False
    ) -> None:
        self._since_ns, self._task, self._user = since_ns, task, user
        self._only_denied = only_denied
        self._engine, self._entries = Engine(), list[Entry]()
        self._vouchers: dict[str, tuple[int, Principal]] = {}

    def take(self, event: Event) -> None:
        engine, kind = self._engine, event.WhichOneof("kind")
        had_identity = engine.view.settings.identity if kind == "settings" else None
        # An agent reports every few seconds, and that is nobody's deed.
        routine = kind == "node" and event.node.name in engine.view.fleet
        outcomes = engine.apply(event)
        now_ns = max(to_ns(event.time), engine.placer.now_ns)
        if kind == "tick" and event.voucher:
            self._vouchers.setdefault(event.voucher, (now_ns, event.by))
        if now_ns < self._since_ns or (routine and not (event.voucher or event.by.user)):
            return
        entry = Entry(now_ns, Principal(user=event.by.user, roles=event.by.roles), kind or "", "")
        if had_identity not in (
            None,
            has_identity := kind == "settings" and engine.view.settings.identity,
        ):
            entry.action = f"turn identity {'on' if has_identity else 'off'}"
        elif kind in _UNLISTED:
            return
        elif kind in TASK_EVENTS:
            entry.target = task_name_in(event)
            answer = engine.answer
            assert answer
            entry.outcome, entry.reason = State.Name(answer.state), answer.reason
            if answer.state in (State.DENIED, State.REJECTED):
                entry.sentence = answer.error
            entry.sentence = answer.refusal or entry.sentence
        else:
            entry.action, entry.target = _change(event)
            entry.voucher = event.voucher
            for refusal in filter(None, (o.refused or o.qosResult.error for o in outcomes)):
                entry.outcome, entry.sentence = "refused", refusal
        if self._wanted(entry, is_task=kind in TASK_EVENTS):
            self._entries.append(entry)

    def entries(self) -> list[Entry]:
        """Only now are vouchers looked up, since one may be decided after its change."""
        for entry in self._entries:
            time_ns, by = self._vouchers.get(entry.voucher, (0, None))
            if by and not entry.by.user and abs(entry.time_ns - time_ns) <= _VOUCHER_NS:
                entry.by = by
        return [entry for entry in self._entries if self._user in (None, entry.by.user)]

    def _wanted(self, entry: Entry, *, is_task: bool) -> bool:
        return (
            (self._task is None or (is_task and entry.target == self._task))
            and (self._user in (None, entry.by.user) or bool(entry.voucher))
            and (not self._only_denied or entry.outcome == "DENIED")
        )


def _change(event: Event) -> tuple[str, str]:
    """What was done, and to what."""
    kind = event.WhichOneof("kind") or ""
    value = getattr(event, kind)
    if kind == "nodeControl":
        mode = (
            NodeControl.Mode.Name(value.mode) if value.mode in NodeControl.Mode.values() else kind
        )
        return mode.replace("OPEN", "UNCORDON").lower(), value.name
    value = getattr(value, "slurmdb_qos_rec", value)
    names = (getattr(value, field) for field in ("name", "Name", "names") if hasattr(value, field))
    return _DEEDS.get(kind, kind), next(names, value)
