"""Indexes that lead from a tenant to its labels, and from a label to its rows."""

from alembic import op
from sqlalchemy import text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """The calls come first, as for a writer, so that an aggregator that still writes waits and does not deadlock."""
    for table in ("kedge_calls", "kedge_by_session", "kedge_by_hour", "kedge_by_conversation", "kedge_savings"):
        op.create_index(f"{table}_label", table, ["label", "day"], sqlite_where=text("day <> ''"))
    op.create_index("kedge_labels_tenant", "kedge_labels", ["tenant"])
