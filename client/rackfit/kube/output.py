"""A pod's log, for `rackfit logs`.

Kubernetes cannot begin a log at an offset. So one that is being read is copied to a scratch folder
as it comes, and readers are served from there.
"""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from rackfit.executing.output_files import OutputWriter, read_output
from rackfit.executing.output_server import Owner
from rackfit.kube.api import Api, ApiError
from rackfit.kube.runs import Run, Runs
from rackfit_bus.sealing import MAX_PART_BYTES
from rackfit_proto.output_pb2 import OutputPart, OutputRequest

_KEPT_BYTES: Final = 16 << 20  # More than a kubelet gives of a log, unless it is told otherwise.
_MOST_COPIES: Final = 64
_IDLE_S: Final = 60
_FIRST_BYTES: Final = 1024
_QUIET_S: Final = 3600
_FIRST_READING_S: Final = 3


class _Copy:
    def __init__(self, api: Api, path: str, has_ended: Callable[[], bool]) -> None:
        self._api, self._path, self._has_ended = api, path, has_ended
        self._scratch = TemporaryDirectory(prefix="rackfit-log-")
        self._writer = OutputWriter(Path(self._scratch.name), _KEPT_BYTES)
        self._beginning, self._known = b"", 0  # Of the kubelet's present file.
        self.error, self.is_whole = "", False
        self.read_at = time.monotonic()
        self.was_read = asyncio.Event()
        self._copying = asyncio.create_task(self._copy())

    def part(self, offset: int) -> OutputPart:
        self.read_at = time.monotonic()
        offset, data, size = read_output(Path(self._scratch.name), offset, MAX_PART_BYTES)
        if self.error and not data:
            return OutputPart(error=self.error)
        ended = self.is_whole and offset + len(data) >= size
        return OutputPart(offset=offset, data=data, size=size, ended=ended)

    def close(self) -> None:
        self._copying.cancel()
        self._scratch.cleanup()

    async def _copy(self) -> None:
        while not self.is_whole:
            is_last = self._has_ended()
            try:
                await self._read(follow=self.was_read.is_set() and not is_last)
                self.is_whole = is_last
            except ApiError as error:
                self.is_whole = is_last or not (error.may_pass and self.was_read.is_set())
                if self.is_whole and not self._writer.printed:
                    self.error = f"Kubernetes does not give it ({error})"
            if self.was_read.is_set():
                await asyncio.sleep(0.5)
            self.was_read.set()

    async def _read(self, *, follow: bool) -> None:
        """Each reading begins at the file's start. One that begins otherwise was rotated."""
        query, position = {"follow": str(follow).lower()}, 0
        async with self._api.open("GET", self._path, query, quiet_s=_QUIET_S) as response:
            async for data in response.content.iter_any():
                expected = self._beginning[position : position + len(data)]
                if not data.startswith(expected):
                    self._writer.write(self._beginning[:position])
                    self._beginning, self._known = self._beginning[:position], position
                new = data[max(self._known - position, 0) :]
                self._writer.write(new)
                self._beginning += new[: _FIRST_BYTES - len(self._beginning)]
                position += len(data)
                self._known = max(self._known, position)


class PodLogs:
    def __init__(self, api: Api, pods_path: str, runs: Runs) -> None:
        self._api, self._pods_path, self._runs = api, pods_path, runs
        self._copies: dict[tuple[str, int], _Copy] = {}

    async def read(self, request: OutputRequest, owner: Owner) -> OutputPart:
        alike = (
            r
            for r in self._runs.of(request.task)
            if (r.attempt, r.owner) == (request.attempt, owner)
        )
        if not (run := max(alike, key=_recency, default=None)):
            return OutputPart(error="it was never started there, or its pod has been deleted")
        rank = request.member
        if (run.name, rank) not in self._copies:
            if rank in run.gone or (
                _has_ended(run, rank) and not (rank in run.pods and run.pods[rank].has_log)
            ):
                return OutputPart(error="its container never started, or its pod has been deleted")
            if rank not in run.pods or not run.pods[rank].has_log:
                return OutputPart(offset=max(request.offset, 0))
            self.sweep(_MOST_COPIES - 1)
            path = f"{self._pods_path}/{run.name}-{rank}/log"
            self._copies[run.name, rank] = _Copy(self._api, path, lambda: _has_ended(run, rank))
        copy = self._copies[run.name, rank]
        try:
            await asyncio.wait_for(copy.was_read.wait(), _FIRST_READING_S)
        except TimeoutError:
            return copy.part(request.offset)
        if (part := copy.part(request.offset)).error and (run.name, rank) in self._copies:
            self._copies.pop((run.name, rank)).close()  # The next reader may have better luck.
        return part

    def sweep(self, most: int = _MOST_COPIES) -> None:
        """Drops the copies that nobody reads, and the least recently read beyond `most`."""
        for key in sorted(self._copies, key=lambda key: self._copies[key].read_at):
            if len(self._copies) > most or self._copies[key].read_at < time.monotonic() - _IDLE_S:
                self._copies.pop(key).close()


def _recency(run: Run) -> tuple[bool, float]:
    """A name can be used again."""
    return bool(run.sent), max((pod.ended_at_s for pod in run.pods.values()), default=0)


def _has_ended(run: Run, rank: int) -> bool:
    return run.pods[rank].has_ended if rank in run.pods else rank in run.gone or not run.sent
