"""What a task was sent with, and the tasks that it is tied to. It may have ended."""

from typing import NamedTuple

from rackfit_placer.core.pool.pool import Pool
from rackfit_proto import scheduler_pb2 as wire


class Prerequisite(NamedTuple):
    task: str
    on: wire.Dependency.On.ValueType
    met: bool | None  # None: not yet. False: it never will be.


class RelationsView:
    def __init__(self, pool: Pool) -> None:
        self._tasks = pool.tasks

    def sent(self, name: str) -> wire.Task:
        """With its defaults and updates. It has no name if the pool did not keep it whole."""
        task = self._tasks.by_name[name]
        kept = wire.Task.FromString((task.parent or task).message).name
        return task.fill(wire.Task()) if kept else wire.Task()

    def prerequisites(self, name: str) -> list[Prerequisite]:
        """An element has those of its array."""
        task = self._tasks.by_name[name]
        awaited = (task.parent or task).awaited or {}
        unmet = {(each.task, each.on): False if lost else None for each, lost in awaited.items()}
        return [
            Prerequisite(each.task, each.on, unmet.get((each.task, each.on), True))
            for each in self.sent(name).after
        ]

    def dependants(self, name: str) -> list[str]:
        """Those that still wait for it."""
        return [each.name for each in self._tasks.by_name[name].dependants or () if not each.ending]

    def elements(self, name: str) -> list[str]:
        """Those of an array that are remembered, by their indexes."""
        task = self._tasks.by_name[name]
        return [each.name for each in self._tasks.elements_of(task)] if task.array else []
