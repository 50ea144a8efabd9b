"""Running the programs that tell the agent about its host. Any of them may hang."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress


async def ask(
    command: list[str], timeout_s: float, on_timeout: Callable[[], None]
) -> tuple[int, str] | None:
    """Its exit status and all that it printed, or None if it took too long."""
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), timeout_s)
    except TimeoutError:
        on_timeout()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()  # One that hangs in a driver cannot die, and more would pile up.
        return None
    return await process.wait(), output.decode(errors="replace")
