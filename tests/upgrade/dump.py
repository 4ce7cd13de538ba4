"""Redis as JSON, and back. Bytes are written as Latin-1, so that text stays readable.

A dump holds two things that belong to the run that made it, and `Move` brings both into the run that loads it: times,
or its batches would expire and its usage pass out of retention; and digests of the provider's URL, whose port differs.
"""

import hashlib
import json
import re
import struct
import time
from datetime import date, timedelta
from pathlib import Path

import redis

DUMPS = Path(__file__).with_name("dumps")
DAY = 86400
WEEK = 7 * DAY
NEAR_SECONDS = 100 * DAY  # A number this close to the time of the dump is a time.
ZSTD = "\x28\xb5\x2f\xfd"
_USAGE_KEY = re.compile(r"kedge:\d+:(usage|rollup:)")
_DECIMAL_TIME = re.compile(r"(?<![\w.])(\d{10})(?=(\d{3})?(?!\w))")  # In seconds or milliseconds.
_MSGPACK_TIME = re.compile("\xcb(\x41.{7})", re.DOTALL)
_DATE = re.compile(r"(?<![\w-])\d{4}-\d\d-\d\d(?!\d)")
_WEEK = re.compile(r"(?<=:gaps:)\d+$")


def formats():
    return sorted((folder.name for folder in DUMPS.iterdir() if folder.name.isdigit()), key=int)


class Dump:
    def __init__(self, name):
        self.config = (DUMPS / name / "kedge.toml").read_text()
        self.keys = json.loads((DUMPS / name / "redis.json").read_text())
        self.facts = json.loads((DUMPS / name / "facts.json").read_text())


def digest(*parts):
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]


def target_digests(provider_url, targets):
    """The account and the id of each target. Both are stored, so this is how every release must work them out."""
    found = []
    for target in targets:
        account = digest(provider_url + target["path"], target["key"])
        found += [account, digest(account, target["model"])]
    return found


def each_text(value, change):
    if isinstance(value, dict):
        return {change(name): each_text(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class Move:
    """Changes values in place and keeps their lengths, so no stored value is decoded and encoded again."""

    def __init__(self, facts, provider_url):
        self._made_at = facts["made_at"]
        self._seconds = int(time.time() - self._made_at)
        self._whole_days = self._seconds // DAY * DAY  # For usage, whose records must stay in their days and hours.
        before = target_digests(facts["provider_url"], facts["targets"])
        after = target_digests(provider_url, facts["targets"])
        self._digests = dict(zip(before, after, strict=True))

    def key(self, name, entry):
        seconds = self._whole_days if _USAGE_KEY.match(name) else self._seconds
        return each_text({name: entry}, lambda text: self._later(self.targets(text), seconds)).popitem()

    def report(self, value):
        return each_text(value, lambda text: self._later(text, self._whole_days))

    def targets(self, text):
        for before, after in self._digests.items():
            text = text.replace(before, after)
        return text

    def _later(self, text, seconds):
        def moved(at):
            return at + seconds if abs(at - self._made_at) < NEAR_SECONDS else at

        def packed(match):
            [at] = struct.unpack(">d", match[1].encode("latin-1"))
            return "\xcb" + struct.pack(">d", moved(at)).decode("latin-1")

        if text.startswith(ZSTD):
            return text
        text = _DECIMAL_TIME.sub(lambda match: str(moved(int(match[1]))), text)
        text = _DATE.sub(lambda match: str(date.fromisoformat(match[0]) + timedelta(seconds // DAY)), text)
        text = _WEEK.sub(str(int(self._made_at + seconds) // WEEK), text)
        return _MSGPACK_TIME.sub(packed, text)


def connect(redis_url):
    return redis.Redis.from_url(redis_url, encoding="latin-1", decode_responses=True)


def save(client):
    readers = {
        "string": client.get,
        "hash": client.hgetall,
        "list": lambda name: client.lrange(name, 0, -1),
        "zset": lambda name: dict(client.zrange(name, 0, -1, withscores=True, score_cast_func=str)),
        "stream": lambda name: dict(client.xrange(name)),
    }
    keys = {}
    for name in sorted(client.keys()):
        kind = client.type(name)
        life_ms = client.pttl(name)
        if kind != "none" and life_ms != -2 and (value := readers[kind](name)) is not None:
            keys[name] = {"type": kind, "life_ms": life_ms, "value": value}
    return keys


def load(client, keys, move):
    for stored in keys.items():
        name, entry = move.key(*stored)
        value = each_text(entry["value"], lambda text: text.encode("latin-1"))  # hiredis would send UTF-8.
        match entry["type"]:
            case "string":
                client.set(name, value)
            case "hash":
                client.hset(name, mapping=value)
            case "list":
                client.rpush(name, *value)
            case "zset":
                client.zadd(name, value)
            case "stream":
                for entry_id, fields in value.items():
                    client.xadd(name, fields, id=entry_id)
        if entry["life_ms"] > 0:
            client.pexpire(name, entry["life_ms"])
