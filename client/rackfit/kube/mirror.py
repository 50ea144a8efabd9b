"""Following every object of one kind: a list in pages, and then a watch from its version."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Final, NoReturn

import structlog

from rackfit.importers.trees import Tree
from rackfit.kube.api import Api, ApiError, tree_of

_PAGE: Final = 500
_WATCH_S: Final = 240
_AWAY_S: Final = 15

log = structlog.get_logger()


class Mirror:
    def __init__(
        self,
        api: Api,
        path: str,
        query: Mapping[str, object],
        take: Callable[[str, Tree | None], None],
    ) -> None:
        """`take` gets `NAMESPACE/NAME` and the object, or None once that has gone."""
        self._api, self._path, self._query, self._take = api, path, query, take
        self.was_listed = asyncio.Event()
        self._trouble, self._failing_since = "", 0.0
        self._keys: set[str] = set()
        self._version = ""

    @property
    def is_away(self) -> bool:
        return 0 < self._failing_since < time.monotonic() - _AWAY_S

    async def follow(self) -> NoReturn:
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                # After a restore of etcd, our version is ahead of the server's.
                if error.status == HTTPStatus.GONE or "Too large resource version" in str(error):
                    self._version = ""
                    log.info("the version has expired; listing again", path=self._path)
                elif str(error) != self._trouble:
                    self._trouble = str(error)
                    self._failing_since = self._failing_since or time.monotonic()
                    log.warning("cannot follow; trying again", path=self._path, error=self._trouble)
                await asyncio.sleep(error.wait_s * random.uniform(1, 1.5))

    async def _list(self) -> None:
        absent, rest = set(self._keys), ""
        while True:
            page = await self._api.get(
                self._path, {**self._query, "limit": _PAGE, "continue": rest}
            )
            absent.difference_update(map(self._put, page["items"]))
            if not (rest := page["metadata"]["continue"].text):
                break
        for key in absent:
            self._drop(key)
        self._version = page["metadata"]["resourceVersion"].text
        self.was_listed.set()

    async def _watch(self) -> None:
        query = {**self._query, "watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": _WATCH_S}
        query["resourceVersion"] = self._version
        async with self._api.open("GET", self._path, query, quiet_s=_WATCH_S + 30) as response:
            self._trouble, self._failing_since = "", 0
            async for line in response.content:
                if not line.endswith(b"\n"):  # The connection broke.
                    return
                event = tree_of(line)
                kind, item = event["type"].text, event["object"]
                if kind == "ERROR":
                    raise ApiError(item["code"].amount(), item["message"].text)
                if kind == "DELETED":
                    self._drop(self._put(item))  # Its last state may be news.
                elif kind != "BOOKMARK":
                    self._put(item)
                self._version = item["metadata"]["resourceVersion"].text

    def _put(self, item: Tree) -> str:
        metadata = item["metadata"]
        self._keys.add(key := f"{metadata['namespace'].text}/{metadata['name'].text}")
        self._take(key, item)
        return key

    def _drop(self, key: str) -> None:
        self._keys.discard(key)
        self._take(key, None)
