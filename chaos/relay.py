"""A stretch of network on loopback, which can be cut."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from rackfit.local.broker import HOST


class Relay:
    """It passes connections on from each port of `routes` to another. Use it in `with`."""

    def __init__(self, routes):
        self._routes, self._is_cut = routes, False
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in routes)

    def __enter__(self):
        self._loop, self._ended = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._serving = asyncio.run_coroutine_threadsafe(self._serve(), self._loop)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._ended.set)
        self._serving.result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    @contextmanager
    def cut(self):
        """Nothing is refused meanwhile, and nothing arrives. What was sent arrives afterwards."""
        self._is_cut = True
        try:
            yield
        finally:
            self._is_cut = False

    async def _serve(self):
        servers = [await asyncio.start_server(self._connect, HOST, port) for port in self._routes]
        await self._ended.wait()
        for server in servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _connect(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            port = self._routes[writer.get_extra_info("sockname")[1]]
            far_reader, far_writer = await asyncio.open_connection(HOST, port)
            await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))
        writer.close()

    async def _pass(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                while self._is_cut:
                    await asyncio.sleep(0.1)
                writer.write(data)
                await writer.drain()
        writer.close()
