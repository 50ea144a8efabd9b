"""The attempts that are on this cluster, by the placer's word or by their pods."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from rackfit.executing.output_server import Owner
from rackfit.importers.trees import Tree
from rackfit.kube.fleet import Fleet
from rackfit.kube.manifests import Manifests
from rackfit.kube.pods import (
    ACCOUNT,
    ATTEMPT,
    OWNER,
    RUN,
    TASK,
    USER,
    PodState,
    Verdict,
    read_state,
)
from rackfit_proto import ServerReply, State


@dataclass(slots=True, eq=False)
class Run:
    """Its times are by the monotonic clock."""

    name: str
    task: str
    attempt: int
    owner: Owner
    found_at: float = 0  # If a pod told of it first. Another copy may be ahead of our replies.
    sent: bytes = b""  # The latest reply, while that says that it holds nodes.
    state: State.ValueType = State.UNKNOWN
    over_at: float = 0  # Since then it has held none.
    pods: dict[int, PodState] = field(default_factory=dict)
    unseen: dict[int, float] = field(default_factory=dict)  # Launched, and not yet in the watch.
    gone: frozenset[int] = frozenset()
    verdict: Verdict | None = None
    has_service: bool | None = None  # None: it is not known.
    held_up_at: float = 0
    reported: tuple[str, float] = ("", 0)
    timer: asyncio.TimerHandle | None = None

    @property
    def is_unwanted(self) -> bool:
        return bool(self.over_at) or self.state == State.SUSPENDED

    @property
    def reply(self) -> ServerReply:
        """Parsed anew, since a message takes several times the memory of its bytes."""
        return ServerReply.FromString(self.sent)


class Runs:
    def __init__(
        self, manifests: Manifests, fleet: Fleet, on_change: Callable[[Run], None]
    ) -> None:
        self._manifests, self._fleet, self._on_change = manifests, fleet, on_change
        self._by_name: dict[str, Run] = {}
        self._by_task = defaultdict[str, list[Run]](list)
        self._unwanted = defaultdict[str, set[Run]](set)  # By the nodes that they may still use.

    def __iter__(self) -> Iterator[Run]:
        return iter(self._by_name.values())

    def of(self, task: str) -> list[Run]:
        return self._by_task.get(task, [])

    def see(self, reply: ServerReply) -> None:
        if not reply.revision and reply.state != State.UNKNOWN:
            return
        name, prefix = self._manifests.run_name_in(reply), self._fleet.prefix
        is_ours = bool(reply.placements) and all(
            p.node.startswith(prefix) for p in reply.placements
        )
        if is_ours and reply.state == State.PLACED:
            waiting = (r for r in self.of(reply.task) if r.sent and r.attempt == reply.attempt)
            name = next((r.name for r in waiting), "") or self._manifests.new_run_name(reply.task)
        for run in list(self.of(reply.task)):
            if not (is_ours and run.name == name) and not run.over_at:
                self._tell(run, None)
        if is_ours and name:
            owner = Owner(reply.request.user, reply.request.account.lower())
            run = self._by_name.get(name) or self._add(Run(name, reply.task, reply.attempt, owner))
            self._tell(run, reply)

    def take_pod(self, key: str, item: Tree | None) -> None:
        namespace, _, name = key.partition("/")
        run_name, _, rank = name.rpartition("-")
        run = self._by_name.get(run_name) if namespace == self._manifests.namespace else None
        if item is None and run and rank.isdecimal() and run.pods.pop(int(rank), None):
            run.gone |= {int(rank)}
            self._on_change(run)
        elif item is None or not self._is_own(item, namespace, run_name) or not rank.isdecimal():
            self._fleet.take_foreign(key, item)
        else:
            run = run or self._add(_told_of_by(item, run_name))
            run.pods[int(rank)] = read_state(item, int(rank))
            run.unseen.pop(int(rank), None)
            self._note_unwanted(run, [run.pods[int(rank)]])
            self._on_change(run)

    def is_being_vacated(self, node: str) -> bool:
        """Whether a pod still runs there whose room the placer has given to others."""
        name = node.removeprefix(self._fleet.prefix)
        for run in list(self._unwanted.get(name, ())):
            if run.is_unwanted and any(
                p.node == name and not p.has_ended for p in run.pods.values()
            ):
                return True
            self._unwanted[name].remove(run)
        return False

    def forget(self, run: Run) -> None:
        if self._by_name.get(run.name) is run:
            del self._by_name[run.name]
            self._by_task[run.task].remove(run)
            if not self._by_task[run.task]:
                del self._by_task[run.task]

    def _is_own(self, item: Tree, namespace: str, run_name: str) -> bool:
        labels, ours = item["metadata"]["labels"], self._manifests
        return (namespace, labels[OWNER].text, labels[RUN].text) == (
            ours.namespace,
            ours.owner,
            run_name,
        )

    def _add(self, run: Run) -> Run:
        self._by_name[run.name] = run
        self._by_task[run.task].append(run)
        return run

    def _tell(self, run: Run, reply: ServerReply | None) -> None:
        if bool(reply) != bool(run.sent):
            for place in (reply or run.reply).placements:
                self._fleet.book(place, 1 if reply else -1)
        run.sent = reply.SerializeToString() if reply else b""
        run.over_at = 0 if reply else time.monotonic()
        run.state = reply.state if reply else State.UNKNOWN
        self._note_unwanted(run, run.pods.values())
        self._on_change(run)

    def _note_unwanted(self, run: Run, pods: Iterable[PodState]) -> None:
        for pod in pods if run.is_unwanted else ():
            if not pod.has_ended:
                self._unwanted[pod.node].add(run)


def _told_of_by(item: Tree, name: str) -> Run:
    notes = item["metadata"]["annotations"]
    task, user, account = (notes[key].exact_text for key in (TASK, USER, ACCOUNT))
    return Run(name, task, notes[ATTEMPT].amount(), Owner(user, account), time.monotonic())
