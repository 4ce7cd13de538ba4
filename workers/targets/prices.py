"""A model's price: the config's, else the published one, else that of the latest model of its family."""

import re
from typing import NamedTuple

from shared.config.models import Price
from shared.config.providers import Provider
from workers.pipeline.target import Rates, Tiers
from workers.targets import published
from workers.targets.published import Context, Listing


class Pricing(NamedTuple):
    tiers: Tiers  # Empty if the price is unknown.
    window: int | None
    is_estimated: bool


class _Multipliers(NamedTuple):
    """What the cache costs, as a multiple of the input price."""

    read: float
    write: float
    write_long: float


def premium(provider: Provider, *ids: str) -> float:
    """What a cloud charges for keeping a call in one region. Bedrock says so in the model's id."""
    is_global = provider.region in (None, "global") or any(re.search(r"(^|/)global\.", name) for name in ids)
    return 1 if is_global else provider.regional_premium


def pricing(
    provider: Provider, model: str, configured: Price | None, context: Context, at: float, premium: float
) -> Pricing:
    """The premium is on a published price only."""
    source = provider.price_source
    public = published.listing(source, provider.vendors_name(model), context, at) if source else None
    if public:
        public = public._replace(prices={start: price.times(premium) for start, price in public.prices.items()})
    listing = Listing.flat(configured, context) if configured else public
    if not listing:
        return Pricing((), None, is_estimated=False)
    multipliers = _multipliers(provider, public)
    tiers = tuple((start, _rates(price, multipliers)) for start, price in listing.prices.items())
    return Pricing(tiers, public.window if public else None, listing.is_estimated)


def _multipliers(provider: Provider, public: Listing | None) -> _Multipliers:
    """Those of the model's published price, where that has them, and else the provider's."""
    caches_only_at_markers = provider.markers and not provider.automatic_cache
    write = provider.cache_write_multiplier or (1.25 if caches_only_at_markers else 1)
    usual = _Multipliers(provider.cache_read_multiplier, write, provider.long_cache_write_multiplier)
    if not public or not public.prices[0].input:
        return usual
    rates = _rates(public.prices[0], usual)
    return _Multipliers(rates.read / rates.input, rates.write / rates.input, rates.write_long / rates.input)


def _rates(price: Price, multipliers: _Multipliers) -> Rates:
    def cached(stated: float | None, multiplier: float) -> float:
        return (price.input * multiplier if stated is None else stated) / 1e6

    return Rates(
        input=price.input / 1e6,
        read=cached(price.cache_read, multipliers.read),
        write=cached(price.cache_write, multipliers.write),
        write_long=cached(price.cache_write_1h, multipliers.write_long),
        output=price.output / 1e6,
    )
