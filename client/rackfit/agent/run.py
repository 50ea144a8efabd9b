"""One attempt of one task, as far as it is on this node."""

import signal
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from google.protobuf import json_format

from rackfit.agent.folders import Label
from rackfit.agent.member import Member
from rackfit.executing.output_server import Owner
from rackfit_proto import Event, Finish, ServerReply, State
from rackfit_proto.scheduler_pb2 import Endpoint
from rackfit_proto.units import INT64_MAX, set_ns

_WORST_FIRST: Final = (Finish.FAILED, Finish.STOPPED, Finish.SUCCEEDED)


class Run:
    def __init__(self, folder: Path, reply: ServerReply, node: str, *, identity: bool) -> None:
        """With `identity`, the task's user has proved who they are."""
        self.folder, self.reply, self.identity, self._node = folder, reply, identity, node
        ranks = (rank for rank, place in enumerate(reply.placements) if place.node == node)
        self.members = {rank: Member(folder / f"member-{rank}") for rank in ranks}
        self.label = Label(
            reply.task, reply.attempt, Owner(reply.request.user, reply.request.account.lower())
        )
        self.offered: Endpoint | None = None  # What its `started` names.
        self.reported: tuple[Event, float] | None = None  # The last report, and when to repeat it.

    def take(self, reply: ServerReply, *, identity: bool) -> None:
        self.reply, self.identity = reply, identity
        vars(self).pop("stored", None)

    @cached_property
    def stored(self) -> dict[str, Any]:
        reply = json_format.MessageToDict(self.reply)
        return {"folder": self.folder.name, "reply": reply, "identity": self.identity}

    @property
    def ports(self) -> tuple[int, int]:
        endpoint = self.reply.endpoint if self.reply.HasField("endpoint") else self.offered
        return (endpoint.masterPort, endpoint.port) if endpoint else (0, 0)

    def cards(self) -> set[int | str]:
        """Those of its members here: slices by their UUIDs, and else cards by their indexes."""
        places = [self.reply.placements[rank] for rank in self.members]
        return {card for place in places for card in (*place.gpuSlices,) or place.gpus}

    @property
    def is_stopping_gang(self) -> bool:
        return self.reply.state == State.STOPPING and len(self.reply.placements) > len(self.members)

    def alive(self) -> bool:
        return any(member.alive() for member in self.members.values())

    def ended(self) -> dict[int, Member]:
        members = self.members.items()
        return {rank: each for rank, each in members if each.launched and not each.alive()}

    def send(self, number: signal.Signals) -> None:
        for member in self.members.values():
            member.send(number)

    def finish(self) -> Finish:
        """Once no member is alive. One that was never launched counts as stopped."""
        ended = self.ended()
        report = Finish(task=self.reply.task, attempt=self.reply.attempt, node=self._node)
        results = [each.result for each in ended.values()]
        results += [Finish.STOPPED] * (len(ended) < len(self.members))
        report.result = min(results, key=_WORST_FIRST.index)
        if alike := {rank: m.ending for rank, m in ended.items() if m.result == report.result}:
            rank, first = min(alike.items(), key=lambda each: each[1].time_ns or INT64_MAX)
            report.exit.member, report.exit.cause = rank, first.cause
            if first.status is not None and first.status < 0:
                report.exit.signal = -first.status
            elif first.status is not None:
                report.exit.code = first.status
            if first.time_ns:
                set_ns(report.exit.time, first.time_ns)
        if measured := [m.ending for m in ended.values() if m.ending.cpu_ms is not None]:
            report.peakMemory = max(each.peak_memory or 0 for each in measured)
            report.cpuMilliseconds = sum(each.cpu_ms or 0 for each in measured)
        return report
