"""A model's prices and context window: the config's, or else those of genai-prices."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from genai_prices import Usage, calc_price
from genai_prices.types import TieredPrices

from shared.config.models import Price
from shared.config.providers import Provider
from workers.pipeline.target import USUAL_RATIOS, Rates

Tiers = tuple[tuple[int, Rates], ...]
Context = tuple[tuple[str, str], ...]  # What else a price depends on: `processing`, `service_tier`, `speed`.

BATCH = ("processing", "batch")
_NAMES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")


def configured(price: Price, provider: Provider, context: Context) -> Tiers:
    rates = _rates(provider, price.input, price.cache_read, price.cache_write, price.cache_write_1h, price.output)
    share = 0.5 if BATCH in context else 1
    return ((0, Rates(*(rate * share for rate in rates))),)


def published(provider: Provider, model: str, context: Context, at: float) -> tuple[Tiers, int | None]:
    """No tiers for a model that has no published price."""
    if not provider.price_source:
        return (), None
    facts: dict[str, Any] = {"price_context": dict(context), "genai_request_timestamp": datetime.fromtimestamp(at, UTC)}
    try:
        found = calc_price(Usage(input_tokens=1), model, provider_id=provider.price_source, **facts)
    except LookupError:
        return (), None
    prices = [getattr(found.model_price, name) for name in _NAMES]
    starts = {tier.start for price in prices if isinstance(price, TieredPrices) for tier in price.tiers}
    tiers = tuple(
        (start, _rates(provider, *(_above(start, price) for price in prices))) for start in sorted({0, *starts})
    )
    return tiers if prices[0] is not None else (), found.model.context_window


def _above(start: int, price: Decimal | TieredPrices | None) -> float | None:
    if isinstance(price, TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= start)][-1]
    return None if price is None else float(price)


def _rates(provider: Provider, *per_million: float | None) -> Rates:
    """No discount is assumed that is not stated, and a provider that takes markers charges the usual for writes."""
    fresh, read, write, write_long, output = per_million
    fresh = fresh or 0
    if write is None:
        write = fresh * (USUAL_RATIOS.write if provider.markers and not provider.automatic_cache else 1)
    if write_long is None:
        write_long = fresh * USUAL_RATIOS.write_long
    return Rates(*(price / 1e6 for price in (fresh, fresh if read is None else read, write, write_long, output or 0)))
