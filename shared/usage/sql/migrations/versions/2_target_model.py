"""A label names the model that answered."""

from alembic import op
from sqlalchemy import Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("kedge_labels", Column("target_model", Text, nullable=False, server_default="(none)"))
