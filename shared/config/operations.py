"""The tables that say where Kedge reports to: `alerts` and `telemetry`."""

from typing import Annotated

from pydantic import Field, HttpUrl

from shared.config.section import Section


class Alerts(Section):
    webhook_url: HttpUrl | None = Field(default=None, repr=False)  # Its path is often a secret.
    budget_percents: tuple[Annotated[int, Field(ge=1, le=100)], ...] = (50, 80, 100)


class Telemetry(Section):
    otlp_endpoint: HttpUrl | None = None
