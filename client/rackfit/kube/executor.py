"""Bringing one attempt's pods into agreement with the placer, and saying what became of them."""

import asyncio
import json
import math
import time
from collections import defaultdict
from contextlib import nullcontext
from http import HTTPStatus
from typing import Final, NoReturn

import structlog

from rackfit.kube.api import CALL_S, Api, ApiError
from rackfit.kube.fleet import Fleet
from rackfit.kube.manifests import Manifests, needs_service
from rackfit.kube.pods import FINALIZER, VERDICT, PodState, Verdict
from rackfit.kube.runs import Run, Runs
from rackfit_proto import Event, Finish, ServerReply, State, TaskRef

# A launch rests on replies that are at most so old. With the time that its call may take, that is
# how long an ended attempt's pods must keep their names, so that no other copy makes them again.
_FRESH_S: Final = 5
_NAME_KEPT_S: Final = _FRESH_S + CALL_S
_KILL_BEFORE_DEADLINE_S: Final = 20  # As the agent does.
_GRACE_OF_THE_REST_S: Final = 10  # For the other members, when one has failed.
_OVERDUE_S: Final = 30  # A kubelet that has not confirmed a kill by then is taken to be away.
_VACATING_S: Final = 60
_REPEAT_S: Final = 10
_NEVER: Final = math.inf

log = structlog.get_logger()


