"""Calls, their labels, their totals and what advice would have saved."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text, text

revision = "1"
down_revision = None

TOTALS = (
    *("last_at", "requests", "failed", "cancelled", "input", "cache_read", "cache_write", "output"),
    *("unreported", "unreported_tokens", "cost", "unpriced", "baseline", "savings", "uncompared"),
    *("misses", "collapses", "miss_tokens", "miss_cost", "unpriced_misses", "estimated"),
)
SUMS = {
    "kedge_by_day": ((), TOTALS),
    "kedge_by_session": (("session",), TOTALS),
    "kedge_by_hour": (("hour",), TOTALS),
    "kedge_by_conversation": (("conversation", "session", "hour"), TOTALS),
    "kedge_savings": (("kind", "detail", "session"), ("requests", "estimated", "nanos")),
}


def upgrade() -> None:
    _create_labels()
    _create_calls()
    for name, (fields, sums) in SUMS.items():
        op.create_table(
            name,
            *(Column(field, Text, primary_key=True) for field in ("day", *fields)),
            Column("label", BigInteger, primary_key=True),
            *(Column(column, BigInteger, nullable=False) for column in sums),
            sqlite_with_rowid=False,
        )


def _create_labels() -> None:
    texts = ("tenant", "key", "model", "provider", "shape", "cause", "last_day")
    op.create_table(
        "kedge_labels",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        *(Column(name, Text, nullable=False) for name in texts),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "kedge_tags",
        Column("label", BigInteger, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
        sqlite_with_rowid=False,
    )


def _create_calls() -> None:
    op.create_table(
        "kedge_calls",
        Column("day", Text, primary_key=True),
        Column("at", Double, primary_key=True),
        Column("id", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("label", "miss_cost", "miss_tokens")),
        *(Column(name, Text, nullable=False) for name in ("hour", "session", "conversation", "attempt")),
    )
    op.create_index("kedge_calls_conversation", "kedge_calls", ["day", "conversation"])
    op.create_index("kedge_calls_session", "kedge_calls", ["day", "session"])
    missed = text("miss_tokens > 0")
    columns = ["day", "miss_cost", "miss_tokens", "label"]
    op.create_index("kedge_calls_miss", "kedge_calls", columns, sqlite_where=missed, postgresql_where=missed)
