"""The tables that bound time and size: `failover`, `limits` and `batches`."""

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from shared.config.section import Section


class Failover(Section):
    retries: NonNegativeInt = 2
    longest_wait_seconds: NonNegativeFloat = 10
    cooldown_seconds: PositiveFloat = 5


class Limits(Section):
    queue_length: PositiveInt = 2000
    queue_wait_seconds: PositiveFloat = 20
    calls_per_worker: PositiveInt = 2000
    bodies_mb: float = Field(default=512, ge=4)
    large_bodies_mb: float = Field(default=96, ge=32)
    provider_silence_seconds: PositiveFloat = 600
    reply_seconds: PositiveFloat = 3600
    reply_mb: PositiveFloat = 64
    slow_client_seconds: PositiveFloat = 60
    keep_alive_seconds: PositiveFloat = 10
    drain_seconds: NonNegativeFloat = 600

    @property
    def bodies_bytes(self) -> int:
        return int(self.bodies_mb * 2**20)

    @property
    def large_bodies_bytes(self) -> int:
        return int(self.large_bodies_mb * 2**20)


class Batches(Section):
    concurrency: PositiveInt = 64
    warm_first_usd: NonNegativeFloat = 0.25
    window_hours: float = Field(default=24, gt=0, le=24)
    storage_mb: PositiveFloat = 4096  # Of files, items and results; never over half of Redis's memory.
    kept_days: int = Field(default=29, ge=3, le=30)
