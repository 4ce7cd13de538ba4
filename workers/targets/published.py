"""What vendors have published of a model's price and context window. Nothing is fetched."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import TieredPrices

from shared.config.models import Price
from workers.targets.families import lineage, stand_in

Context = tuple[tuple[str, str], ...]  # What else a price depends on: `processing`, `service_tier`, `speed`.

BATCH = ("processing", "batch")
BATCH_SHARE = 0.5
_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
# Models that genai-prices lacks, by price source. Its own price wins once it has one.
_NEWER = {
    "anthropic": {
        "claude-opus-5-6": Price(input=4, output=20, cache_read=0.2),
        "claude-sonnet-5-6": Price(input=2, output=10, cache_read=0.1),
    },
}


class Listing(NamedTuple):
    prices: dict[int, Price]  # For prompts above each size, rising from 0.
    window: int | None = None
    is_estimated: bool = False

    @classmethod
    def flat(cls, price: Price, context: Context) -> "Listing":
        return cls({0: price.times(BATCH_SHARE if BATCH in context else 1)})


def listing(source: str, model: str, context: Context, at: float) -> Listing | None:
    """The model's own, else an estimate by its family. None for a model with no family."""
    if own := _own_listing(source, model, context, at):
        return own
    relative = stand_in(model, [*_listed_models(source), *_NEWER.get(source, {})])
    found = _own_listing(source, relative, context, at) if relative else None
    # A window is not estimated: one that is too small would turn calls away.
    return Listing(found.prices, is_estimated=True) if found else None


def _listed_models(source: str) -> list[str]:
    """A cloud's list goes on in those of the vendors whose models it sells."""
    providers = {provider.id: provider for provider in get_snapshot().providers}
    if source not in providers:
        return []
    sources = [source, *(providers[source].fallback_model_providers or ())]
    return [entry.id for name in sources if name in providers for entry in providers[name].models]


def _own_listing(source: str, model: str, context: Context, at: float) -> Listing | None:
    facts: dict[str, Any] = {"price_context": dict(context), "genai_request_timestamp": datetime.fromtimestamp(at, UTC)}
    try:
        found = calc_price(Usage(input_tokens=1), model, provider_id=source, **facts)
    except LookupError:
        return _newer_listing(source, model, context)
    rates = {ours: getattr(found.model_price, theirs) for ours, theirs in _FIELDS.items()}
    if rates["input"] is None:
        return None
    rates["output"] = rates["output"] or 0  # An embedding model has none.
    starts = {tier.start for rate in rates.values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
    prices = {
        start: Price(**{name: _above(start, rate) for name, rate in rates.items() if rate is not None})
        for start in sorted({0, *starts})
    }
    return Listing(prices, found.model.context_window)


def _newer_listing(source: str, model: str, context: Context) -> Listing | None:
    for name, price in _NEWER.get(source, {}).items():
        if lineage(name) == lineage(model):
            return Listing.flat(price, context)._replace(is_estimated=("speed", "fast") in context)
    return None


def _above(start: int, rate: Decimal | TieredPrices) -> float:
    if isinstance(rate, TieredPrices):
        return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])
    return float(rate)
