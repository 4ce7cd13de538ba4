"""The `usage` table."""

from zoneinfo import ZoneInfo

from pydantic import (
    Field,
)

from shared.config.section import Section


class Usage(Section):
    timezone: ZoneInfo = ZoneInfo("UTC")
    retention_days: int = Field(default=90, ge=1, le=3660)
    call_days: int = Field(default=7, ge=1, le=3660)
    rows_per_day: int = Field(default=300, ge=2, le=5000)
