"""Runs long computation beside the event loop, so that streams keep flowing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

LIGHT_BYTES = 128 << 10  # Parsing this much takes a few milliseconds.

_threads: WeakValueDictionary[str, ThreadPoolExecutor] = WeakValueDictionary()  # Each ends with its tenant's work.


async def compute(tenant: str, size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """`size` is the bytes whose parsing would take as long. A tenant has one thread, so it delays only itself."""
    if size <= LIGHT_BYTES:
        return work(*arguments)
    thread = _threads.setdefault(tenant, ThreadPoolExecutor(max_workers=1))
    return await asyncio.get_running_loop().run_in_executor(thread, work, *arguments)
