"""Where an answer comes from, and what it holds."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from redis.asyncio import Redis

from shared.dialects.errors import Refusal
from shared.server.client_keys import ClientKeys
from shared.usage.totals import Row

if TYPE_CHECKING:  # An edge must not pay for the SQL library.
    from shared.usage.sql.database import Database


class DatabaseDown(Exception):
    pass


class NeedsDatabase(Exception):
    """The rollups in Redis cannot answer this question."""


@dataclass(frozen=True)
class Sources:
    redis: Redis
    keys: ClientKeys
    database: "Database | None" = None

    def key_name(self, key_id: str) -> str | None:
        key = self.keys.by_id(key_id)
        return key.name if key and key.name else None

    def key_id(self, id_or_name: str, tenant: str | None) -> str:
        """Raises `Refusal` for a name that several keys have."""
        ids = [key.id for key in self.keys.all() if key.name == id_or_name and tenant in (None, key.tenant)]
        if not (ids and id_or_name) or self.keys.by_id(id_or_name):
            return id_or_name
        if len(ids) > 1:
            raise Refusal(400, f"key: {len(ids)} keys have that name. Give an id, such as {' or '.join(ids[-10:])}.")
        return ids[0]

    def needed_database(self) -> "Database":
        if not self.database:
            raise NeedsDatabase
        return self.database


@dataclass(frozen=True)
class Report:
    columns: list[str]  # Of the CSV.
    rows: list[Row]
    about: dict[str, Any] = field(default_factory=dict)  # What the JSON holds beside the rows.


def refusal_without_database(is_configured: bool) -> Refusal:
    if is_configured:
        message = "The usage database, or its aggregator, does not answer. Calls are still counted: try again soon."
        return Refusal(503, message, code="database_down")
    return Refusal(
        400,
        "Two groupings, filters, keys, sessions, tags and advice need a database, and no running aggregator has one. "
        "Set usage.database_url. Without it, calls are listed for one conversation at a time.",
        code="no_database",
    )
