"""The `usage` table."""

import os
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, field_validator
from yarl import URL

from shared.config.section import Section

NO_DATABASE = "off"
POSTGRES = ("postgres://", "postgresql://")
SQLITE = "sqlite:///"


class Usage(Section):
    timezone: ZoneInfo = ZoneInfo("UTC")
    retention_days: int = Field(default=90, ge=1, le=3660)
    call_days: int = Field(default=7, ge=1, le=3660)
    rows_per_day: int = Field(default=300, ge=2, le=5000)
    dashboard_banner: str = Field(default="", max_length=500)  # A line at the top of every view.
    database_url: SecretStr = Field(
        default_factory=lambda: SecretStr(os.environ.get("KEDGE_DATABASE_URL", "").strip()), validate_default=True
    )

    @field_validator("database_url")
    @classmethod
    def _check_database(cls, secret: SecretStr) -> SecretStr:
        url = secret.get_secret_value()
        name = "usage.database_url (or KEDGE_DATABASE_URL)"
        if url not in ("", NO_DATABASE) and not _is_database(url):
            raise ValueError(f'{name}: give postgresql://USER:PASSWORD@HOST/NAME, sqlite:///PATH or "{NO_DATABASE}"')
        if url.startswith(POSTGRES) and not find_spec("psycopg"):
            raise ValueError(f"{name}: Postgres needs `pip install 'kedge-gateway[postgres]'`")
        return secret

    @property
    def database(self) -> str | None:
        """The URL of the database, which is by default a file in the data folder, where there is one."""
        if url := self.database_url.get_secret_value():
            return None if url == NO_DATABASE else url
        folder = os.environ.get("KEDGE_DATA_DIR")
        return f"{SQLITE}{Path(folder).expanduser() / 'usage.sqlite'}" if folder else None

    @property
    def redis_call_days(self) -> int:
        return min(self.call_days, self.retention_days)

    @property
    def database_call_days(self) -> int:
        """The default is there to spare Redis's memory, which is no reason for a database to forget."""
        return self.redis_call_days if "call_days" in self.model_fields_set else self.retention_days


def _is_database(url: str) -> bool:
    if url.startswith(SQLITE):
        return url.removeprefix(SQLITE) not in ("", ":memory:")
    try:
        URL(url)
    except ValueError:
        return False
    return url.startswith(POSTGRES)
