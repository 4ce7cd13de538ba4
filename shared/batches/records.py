"""Batches and files: each is a hash under its tenant's keys, and an entry in that tenant's list of its kind."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from typing import ClassVar, Self

import msgspec

from shared.batches import room
from shared.dialects import DIALECTS, Dialect, DialectName
from shared.dialects.errors import Refusal, unavailable
from shared.redis import keys
from shared.redis.link import Command, hash_of
from shared.redis.store import Store

VERSION = 1
DAY = 86400
LONGEST_KEPT = 32 * DAY  # No record is older.


def new_id(prefix: str) -> str:
    """Ids sort by age, so paging can go on from one that has been deleted."""
    return _stamp(prefix, time.time()) + secrets.token_hex(8)


def _stamp(prefix: str, at: float) -> str:
    return f"{prefix}{int(at * 1e6):014x}"


class Stored(msgspec.Struct, kw_only=True):
    PARTS: ClassVar[tuple[str, ...]]  # The keys that go with the hash.

    version: int = VERSION
    id: str
    tenant: str
    created_at: float
    kept_until: int

    def key(self, part: str = "record") -> str:
        return keys.batch_part(self.tenant, part, self.id)

    def saving(self, prefix: str) -> list[Command]:
        fields = [part for pair in msgspec.to_builtins(self).items() for part in pair]
        listed = keys.BATCH_LIST(self.tenant, prefix)
        return [
            ("HSET", self.key(), *fields),
            *(("EXPIREAT", self.key(part), self.kept_until) for part in ("record", *self.PARTS)),
            ("ZADD", listed, 0, self.id),
            ("ZREMRANGEBYLEX", listed, "-", "(" + _stamp(prefix, time.time() - LONGEST_KEPT)),
            ("EXPIRE", listed, LONGEST_KEPT),
        ]

    async def delete(self, store: Store) -> None:
        names = list(map(self.key, ("record", *self.PARTS)))
        await store.journal.write(("UNLINK", *names), room.releasing(*names))

    @classmethod
    async def find(cls, store: Store, tenant: str, name: str) -> Self | None:
        flat = await store.ask("HGETALL", keys.batch_part(tenant, "record", name))
        fields = {field: value.decode() for field, value in hash_of(flat).items()}
        if int(fields.get("version", 0)) > VERSION:
            raise unavailable(f"{name} was stored by a newer Kedge.")
        return msgspec.convert(fields, cls, strict=False) if "id" in fields else None

    @classmethod
    async def get(cls, store: Store, tenant: str, prefix: str, name: str) -> Self:
        if name.startswith(prefix) and name.isprintable() and (found := await cls.find(store, tenant, name)):
            return found
        raise Refusal(404, f"There is no {cls.__name__.lower()} {name[:80]!r}. It may have expired or been deleted.")

    @classmethod
    async def each(cls, store: Store, tenant: str, prefix: str, after: str, *, rising: bool) -> AsyncIterator[Self]:
        first, last, way = ("-", "+", "ZRANGEBYLEX") if rising else ("+", "-", "ZREVRANGEBYLEX")
        listed = keys.BATCH_LIST(tenant, prefix)
        while names := await store.ask(way, listed, f"({after}" if after else first, last, "LIMIT", 0, 50):
            for found in filter(None, await asyncio.gather(*(cls.find(store, tenant, n.decode()) for n in names))):
                yield found
            after = names[-1].decode()


FILE = "file-"  # How its id begins.


class File(Stored, kw_only=True):
    PARTS = ("content",)

    filename: str
    purpose: str
    size: int


class Batch(Stored, kw_only=True):
    PARTS = ("items", "done", "output", "errors", "holds", "shipments", "unbound")

    dialect_name: DialectName = msgspec.field(name="dialect")
    expires_at: float
    total: int = 0
    # Only for OpenAI's API.
    input_file: str = ""
    metadata: str = "null"  # As JSON.
    output_seconds: int = 0
    output_file: str = ""
    error_file: str = ""
    # Progress. A time is 0 until it comes.
    cancelled_at: float = 0
    ended_at: float = 0
    held_until: float = 0  # Some items wait, until then at most, for others to warm a provider's cache.
    lacks_room: int = 0  # 1 while its tenant may store no more results.
    succeeded: int = 0
    errored: int = 0
    canceled: int = 0
    expired: int = 0
    half_price: int = 0
    unpriced: int = 0
    cost_usd: float = 0
    output_bytes: int = 0
    errors_bytes: int = 0

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.dialect_name]

    @property
    def done(self) -> int:
        return self.succeeded + self.errored + self.canceled + self.expired


class Item(msgspec.Struct, array_like=True):
    number: int  # From 0.
    custom_id: str
    model: str
    text: bytes  # The whole entry, as the client wrote it.


async def together(store: Store, commands: list[Command]) -> None:
    """Run all the commands or none."""
    async with store.client.pipeline() as transaction:
        for command in commands:
            transaction.execute_command(*command)
        await transaction.execute()