class Executor:
    def __init__(self, api: Api, manifests: Manifests, fleet: Fleet, keep_s: float) -> None:
        self._api, self._manifests, self._fleet, self._keep_s = api, manifests, fleet, keep_s
        self.runs = Runs(manifests, fleet, self._look_at)
        self._reports: list[Event] = []
        self.has_news = asyncio.Event()
        self._heard_at = 0.0  # Every reply from before this moment has been seen.
        self._changed: dict[Run, None] = {}
        self._queue, self._busy = asyncio.Queue[Run](), set[Run]()
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._trouble = ""

    def caught_up(self, since: float) -> None:
        """Only the latest word on a task is acted on, so work begins here."""
        self._heard_at = since
        for run in [each for each in self._changed if each not in self._busy]:
            del self._changed[run]
            self._busy.add(run)
            self._queue.put_nowait(run)

    def take_reports(self) -> list[Event]:
        reports, self._reports = self._reports, []
        return reports

    async def work(self) -> NoReturn:
        """Several of these run side by side."""
        while True:
            run = await self._queue.get()
            try:
                wait_s = await self._reconcile(run)
            except ApiError as error:
                if str(error) != self._trouble:
                    self._trouble = str(error)
                    log.warning("a call failed; trying again", task=run.task, error=self._trouble)
                wait_s = error.wait_s
                await asyncio.sleep(wait_s)  # So that a server that throttles is asked less.
                self._look_at(run)
            self._busy.remove(run)
            if run.timer:
                run.timer.cancel()
            loop = asyncio.get_running_loop()
            run.timer = loop.call_later(wait_s, self._look_at, run) if wait_s < _NEVER else None
            if run in self._changed:
                self.has_news.set()

    def _look_at(self, run: Run) -> None:
        if run.over_at and not (run.pods or run.unseen or run.has_service or run in self._busy):
            self._changed.pop(run, None)
            self.runs.forget(run)
        else:
            self._changed[run] = None
            self.has_news.set()

    async def _reconcile(self, run: Run) -> float:
        """Gives the seconds after which to look again, if nothing happens meanwhile."""
        if run.found_at >= self._heard_at or time.monotonic() > self._heard_at + _FRESH_S:
            return 0
        wait_s = await self._look_for_unseen(run)
        if not (run.sent or run.over_at):
            if any(pod.has_finalizer or not pod.has_ended for pod in run.pods.values()):
                # Its replies may be older than the topic keeps.
                return self._report(run, Event(status=TaskRef(task=run.task)))
            run.over_at = time.monotonic()
        if run.over_at:
            return min(wait_s, await self._clear_away(run))
        reply = run.reply
        if reply.state == State.PLACED:
            endpoint = self._manifests.endpoint(run.name, reply.request)
            started = TaskRef(task=run.task, attempt=run.attempt, endpoint=endpoint)
            return self._report(run, Event(started=started))
        wait_s = min(wait_s, self._judge(run, reply))
        if not run.verdict:
            wait_s = min(wait_s, await self._launch(run, reply))
        # Another copy may have heard of a STOPPING that this one has yet to, and knows the grace.
        if run.verdict and (run.verdict.result != Finish.STOPPED or reply.state != State.RUNNING):
            kill_at_s = time.time() + _GRACE_OF_THE_REST_S
            if reply.state == State.STOPPING:
                kill_at_s = reply.deadline.seconds - _KILL_BEFORE_DEADLINE_S
            wait_s = min(wait_s, await self._stop(run, kill_at_s))
        has_all = bool(run.verdict) or len(run.pods) == len(reply.placements)
        if has_all and not run.unseen and all(map(self._is_idle, run.pods.values())):
            # A pod may have ended during the calls above.
            self._judge(run, reply)
            return self._report(run, Event(finish=_finish(run)))
        return wait_s

    def _judge(self, run: Run, reply: ServerReply) -> float:
        """The first verdict stands, since stopping the other members gives them verdicts too."""
        now_s, pods = time.time(), run.pods.values()
        own = sorted((pod for pod in pods if pod.verdict), key=_blame)
        verdicts = [run.verdict, *(pod.decided for pod in pods)]
        verdicts += (
            p.verdict for p in own if p.has_ended or p.killed_at_s or _blame(p)[0] <= now_s
        )
        verdicts += (Verdict(Finish.FAILED, "its pod was deleted", rank) for rank in run.gone)
        if reply.state == State.SUSPENDED:
            verdicts.append(
                Verdict(Finish.EVICTED, "it was preempted, and a pod cannot be suspended")
            )
        elif reply.state == State.STOPPING and not (
            len(pods) == len(reply.placements) and all(pod.has_ended for pod in pods)
        ):
            verdicts.append(Verdict(Finish.STOPPED))
        run.verdict = next(filter(None, verdicts), None)
        return _blame(own[0])[0] - now_s if own and not run.verdict else _NEVER

    async def _launch(self, run: Run, reply: ServerReply) -> float:
        for rank, place in enumerate(reply.placements):
            if rank in run.pods or rank in run.unseen:
                continue
            if place.node not in self._fleet:
                run.verdict = Verdict(Finish.EVICTED, "its node has left the cluster", rank)
            elif not reply.request.image:
                run.verdict = Verdict(Finish.FAILED, "it has no image", rank)
            elif self.runs.is_being_vacated(place.node) and not _has_waited_enough(run):
                return 1
            elif not await self._create_pod(run, reply, rank):
                return 0
            if run.verdict:
                return _NEVER
        if needs_service(reply.request) and not run.has_service and 0 in run.pods:
            service = self._manifests.service(run.name, run.pods[0].uid)
            await self._create(run, self._manifests.services_path, service, "service")
            run.has_service = True
        return _REPEAT_S if run.unseen else _NEVER

    async def _create_pod(self, run: Run, reply: ServerReply, rank: int) -> bool:
        """False if the word that it rests on has grown stale."""
        place = reply.placements[rank]
        plugin, node = self._fleet.plugin(place.node), place.node.removeprefix(self._fleet.prefix)
        # Volcano's plugins take the oldest pod that waits for the one that the kubelet starts.
        async with self._turns[node] if place.gpus else nullcontext():
            if run.state != State.RUNNING or time.monotonic() > self._heard_at + _FRESH_S:
                return False
            pod = self._manifests.pod(run.name, reply, rank, node, plugin)
            if await self._create(run, self._manifests.pods_path, pod, "pod", rank):
                if rank not in run.pods and rank not in run.gone:
                    run.unseen[rank] = time.monotonic()
                log.info("launched", task=run.task, attempt=run.attempt, pod=f"{run.name}-{rank}")
        return True

    async def _create(self, run: Run, path: str, body: object, what: str, rank: int = 0) -> bool:
        try:
            await self._api.write("POST", path, body, unless=HTTPStatus.CONFLICT)
        except ApiError as error:
            if error.may_pass:
                raise
            run.verdict = Verdict(Finish.FAILED, f"Kubernetes refused its {what} ({error})", rank)
            return False
        return True

    async def _look_for_unseen(self, run: Run) -> float:
        """A pod can come and go while the watch is broken, if somebody strips its finalizer."""
        for rank in [r for r, since in run.unseen.items() if time.monotonic() > since + _OVERDUE_S]:
            if not await self._api.write(
                "GET", self._path(run, rank), None, unless=HTTPStatus.NOT_FOUND
            ):
                run.unseen.pop(rank, None)
                run.gone |= {rank}
        return _REPEAT_S if run.unseen else _NEVER

    async def _stop(self, run: Run, kill_at_s: float) -> float:
        """Deletes the pods that run, or shortens their grace."""
        for rank, pod in list(run.pods.items()):
            # With no grace, Kubernetes would not wait for the kubelet to confirm.
            grace_s = max(round(kill_at_s - time.time()), 1) if self._has_node(pod) else 0
            if pod.has_ended or (grace_s and 0 < pod.killed_at_s <= time.time() + grace_s + 2):
                continue
            if run.verdict and not pod.decided:
                await self._patch(run, rank, {"annotations": {VERDICT: json.dumps(run.verdict)}})
            await self._delete(self._path(run, rank), grace_s)
        return _NEVER if all(pod.has_ended for pod in run.pods.values()) else _REPEAT_S

    async def _clear_away(self, run: Run) -> float:
        """Its cards may be another's already. An ended pod stays for a while, for its output."""
        wait_s = await self._stop(run, 0)
        if (left_s := run.over_at + _NAME_KEPT_S - time.monotonic()) > 0:
            return min(wait_s, left_s)
        # A service is made only beside the first pod, so it must go before that does.
        if run.has_service or (run.has_service is None and run.found_at and 0 in run.pods):
            await self._delete(f"{self._manifests.services_path}/{run.name}", 0)
        run.has_service = False
        for rank, pod in list(run.pods.items()):
            if pod.has_finalizer:
                await self._patch(run, rank, {"$deleteFromPrimitiveList/finalizers": [FINALIZER]})
            left_s = run.over_at + self._keep_s - time.monotonic()
            if pod.ended_at_s:
                left_s = min(left_s, pod.ended_at_s + self._keep_s - time.time())
            if pod.has_ended and not pod.killed_at_s and (left_s <= 0 or not pod.has_log):
                await self._delete(self._path(run, rank), 0)
            wait_s = min(wait_s, left_s) if left_s > 0 else wait_s
        return wait_s if run.pods or run.unseen else 0

    def _is_idle(self, pod: PodState) -> bool:
        return pod.has_ended or 0 < pod.killed_at_s < time.time() - _OVERDUE_S

    def _has_node(self, pod: PodState) -> bool:
        return self._fleet.prefix + pod.node in self._fleet

    def _report(self, run: Run, event: Event) -> float:
        """It is repeated until a reply makes it needless."""
        kind, now = event.WhichOneof("kind") or "", time.monotonic()
        if run.reported[0] != kind or now >= run.reported[1]:
            run.reported = kind, now + _REPEAT_S
            self._reports.append(event)
            self.has_news.set()
        return run.reported[1] - now

    def _path(self, run: Run, rank: int) -> str:
        return f"{self._manifests.pods_path}/{run.name}-{rank}"

    async def _patch(self, run: Run, rank: int, metadata: object) -> None:
        path = self._path(run, rank)
        await self._api.write("PATCH", path, {"metadata": metadata}, unless=HTTPStatus.NOT_FOUND)

    async def _delete(self, path: str, grace_s: int) -> None:
        options = {"gracePeriodSeconds": grace_s}
        await self._api.write("DELETE", path, options, unless=HTTPStatus.NOT_FOUND)


def _blame(pod: PodState) -> tuple[float, bool]:
    """Earliest first. Times are whole seconds, and a pod that was not deleted failed by itself."""
    assert pod.verdict
    return pod.verdict.time_s, bool(pod.killed_at_s)


def _has_waited_enough(run: Run) -> bool:
    """After that the kubelet decides, and refuses the pod if there is still no room."""
    run.held_up_at = run.held_up_at or time.monotonic()
    return time.monotonic() > run.held_up_at + _VACATING_S


def _finish(run: Run) -> Finish:
    report, verdict = Finish(task=run.task, attempt=run.attempt), run.verdict
    if not verdict:
        report.exit.code = 0
        return report
    report.result = verdict.result
    if verdict.result != Finish.STOPPED:
        told = report.exit
        told.member, told.cause, told.signal = verdict.member, verdict.cause, verdict.signal
        if verdict.code is not None:
            told.code = verdict.code
    return report
