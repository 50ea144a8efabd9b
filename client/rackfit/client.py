"""The asyncio client."""

import asyncio
import copy
import logging
import os
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypedDict, TypeVar, Unpack

from rackfit import specs
from rackfit.errors import DeniedError, RackfitTimeoutError, TaskError, error_for, state_sentence
from rackfit.formats.accounts_file import account_from
from rackfit.formats.task_fields import login_name, names_in
from rackfit.formats.workflow_fields import in_dependency_order
from rackfit.live.attempts import with_forgotten
from rackfit.live.connection import find_cluster
from rackfit.live.history import HistoryFilters, search_history
from rackfit.live.logs import Logs
from rackfit.live.output import Outputs
from rackfit.live.sender import Sender, patiently, route
from rackfit.live.watching import ReplyFeed
from rackfit.specs import qos_change
from rackfit_bus.kafka.clients import Cluster
from rackfit_bus.records import check_input
from rackfit_proto import (
    Account,
    AccountRef,
    Attempt,
    Event,
    Exit,
    Finish,
    Node,
    NodeRef,
    Outcome,
    Principal,
    Reservation,
    ReservationRef,
    ServerReply,
    ServerRequest,
    Slurmdb_qos_rec,
    State,
    Task,
    TaskRef,
    Topology,
)
from rackfit_proto.errors import InvalidInputError, quoted
from rackfit_proto.roles import UNAUTHENTICATED
from rackfit_proto.scheduler_pb2 import Spec
from rackfit_proto.slurm_pb2 import AddQosReq, DeleteQosReq
from rackfit_proto.states import ENDED, NOT_ACCEPTED, ON_NODES
from rackfit_qos.readers import read_accounts, read_catalogue

if TYPE_CHECKING:
    from rackfit.defrag.planning import Step
    from rackfit_placer.core.view import View

T = TypeVar("T")


class Connection(TypedDict, total=False):
    """What is not given comes from its RACKFIT_* variable, and else from the config file."""

    config: Path
    bootstrap: str
    topic_prefix: str
    tls: bool
    tls_ca: Path | str
    tls_cert: Path | str
    tls_key: Path | str
    tls_key_password: str
    sasl_mechanism: str
    sasl_user: str
    sasl_password: str
    oauth_provider: str
    oauth_extensions: str | dict[str, str]
    token: str
    token_file: Path | str


