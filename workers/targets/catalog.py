"""From the model that a call names to the targets that may serve it."""

from collections.abc import Callable
from functools import lru_cache

from shared.config import models, settings
from shared.config.presets import PRESETS
from shared.config.providers import Provider
from shared.config.settings import Config
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target, digest_of
from workers.targets import prices
from workers.transports import Transport

PRICE_SECONDS = 1800  # Some prices change with the time of day.

Credential = tuple[tuple[str, str], ...]


class Catalog:
    def __init__(self, config: Config, transport: Transport, clock: Callable[[], float]) -> None:
        self._config = config
        self._transport = transport
        self._clock = clock
        self._targets = lru_cache(256)(self._build)
        # The price list loads on first use, which should not be a caller's.
        prices.published(config.providers["anthropic"], "claude-sonnet-4-6", (), clock())

    def routing(self, name: str) -> str:
        return self._config.models[name].routing if name in self._config.models else "ordered"

    def targets(self, envelope: Envelope, request: Request, *, in_batch: bool = False) -> tuple[Target, ...]:
        """`in_batch` gives the prices of a provider's own batch API."""
        name = request.get("model") or ""
        if name and not self._config.tenant(envelope.tenant).allows(name):
            raise Refusal(403, f"Tenant {envelope.tenant} may not use the model {name}. GET /v1/models lists its own.")
        given = tuple((key, envelope.headers[key]) for key in ("x-api-key", "authorization") if key in envelope.headers)
        context = tuple(
            (key, value[:32]) for key in ("service_tier", "speed") if isinstance(value := request.get(key), str)
        )
        context += (prices.BATCH,) * in_batch
        return self._targets(name, envelope.dialect, given, context, self._clock() // PRICE_SECONDS * PRICE_SECONDS)

    def _build(
        self, name: str, dialect: Dialect, given: Credential, context: prices.Context, at: float
    ) -> tuple[Target, ...]:
        unlisted = [models.Target.model_construct(provider=dialect.vendor, model=name)]
        targets = []
        for listed in self._config.models[name].targets if name in self._config.models else unlisted:
            provider = self._config.providers[listed.provider].for_model(listed.model)
            is_callers = not settings.key_of(provider) and _is_vendor(provider, dialect)
            credential = given if is_callers else _configured_credential(provider)
            terms = tuple(term for term in context if term != prices.BATCH or provider.batch == "provider")
            tiers, window = prices.published(provider, listed.model, terms, at)
            account = self._transport.account(provider, dict(credential))
            target = Target(
                id=digest_of(account, listed.model),
                provider=provider,
                model=listed.model,
                account=account,
                credential=dict(credential),
                is_callers=is_callers,
                tiers=prices.configured(listed.price, provider, terms) if listed.price else tiers,
                window=listed.context_window or provider.context_window or window,
            )
            targets.append(target)
        return tuple(targets)


def _is_vendor(provider: Provider, dialect: Dialect) -> bool:
    """Only this provider may get the caller's key. Borrowing the vendor's preset for another host is not enough."""
    vendor = dialect.vendor
    return provider.preset == vendor and (provider.name == vendor or provider.base_url == PRESETS[vendor]["base_url"])


def _configured_credential(provider: Provider) -> Credential:
    if not (key := settings.key_of(provider)):
        return ()
    return (("x-api-key", key),) if provider.auth == "x-api-key" else (("authorization", f"Bearer {key}"),)
