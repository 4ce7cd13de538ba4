"""Keeps a process's memory close to what it uses, without paying for fresh pages on every call."""

import asyncio
import ctypes
import gc
import platform
import sys

TRIM_SECONDS = 2
YOUNG_OBJECTS = 5000  # Python's 700 would walk a history several times while it is read.
SWITCH_SECONDS = 0.001  # How long the event loop waits for a thread that computes.

# By the numbers that glibc's malloc.h gives them.
_SETTINGS = {
    -1: 16 << 20,  # M_TRIM_THRESHOLD: the space of an ordinary body is used again by the next.
    -3: 4 << 20,  # M_MMAP_THRESHOLD: a larger one goes back to the system once it is freed.
    -8: 1,  # M_ARENA_MAX: what a thread frees serves the others too.
}


async def keep_lean() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(SWITCH_SECONDS)
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for setting, value in _SETTINGS.items():
        libc.mallopt(setting, value)
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        libc.malloc_trim(0)
