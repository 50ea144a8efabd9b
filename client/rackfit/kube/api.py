"""Calls to the API server, as plain JSON: the client's own models cost far more to build."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Final

import aiohttp
import yaml
from kubernetes_asyncio import client, config

from rackfit.importers.trees import Tree
from rackfit_proto.errors import InvalidInputError

CALL_S: Final = 10
_CONNECTIONS: Final = 200
_PASSING: Final = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
)
_LONGEST_WAIT_S: Final = 30


class ApiError(Exception):
    def __init__(self, status: int, message: str, retry_after: str = "") -> None:
        """The status 0 stands for no answer."""
        super().__init__(message)
        self.status = status
        self.wait_s = min(int(retry_after), _LONGEST_WAIT_S) if retry_after.isdecimal() else 1

    @property
    def may_pass(self) -> bool:
        return not 400 <= self.status < 500 or self.status in _PASSING


def tree_of(text: bytes) -> Tree:
    return Tree(json.loads(text, parse_int=str, parse_float=str), "")


class Api:
    def __init__(self, session: Any) -> None:
        self._session = session

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] = {},
        body: object = None,
        quiet_s: float = CALL_S,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """It gives up when nothing has come for `quiet_s`."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "User-Agent": "rackfit"}
        settings = self._session.configuration
        try:
            if token := await settings.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token
            response = await self._session.rest_client.request(
                method,
                settings.host + path,
                list(query.items()),
                headers,
                body,
                _preload_content=False,
                _request_timeout=(CALL_S, quiet_s),
            )
            async with response:
                if not response.ok:
                    wait = response.headers.get("Retry-After", "")
                    raise ApiError(response.status, await _message(response), wait)
                yield response
        except (aiohttp.ClientError, TimeoutError, config.ConfigException) as error:
            raise ApiError(0, str(error) or type(error).__name__) from None

    async def get(self, path: str, query: Mapping[str, object] = {}) -> Tree:
        async with self.open("GET", path, query, quiet_s=6 * CALL_S) as response:
            return tree_of(await response.read())

    async def write(
        self,
        method: str,
        path: str,
        body: object,
        *,
        unless: int = 0,
        query: Mapping[str, object] = {},
    ) -> bool:
        """False if it failed with the status `unless`. The server drops one that is late."""
        try:
            async with self.open(
                method, path, {"timeout": f"{CALL_S}s", **query}, body
            ) as response:
                await response.read()
        except ApiError as error:
            if not unless or error.status != unless:
                raise
            return False
        return True


async def _message(response: aiohttp.ClientResponse) -> str:
    text = await response.text(errors="replace")
    if response.content_type == "application/json":
        text = json.loads(text).get("message", text)
    return text.strip() or str(response.reason)


@asynccontextmanager
async def connect(kubeconfig: Path | None, context: str | None) -> AsyncIterator[Api]:
    """As kubectl does: the file that is named, else KUBECONFIG, else the pod's own account."""
    settings = client.Configuration()
    settings.connection_pool_maxsize = _CONNECTIONS
    named = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    try:
        if not named and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            loader = await config.load_kube_config(named or None, context, settings, False)
            if hasattr(loader, "exec_plugin_expiry"):  # As on EKS and GKE, its token runs out.
                settings.refresh_api_key_hook = loader.load_and_set
        session = client.ApiClient(settings)
    except (config.ConfigException, OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise InvalidInputError(f"{named or 'The kubeconfig'} cannot be used: {error}") from None
    async with session:
        yield Api(session)
