"""Client keys: the config's, and those made while running, which Redis holds as hashes.

Every process has a copy and polls for changes, so a call with a known key asks Redis nothing.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from pydantic import ConfigDict, ValidationError
from redis.exceptions import RedisError

from shared.config.settings import Config
from shared.config.tenants import ClientKey, KeyTerms
from shared.dialects.errors import Refusal
from shared.redis import keys
from shared.redis.store import Script, Store

POLL_SECONDS = 0.5
MOST_KEYS = 10_000  # That were made while running and have not ended.

# ARGV: the key's id, the key, 'new' or 'revoked', and the ids of keys to forget.
# It is sent again after a failover, when a new key must not replace its own revocation, and the revision must
# not go back to one that a process has already read.
# A full Redis allows a script that begins by deleting, so a key can still be revoked.
_SAVE = Script("""
local before = redis.call('HGET', KEYS[1], ARGV[1])
redis.call('HDEL', KEYS[1], ARGV[1], unpack(ARGV, 4))
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3] == 'new' and before or ARGV[2])
redis.call('SET', KEYS[2], table.concat(redis.call('TIME'), '.'))
""")


class StoredKey(ClientKey):
    """A key that was made while running. This is a stored format."""

    model_config = ConfigDict(extra="ignore")

    created_at: datetime
    created_by: str  # The id of an admin's key.
    revoked_at: datetime | None = None
    revoked_by: str | None = None

    @property
    def ends_at(self) -> datetime | None:
        return min(filter(None, (self.expires_at, self.revoked_at)), default=None)

    @property
    def has_ended(self) -> bool:
        return bool(self.revoked_at) or super().has_ended  # A revocation does not wait for a slow clock.


def ended_message(key: ClientKey) -> str:
    fate = "was revoked" if isinstance(key, StoredKey) and key.revoked_at else "expired"
    return f"The Kedge key {key.id} {fate} at {key.ends_at:%F %T %Z}. Ask an admin for a new one."


class ClientKeys:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._stored: dict[bytes, StoredKey] = {}  # By its text in Redis, so that each is decoded once.
        self._revision: bytes | None = None
        self._refreshing = asyncio.Lock()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._index()

    def all(self) -> Iterable[ClientKey]:
        return self._by_id.values()

    def by_id(self, key_id: str) -> ClientKey | None:
        return self._by_id.get(key_id)

    def by_hash(self, key_hash: str) -> ClientKey | None:
        return self._by_hash.get(key_hash)

    async def watch(self) -> None:
        while True:
            with contextlib.suppress(RedisError):  # Without Redis no call runs, whatever its key.
                await self.refresh()
            await asyncio.sleep(POLL_SECONDS)

    async def refresh(self) -> None:
        revision = await self._store.ask("GET", keys.CLIENT_KEYS_REVISION)
        async with self._refreshing:
            if revision == self._revision:
                return
            stored = {}
            for text in await self._store.ask("HVALS", keys.CLIENT_KEYS):
                with contextlib.suppress(ValidationError):  # A key whose terms cannot be read admits no one.
                    stored[text] = self._stored.get(text) or StoredKey.model_validate_json(text)
            self._stored = stored
            self._revision = revision
            self._index()

    async def add(self, terms: KeyTerms, key_hash: str, by: str) -> StoredKey:
        if sum(not key.has_ended for key in self._stored.values()) >= MOST_KEYS:
            raise Refusal(409, f"Kedge holds at most {MOST_KEYS} keys beside the config's. Revoke some.")
        key = StoredKey(**dict(terms), hash=key_hash, created_at=datetime.now(UTC), created_by=by)
        await self._save(key)
        return key

    async def revoke(self, key: StoredKey, by: str) -> StoredKey:
        revoked = key.model_copy(update={"revoked_at": datetime.now(UTC), "revoked_by": by})
        await self._save(revoked)
        return revoked

    async def _save(self, key: StoredKey) -> None:
        """A key that has ended is kept for as long as its usage is, to give that a name."""
        long_ago = datetime.now(UTC) - timedelta(days=self._config.usage.retention_days)
        forgotten = [old.id for old in self._stored.values() if old.ends_at and old.ends_at < long_ago]
        names = [keys.CLIENT_KEYS, keys.CLIENT_KEYS_REVISION]
        change = "revoked" if key.revoked_at else "new"
        await self._store.run_journaled(_SAVE, names, key.id, key.model_dump_json(), change, *forgotten[:1000])
        await self.refresh()

    def _index(self) -> None:
        """A tenant that leaves the config takes its keys with it."""
        tenants = self._config.tenant_names
        stored = [key for key in self._stored.values() if key.tenant in tenants]
        known = [*self._config.client_keys, *sorted(stored, key=lambda key: key.created_at)]
        self._by_id = {key.id: key for key in known}
        self._by_hash = {key.hash: key for key in known}
