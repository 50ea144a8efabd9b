"""What became of each task in one replay, and how busy the pool was."""

from array import array
from collections.abc import Container
from dataclasses import dataclass

from rackfit.stand_ins import HOLDING
from rackfit_placer.core.lifecycle import PREEMPTION
from rackfit_placer.core.pool import Pool
from rackfit_placer.core.replies import reply_for
from rackfit_proto import ServerReply, State, Task
from rackfit_proto.qos import NORMAL
from rackfit_proto.units import to_ns

_QUEUED, _PLACED, _RUNNING = State.QUEUED, State.PLACED, State.RUNNING
_SUSPENDED, _REJECTED = State.SUSPENDED, State.REJECTED


@dataclass(slots=True)
class Life:
    key: str  # Its name, unless an earlier task had that.
    user: str
    qos: str
    state: State.ValueType = State.STATE_UNSPECIFIED
    waits: bool = True  # False: it held nodes already when the period began, and kept them.
    waited_ns: int = 0
    preempted: bool = False
    nodes: tuple[str, ...] = ()  # Where it was last placed.
    cpu_ns: int = 0  # Thousandths times nanoseconds, as is the next.
    card_ns: int = 0
    since_ns: int = 0
    deadline_ns: int = 0
    cpu: int = 0  # What it holds now.
    cards: int = 0


class Tally:
    def __init__(self, pool: Pool) -> None:
        """The period begins now."""
        self.lives: dict[str, Life] = {}  # By key.
        self.followed: dict[str, Life] = {}  # By name.
        self.start_ns = self.end_ns = pool.now_ns
        self.fleet_cpu_ns = self.fleet_card_ns = 0
        # Four numbers at a time: a moment, and the cards, CPU and waiting tasks until then.
        self.levels = array("d")
        self._pool, self._closed = pool, False
        self._cpu = self._cards = self._waiting = self._fleet_cpu = self._fleet_cards = 0
        self._capacities: dict[str, tuple[int, int]] = {}
        for name in pool.fleet.by_name:
            self.node_changed(name)
        for task in sorted(pool.tasks.by_name.values(), key=lambda task: task.arrival):
            if task.live_claim:
                self.arrived(Task(name=task.name, user=task.claim.user, qos=task.claim.qos))
                self.see(reply_for(task))
                life = self.followed[task.name]
                life.waits = task.state == _QUEUED
                life.waited_ns, life.preempted = life.waits * (pool.now_ns - task.changed_ns), False

    def node_changed(self, name: str) -> None:
        self._advance()
        node = self._pool.fleet.by_name.get(name)
        cpu, cards = (node.description.capacity[0], node.cards.capacity_milli) if node else (0, 0)
        old_cpu, old_cards = self._capacities.get(name, (0, 0))
        self._capacities[name] = cpu, cards
        self._fleet_cpu += cpu - old_cpu
        self._fleet_cards += cards - old_cards

    def arrived(self, task: Task) -> None:
        """A task that is sent again after a rejection is still one task."""
        name = task.name
        earlier = self.followed.get(name)
        key = name if earlier is None else f"\0{len(self.lives)}"
        if earlier and earlier.state == _REJECTED:
            key = earlier.key
        self.followed[name] = self.lives[key] = Life(key, task.user, task.qos.lower() or NORMAL)

    def see(self, reply: ServerReply) -> None:
        life, state = self.followed.get(reply.task), reply.state
        if life is None or state == life.state or not reply.revision:
            return
        if state == _RUNNING and life.state == _PLACED:
            life.state = state
            return
        self._advance()
        self._settle(life)
        life.preempted = life.preempted or self._is_preemption(life, reply)
        cpu = cards = 0
        if state in HOLDING:
            if life.state not in HOLDING:
                life.nodes = tuple(placement.node for placement in reply.placements)
            task = self._pool.tasks.by_name[reply.task]
            if task.seats and not task.inline:
                cpu = task.claim.shape.cpu * len(task.seats) * (state != _SUSPENDED)
                cards = sum(seat.card_milli for seat in task.seats)
            life.deadline_ns = task.deadline_ns
        self._cpu += cpu - life.cpu
        self._cards += cards - life.cards
        self._waiting += (state == _QUEUED) - (life.state == _QUEUED)
        life.state, life.cpu, life.cards = state, cpu, cards
        life.waits = life.waits or state == _QUEUED
        if self._closed:
            del self.followed[reply.task]

    def close(self, still_followed: Container[str] = ()) -> None:
        """The period ends now. Those of the tasks named that wait are followed to their starts."""
        self._advance()
        self._closed = True
        self.stop_following(still_followed)

    def stop_following(self, but: Container[str] = ()) -> None:
        for life in self.followed.values():
            self._settle(life)
        waiting = (life for life in self.followed.values() if life.state == _QUEUED)
        self.followed = {life.key: life for life in waiting if life.key in but}

    def _is_preemption(self, life: Life, reply: ServerReply) -> bool:
        if reply.state == State.PREEMPTED or reply.reason == PREEMPTION:
            return True
        if reply.state != _QUEUED or life.state != _PLACED:
            return False
        # A victim that was never started is queued at once, and its reply says why it now waits.
        nodes = map(self._pool.fleet.by_name.get, life.nodes)
        still_open = all(node and not node.description.closed for node in nodes)
        return still_open and to_ns(reply.time) != life.deadline_ns

    def _settle(self, life: Life) -> None:
        passed_ns, life.since_ns = self._pool.now_ns - life.since_ns, self._pool.now_ns
        if life.state == _QUEUED:
            life.waited_ns += passed_ns
        life.cpu_ns += life.cpu * passed_ns
        life.card_ns += life.cards * passed_ns

    def _advance(self) -> None:
        now_ns = self._pool.now_ns
        if now_ns > self.end_ns and not self._closed:
            self.fleet_cpu_ns += self._fleet_cpu * (now_ns - self.end_ns)
            self.fleet_card_ns += self._fleet_cards * (now_ns - self.end_ns)
            self.levels.extend((now_ns - self.start_ns, self._cards, self._cpu, self._waiting))
            self.end_ns = now_ns
