"""The tables. A change here needs a file in `migrations/versions`, and a higher `REVISION`.

A label is a combination of the fields that many calls share. Beside the calls, their totals are kept by label at
four grains, so that a summary reads the fewest rows that can answer it.
"""

from sqlalchemy import BigInteger, Column, Double, Index, MetaData, Table, Text, text

from shared.usage.totals import Totals

REVISION = 3
LABEL_FIELDS = ("tenant", "key", "model", "provider", "shape", "cause", "target_model")
TOTALS = Totals.__struct_fields__
HAS_MISS = text("miss_tokens > 0")
# True of every row. SQLite, which has no statistics, can take an index by label only for a query that states this.
BY_LABEL = text("day <> ''")

metadata = MetaData()

labels = Table(
    "kedge_labels",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # A digest of its fields and tags.
    *(Column(name, Text, nullable=False) for name in LABEL_FIELDS),
    Column("last_day", Text, nullable=False),
    Index("kedge_labels_tenant", "tenant"),
    sqlite_with_rowid=False,
)

tags = Table(
    "kedge_tags",
    metadata,
    Column("label", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    sqlite_with_rowid=False,
)

calls = Table(
    "kedge_calls",
    metadata,
    Column("day", Text, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("label", BigInteger, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("hour", "session", "conversation")),
    *(Column(name, BigInteger, nullable=False) for name in ("miss_cost", "miss_tokens")),
    Column("attempt", Text, nullable=False),  # A `StoredAttempt`, as JSON.
    Index("kedge_calls_conversation", "day", "conversation"),
    Index("kedge_calls_session", "day", "session"),
    Index("kedge_calls_label", "label", "day", sqlite_where=BY_LABEL),
    Index(
        "kedge_calls_miss", "day", "miss_cost", "miss_tokens", "label", sqlite_where=HAS_MISS, postgresql_where=HAS_MISS
    ),
)


def _sums(name: str, own_fields: tuple[str, ...], sums: tuple[str, ...]) -> Table:
    return Table(
        name,
        metadata,
        Column("day", Text, primary_key=True),
        *(Column(field, Text, primary_key=True) for field in own_fields),
        Column("label", BigInteger, primary_key=True),
        *(Column(column, BigInteger, nullable=False) for column in sums),
        *([Index(f"{name}_label", "label", "day", sqlite_where=BY_LABEL)] if own_fields else []),
        sqlite_with_rowid=False,
    )


GRAINS = (  # The coarsest first.
    _sums("kedge_by_day", (), TOTALS),
    _sums("kedge_by_session", ("session",), TOTALS),
    _sums("kedge_by_hour", ("hour",), TOTALS),
    _sums("kedge_by_conversation", ("conversation", "session", "hour"), TOTALS),
)
savings = _sums("kedge_savings", ("kind", "detail", "session"), ("requests", "estimated", "nanos"))
