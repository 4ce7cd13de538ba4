"""Logs: one JSON object a line on standard error, libraries' included."""

import logging
import sys
import traceback
from typing import Any

import structlog


def as_json(role: str) -> None:
    steps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _name_fault,
        structlog.processors.JSONRenderer(),
    ]
    structlog.contextvars.bind_contextvars(role=role)
    structlog.configure(steps, logger_factory=structlog.WriteLoggerFactory(sys.stderr), cache_logger_on_first_use=True)
    libraries = logging.StreamHandler()
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(processors=steps[-1:], foreign_pre_chain=steps[:-1]))
    logging.basicConfig(handlers=[libraries], level=logging.WARNING)


def _name_fault(_logger: Any, _level: str, entry: dict[str, Any]) -> dict[str, Any]:
    """Give an exception's type and place, but not its message, which may quote a prompt or a key."""
    if entry.pop("_record", None):  # After its first line, asyncio's message shows the failed task and its exception.
        entry["event"] = entry["event"].partition("\n")[0]
    entry.pop("_from_structlog", None)
    if info := entry.pop("exc_info", None):
        kind, _, trace = info if isinstance(info, tuple) else sys.exc_info()
        places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(trace)]
        entry |= {"exception": getattr(kind, "__name__", None), "stack": places}
    return entry
