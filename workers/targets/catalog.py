"""From the model that a call names to the targets that may serve it."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from shared.config import models, settings
from shared.config.models import ASKED_NAME, Routing
from shared.config.presets import PRESETS
from shared.config.providers import Provider
from shared.config.settings import Config
from shared.config.tenants import allows
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from workers.pipeline.fit import fields
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target, digest_of
from workers.targets import prices, published
from workers.transports import Transport

PRICE_SECONDS = 1800  # Some prices change with the time of day.

Credential = tuple[tuple[str, str], ...]


class _Ask(NamedTuple):
    """All that a call's targets depend on."""

    name: str
    dialect: Dialect
    credential: Credential  # The caller's.
    context: published.Context
    in_batch: bool
    at: float


class Catalog:
    def __init__(self, config: Config, transport: Transport, clock: Callable[[], float]) -> None:
        self._config = config
        self._transport = transport
        self._clock = clock
        self._targets = lru_cache(256)(self._build)
        # The price list loads on first use, which should not be a caller's.
        published.listing("anthropic", "claude-sonnet-4-6", (), clock())

    def routing(self, name: str) -> Routing:
        model = self._config.model(name)
        return model.routing if model else "ordered"

    def targets(self, envelope: Envelope, request: Request, *, in_batch: bool = False) -> tuple[Target, ...]:
        """`in_batch` gives the prices of a provider's own batch API."""
        name = request.get("model") or ""
        if name and not self._config.tenant(envelope.tenant).allows(name):
            raise Refusal(403, f"Tenant {envelope.tenant} may not use the model {name}. GET /v1/models lists its own.")
        if name and not allows(envelope.key_models, name):
            raise Refusal(403, f"The key {envelope.key} may not use the model {name}. GET /v1/models lists its own.")
        given = tuple((key, envelope.headers[key]) for key in ("x-api-key", "authorization") if key in envelope.headers)
        at = self._clock() // PRICE_SECONDS * PRICE_SECONDS
        return self._targets(_Ask(name, envelope.dialect, given, _price_context(request.get), in_batch, at))

    def _build(self, ask: _Ask) -> tuple[Target, ...]:
        model = self._config.model(ask.name)
        if not model:
            return (self._target(models.Target.model_construct(provider=ask.dialect.vendor, model=ASKED_NAME), ask),)
        targets = [self._target(listed, ask) for listed in model.targets]
        if ask.in_batch:
            targets = [target for target in targets if not _is_tier_outside_batches(target)] or targets
        return tuple(replace(target, is_pooled=model.routing == "spread") for target in targets)

    def _target(self, listed: models.Target, ask: _Ask) -> Target:
        model = models.target_name(listed.model, ask.name)
        known_as = models.target_name(listed.stands_for or listed.model, ask.name)
        provider = self._config.providers[listed.provider].for_model(known_as)
        is_callers = not settings.key_of(provider) and _is_vendor(provider, ask.dialect)
        credential = dict(ask.credential if is_callers else _configured_credential(provider))
        account = self._transport.account(provider, credential)
        asked = dict(ask.context) | dict(_price_context(listed.body.get))
        context = tuple((key, value) for key, value in asked.items() if key not in fields.refused(provider))
        if ask.in_batch and provider.batch == "provider":
            context += (published.BATCH,)
        premium = prices.premium(provider, model, known_as)

        def pricing(name: str, stated: models.Price | None = None) -> prices.Pricing:
            configured = stated or self._config.price(provider.name, name)
            return prices.pricing(provider, name, configured, context, ask.at, premium)

        own = pricing(known_as, listed.price or self._config.price(provider.name, model))
        return Target(
            id=digest_of(account, model),
            provider=provider,
            model=model,
            account=account,
            credential=credential,
            is_callers=is_callers,
            tiers=own.tiers,
            window=listed.context_window or provider.context_window or own.window,
            price_is_estimated=own.is_estimated,
            tiers_of=lambda name: own.tiers if name in (model, known_as) else pricing(name).tiers,
            body=listed.body,
        )


def _price_context(field: Callable[[str], object]) -> published.Context:
    return tuple((key, value[:32]) for key in ("service_tier", "speed") if isinstance(value := field(key), str))


def _is_tier_outside_batches(target: Target) -> bool:
    """A provider's batch is a service tier of its own."""
    return "service_tier" in target.body and target.provider.batch == "provider"


def _is_vendor(provider: Provider, dialect: Dialect) -> bool:
    """Only this provider may get the caller's key. Borrowing the vendor's preset for another host is not enough."""
    vendor = dialect.vendor
    return provider.preset == vendor and (provider.name == vendor or provider.base_url == PRESETS[vendor]["base_url"])


def _configured_credential(provider: Provider) -> Credential:
    if not (key := settings.key_of(provider)):
        return ()
    return (("authorization", f"Bearer {key}"),) if provider.auth == "bearer" else ((provider.auth, key),)