class AsyncClient:
    """Use it in `async with`. `timeout` is the seconds that each call waits for its answer."""

    def __init__(
        self, pool: str | None = None, *, timeout: float = 60, **connection: Unpack[Connection]
    ) -> None:
        pool = pool or os.environ.get("RACKFIT_POOL") or "default"
        self._attach(
            find_cluster(**connection),
            pool,
            timeout,
            os.environ.get("RACKFIT_USER", ""),
            login_name(),
        )

    @classmethod
    def _on(cls, cluster: Cluster, pool: str, timeout: float, *, nameless: bool = False) -> Self:
        """For the commands, which have found their cluster and read RACKFIT_USER already."""
        client = cls.__new__(cls)
        client._attach(cluster, pool, timeout, "", "" if nameless else login_name())
        return client

    def _attach(self, cluster: Cluster, pool: str, timeout: float, user: str, login: str) -> None:
        self._cluster, self._pool, self._timeout = cluster, cluster.pool(pool), timeout
        self._user = user
        self._warn: Callable[[str], None] = logging.getLogger("rackfit").warning
        self._sender = Sender(cluster, self._pool, timeout, login)
        self._feed = ReplyFeed(cluster, self._pool.replies)
        self._outputs = Outputs(cluster, self._pool, self._sender)

    def _on_behalf_of(self, token: str | None) -> Self:
        """For a server, whose callers share its connections. Only the server closes them."""
        other = copy.copy(self)
        other._outputs = copy.copy(self._outputs)
        other._sender = other._outputs.sender = self._sender.on_behalf_of(token)
        return other

    async def __aenter__(self) -> Self:
        await self._sender.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(
            self._feed.close(), self._outputs.caller.close(), self._sender.__aexit__()
        )

    async def submit(self, task: Task) -> ServerReply:
        """PLACED or QUEUED; for a task submitted before, its state now. Else a `TaskError`."""
        (reply,) = await self.submit_many([task])
        if reply.state in NOT_ACCEPTED:
            raise error_for(reply)
        return reply

    async def submit_many(self, tasks: Iterable[Task]) -> list[ServerReply]:
        """Each gets its reply, REJECTED, CONFLICT and DENIED too, in the order given.

        They are decided in that order, except that each follows those that it waits for.
        """
        given = list(tasks)
        ordered = in_dependency_order(given)
        events = [Event(submit=ServerRequest(spec=Spec(task=task))) for task in ordered]
        for event in events:  # Each holds a copy, so the caller's tasks stay as they are.
            event.submit.spec.task.user = event.submit.spec.task.user or self._user
        replies = defaultdict[int, deque[ServerReply]](deque)
        for task, outcome in zip(ordered, await self._send(events), strict=True):
            replies[id(task)].append(outcome.reply)
        return [replies[id(task)].popleft() for task in given]

    async def status(self, name: str) -> ServerReply:
        """For a task that waits, with the present reason and its place in the queue.

        One that the pool has forgotten is looked up in the history, and has the revision 0.
        """
        (outcome,) = await self._send([Event(status=TaskRef(task=name))])
        (reply,) = await self._within_timeout(
            lambda: with_forgotten(self._cluster, self._pool.pool, [outcome.reply])
        )
        if reply.state == State.UNKNOWN:
            raise TaskError(reply)
        return reply

    async def logs(
        self,
        name: str,
        *,
        member: int = 0,
        attempt: int | None = None,
        follow: bool = False,
        tail: int | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """What a member printed, in pieces; with `tail`, only so many bytes of its end.

        With `follow` it waits for the task to start, and goes on until it has ended.
        """
        logs = self._logs(name, member, tail)
        reply = await logs.status()
        if follow and attempt is None and reply.state in (State.QUEUED, *ON_NODES):
            pieces = logs.follow(self.watch(name))
        else:
            pieces = logs.read(await logs.find(reply, attempt), follow=follow)
        async with aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def history(self, **filters: Unpack[HistoryFilters]) -> AsyncGenerator[Attempt, None]:
        """The pool's attempts that have ended, in that order. The filters are the command's."""
        async with aclosing(search_history(self._cluster, self._pool.pool, filters)) as attempts:
            async for attempt in attempts:
                yield attempt

    async def cancel(self, name: str) -> ServerReply:
        """The state after it: a task that was started is STOPPING first."""
        return await self._about(Event(cancel=TaskRef(task=name)))

    async def hold(self, name: str) -> ServerReply:
        """A waiting task keeps its place, and does not start until it is released."""
        return await self._about(Event(hold=TaskRef(task=name)))

    async def release(self, name: str) -> ServerReply:
        """The state after it, which may be PLACED."""
        return await self._about(Event(release=TaskRef(task=name)))

    async def requeue(self, name: str) -> ServerReply:
        """Runs it again as a new attempt. One that holds nodes is stopped first."""
        return await self._about(Event(requeue=TaskRef(task=name)))

    async def update(
        self, name: str, *, nice: int | None = None, time_limit: str | None = None
    ) -> ServerReply:
        """Changes a task that has not ended. A forbidden time limit is a `TaskError`."""
        return await self._about(Event(update=specs.update(name, nice, time_limit)))

    async def started(self, name: str, attempt: int) -> ServerReply:
        """For whoever runs the task: launch it only if this answers RUNNING for `attempt`."""
        return await self._about(Event(started=TaskRef(task=name, attempt=attempt)))

    async def finish(
        self,
        name: str,
        attempt: int = 0,
        result: Literal["SUCCEEDED", "FAILED", "STOPPED", "EVICTED"] = "SUCCEEDED",
        *,
        exit_code: int | None = None,
        cause: str = "",
    ) -> ServerReply:
        """Reports the task's end, which frees its nodes. The attempt 0 is the present one."""
        report = Finish(task=name, attempt=attempt, result=Finish.Result.Value(result))
        if exit_code is not None or cause:
            report.exit.CopyFrom(Exit(code=exit_code, cause=cause))
        return await self._about(Event(finish=report))

    async def wait_placed(self, name: str, timeout: float | None = None) -> ServerReply:
        """Until it is PLACED or RUNNING, or has FINISHED. Any other end is a `TaskError`."""
        return await self._wait(name, (State.PLACED, State.RUNNING, State.FINISHED), timeout)

    async def wait_ended(self, name: str, timeout: float | None = None) -> ServerReply:
        """Until it has ended, in whatever way."""
        return await self._wait(name, ENDED, timeout)

    async def watch(self, *names: str) -> AsyncGenerator[ServerReply, None]:
        """Each task's state now and every change, until all have ended.

        With no names: every reply of the pool from now on, repeats included.
        """
        with self._feed.listen(names) as inbox:
            await self._within_timeout(self._feed.start)
            # The feed is listening before these are asked, so no change can fall between.
            asking = [Event(status=TaskRef(task=name)) for name in dict.fromkeys(names)]
            seen: dict[str, tuple[int, int]] = {}  # The offset and revision of each live task.
            for record in await self._sender.ask(asking):
                reply = record.parse(ServerReply)
                if reply.state == State.UNKNOWN:
                    raise TaskError(reply)
                if reply.state not in (*ENDED, State.REJECTED):
                    seen[reply.task] = record.offset, reply.revision
                yield reply
            while seen or not names:
                if isinstance(news := await inbox.get(), Exception):
                    raise news
                reply = news.parse(ServerReply)
                if names:
                    last = seen.get(reply.task)
                    if last is None or news.offset <= last[0] or reply.revision <= last[1]:
                        continue
                    seen[reply.task] = news.offset, reply.revision
                    if reply.state in ENDED:
                        del seen[reply.task]
                yield reply

    async def whoami(self) -> Principal | None:
        """Whom the pool takes this client for; None with identity off. Else a `DeniedError`."""
        found = await self._sender.whoami()
        if isinstance(found, str):
            raise DeniedError(ServerReply(state=State.DENIED, reason=UNAUTHENTICATED, error=found))
        return found

    async def report_nodes(self, *nodes: Node) -> None:
        """Adds the nodes or replaces their descriptions. If one is invalid, none is sent."""
        from rackfit_placer.core.checks import check_node

        for node in nodes:
            try:
                check_node(node)
            except InvalidInputError as error:
                raise InvalidInputError(f"The node {quoted(node.name)}: {error}") from None
        await self._send(Event(node=node) for node in nodes)

    async def remove_nodes(self, *names: str) -> None:
        """Takes names or host ranges. The nodes' tasks are queued again."""
        await self._send(
            Event(removeNode=NodeRef(name=n)) for text in names for n in names_in(text)
        )

    async def reserve(
        self, name: str, nodes: Sequence[str], /, **fields: Unpack[specs.ReservationFields]
    ) -> None:
        """Adds or replaces it. With no `users` or `accounts`, it is maintenance:

        `reserve("upgrade", ["h100-[01-04]"], start="2027-01-02T08:00Z", duration="4h")`
        """
        await self._change(Event(reservation=specs.reservation(name, nodes, **fields)))

    async def remove_reservation(self, name: str) -> None:
        """It is refused while a task that names it has not ended."""
        await self._change(Event(removeReservation=ReservationRef(name=name)))

    async def list_reservations(self) -> list[Reservation]:
        """Those that have not ended. It reads the pool's state, so it needs a viewer's rights."""
        return (await self._view()).reservations()

    async def set_topology(self, *levels: str) -> None:
        """The keys of the labels that describe the network, widest first: `("block", "rack")`."""
        await self._change(Event(topology=Topology(levels=levels)))

    async def topology(self) -> list[str]:
        """The levels. It reads the pool's state, so it needs a viewer's rights."""
        return list((await self._view()).fleet.levels)

    async def defragment(self, *names: str, apply: bool = False) -> list["Step"]:
        """The requeues that would start these waiting tasks, or the first few. See `defrag`."""
        from rackfit.defrag.applying import apply_steps
        from rackfit.defrag.planning import plan

        view = await self._view()
        steps = (await asyncio.to_thread(plan, view, names)).steps
        return [each async for each in apply_steps(self._sender, view, steps)] if apply else steps

    async def list_qos(self) -> list[Slurmdb_qos_rec]:
        """The catalogue, with every change that has been answered."""
        return await self._within_timeout(lambda: read_catalogue(self._cluster))

    async def add_qos(self, name: str, /, **settings: str | float) -> None:
        """In sacctmgr's spellings: `add_qos("lab", GrpTRES="gres/gpu=8", Priority=10)`."""
        await self._change(Event(addQos=AddQosReq(slurmdb_qos_rec=qos_change(name, settings))))

    async def modify_qos(self, name: str, /, **settings: str | float) -> None:
        """Changes only the settings that are given. -1 clears a limit."""
        await self._change(Event(modifyQos=AddQosReq(slurmdb_qos_rec=qos_change(name, settings))))

    async def delete_qos(self, name: str) -> None:
        """Its running tasks go on, and its waiting tasks stay."""
        await self._change(Event(deleteQos=DeleteQosReq(names=name)))

    async def list_accounts(self) -> list[Account]:
        """The pool's, each after its parent, with every change that has been answered."""
        return await self._within_timeout(lambda: read_accounts(self._cluster, self._pool.pool))

    async def set_account(self, name: str, /, **settings: object) -> None:
        """Adds it, or replaces its whole description. The settings are those of an accounts file:

        `set_account("vision", parent="lab", guarantee="gres/gpu=32", members=["ann"], MaxJobs=20)`
        """
        await self._change(Event(account=account_from(name, settings)))

    async def remove_account(self, name: str) -> None:
        """Its running tasks go on, and its waiting tasks stay."""
        await self._change(Event(removeAccount=AccountRef(name=name)))

    async def _view(self) -> "View":
        from rackfit.live.pool_copy import read_view  # The placer's code takes long to import.

        return await self._within_timeout(lambda: read_view(self._cluster, self._pool))

    async def _connect_early(self) -> None:
        """For watching a task and reading its output. A failure comes again when that is tried."""
        await asyncio.gather(
            self._feed.start(), self._outputs.caller.connect(), return_exceptions=True
        )

    def _logs(self, name: str, member: int = 0, tail: int | None = None) -> Logs:
        return Logs(self._outputs, self._pool.pool, name, member, tail, self._warn)

    async def _send(self, events: Iterable[Event]) -> list[Outcome]:
        """All are checked first, so that one that is too large sends nothing."""
        numbered = list(enumerate(events, 1))
        for _, event in numbered:
            if routed := route(self._pool, event):
                check_input(routed[1])
        return [outcome async for outcome in self._sender.send(numbered)]

    async def _about(self, event: Event) -> ServerReply:
        (outcome,) = await self._send([event])
        if outcome.reply.state in (State.UNKNOWN, State.DENIED) or outcome.reply.refusal:
            raise error_for(outcome.reply)
        return outcome.reply

    async def _change(self, event: Event) -> None:
        for outcome in await self._send([event]):
            if refusal := outcome.refused or outcome.qosResult.error:
                raise InvalidInputError(refusal)

    async def _wait(
        self, name: str, states: tuple[State.ValueType, ...], timeout: float | None
    ) -> ServerReply:
        reply = None
        try:
            async with asyncio.timeout(timeout) as limit, aclosing(self.watch(name)) as replies:
                async for reply in replies:
                    if reply.state in states:
                        return reply
        except TimeoutError:
            if not limit.expired():
                raise
            known = state_sentence(reply) if reply else f"There is no answer on {quoted(name)}"
            raise RackfitTimeoutError(
                f"{known} after {timeout:g} seconds. The task is untouched: wait again, ask for "
                "its status, or cancel it."
            ) from None
        assert reply
        raise TaskError(reply)

    async def _within_timeout(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await asyncio.wait_for(patiently(self._cluster, attempt), self._timeout)
        except TimeoutError as error:
            raise RackfitTimeoutError(str(self._cluster.explained(error))) from None
