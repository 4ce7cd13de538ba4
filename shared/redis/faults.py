"""Why Redis cannot be used: in detail for the log, and in a few words for a client."""

import re

import structlog
from cachetools import TTLCache
from redis import exceptions

from shared.dialects.errors import Refusal, unavailable

FULL = "Redis's memory is full. Raise its maxmemory, or delete batches and files."
REPLICA = "This Redis is a read-only replica."
# Each is looked for in a fault's class and words, since an error inside a script keeps only its words.
_CAUSES = {
    r"OutOfMemory|\bOOM\b": FULL,
    r"ReadOnly|READONLY|MASTERDOWN": REPLICA,
    r"MISCONF": "Redis cannot persist to its disk, which may be full.",
    r"NoPermission|NOPERM|\bACL\b|user executing the script": "An ACL denies Kedge's user a permission.",
    r"^Authentication|WRONGPASS": "Redis wants another password.",
    r"NOREPLICAS": "Redis has fewer replicas than its min-replicas-to-write.",
    r"BusyLoading": "Redis is loading its data.",
    r"\bBUSY\b": "Redis is busy with a script.",
    r"MasterNotFound": "No Sentinel names a primary.",
    r"^(Connection|Timeout)Error": "Redis cannot be reached.",
}
_ROUTINE = re.compile(r"NoScript|BUSYGROUP|NOGROUP|UNBLOCKED")  # A new Redis has no scripts or groups yet.
# redis-py and Redis can both quote a command, whose arguments may be a prompt or a password.
_QUOTED = re.compile(r"Command # \d+ .* of pipeline caused error: |, with args beginning.*", re.DOTALL)

_lately: TTLCache[str, bool] = TTLCache(maxsize=32, ttl=5)
log = structlog.get_logger()


def cause_of(fault: exceptions.RedisError) -> str:
    words = _words(fault)
    return next((cause for sign, cause in _CAUSES.items() if re.search(sign, words)), "Redis refused a command.")


def report(fault: exceptions.RedisError) -> None:
    """Log a fault, unless the same was logged a moment ago."""
    words = _words(fault)
    if words not in _lately and len(_lately) < _lately.maxsize and not _ROUTINE.search(words):
        _lately[words] = True
        log.warning("cannot use Redis", cause=cause_of(fault), fault=words)


def refusal_for(fault: exceptions.RedisError) -> Refusal:
    report(fault)
    return unavailable("Kedge's Redis is full." if cause_of(fault) == FULL else "Kedge cannot use its Redis.")


def _words(fault: exceptions.RedisError) -> str:
    return f"{type(fault).__name__}: {_QUOTED.sub('', str(fault)):.400}"
