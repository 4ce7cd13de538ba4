"""Runs long computation beside the event loop, so that streams keep flowing."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

LIGHT_BYTES = 128 << 10  # Parsing this much takes a few milliseconds.

_threads: WeakValueDictionary[str, ThreadPoolExecutor] = WeakValueDictionary()  # Each ends with its tenant's work.


async def compute(tenant: str, size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """`size` is the bytes whose parsing would take as long."""
    if size <= LIGHT_BYTES:
        return work(*arguments)
    return await on_thread(tenant, work, *arguments)


async def on_thread(tenant: str, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """A tenant has one thread, so it delays only itself."""
    thread = _threads.setdefault(tenant, ThreadPoolExecutor(max_workers=1))
    return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)


async def compute_to_the_end(
    tenant: str, size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """The same, for work whose effects count even if the call is cancelled. The cancellation waits for it."""
    if size <= LIGHT_BYTES:
        return work(*arguments)
    working = asyncio.create_task(on_thread(tenant, work, *arguments))
    try:
        return await asyncio.shield(working)
    finally:
        while not working.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([working])
        working.exception()  # Or asyncio would log one that a cancellation has overtaken.
