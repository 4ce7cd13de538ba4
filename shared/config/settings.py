"""The config file: its keys, their defaults, and errors that name the file and the key."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from shared.config import clouds, thrift
from shared.config.limits import Batches, Failover, Limits
from shared.config.models import Model, Price
from shared.config.operations import Alerts, Telemetry
from shared.config.patterns import best_match
from shared.config.presets import PRESETS
from shared.config.providers import Provider
from shared.config.savings import Cache, Compression
from shared.config.section import Section
from shared.config.tenants import NAME_PATTERN, ClientKey, Tenant
from shared.config.usage import Usage
from shared.dialects import DIALECTS

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
DEFAULT_TENANT = "default"


class ConfigError(Exception):
    pass


class Config(Section):
    thrifty: StrictBool = False  # Every saving that loses nothing, unless its own key says otherwise.
    cache: Cache = Cache()
    compression: Compression = Compression()
    failover: Failover = Failover()
    limits: Limits = Limits()
    usage: Usage = Usage()
    alerts: Alerts = Alerts()
    telemetry: Telemetry = Telemetry()
    batches: Batches = Batches()
    providers: dict[Name, Provider] = Field({}, validate_default=True)
    models: dict[str, Model] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)  # By `MODEL` or `PROVIDER/MODEL`.
    tenants: dict[Name, Tenant] = Field(default_factory=dict)
    keys: tuple[ClientKey, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _fill_from_thrifty(cls, tables: Any) -> Any:
        return thrift.filled(tables) if isinstance(tables, dict) and tables.get("thrifty") else tables

    @field_validator("providers", mode="before")
    @classmethod
    def _fill_from_presets(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            return tables
        tables = {dialect.vendor: {} for dialect in DIALECTS.values()} | tables
        return {name: _filled(name, table) if isinstance(table, dict) else table for name, table in tables.items()}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name, model in self.models.items():
            for index, target in enumerate(model.targets):
                if target.provider not in self.providers:
                    raise ValueError(f"models.{name}.targets.{index}.provider: add a [providers.{target.provider}]")
        keys = [key.hash for key in self.client_keys]
        if len(keys) != len(set(keys)):
            raise ValueError("tenants: one of the keys is listed twice")
        for name, provider in self.providers.items():
            for pattern, overrides in provider.by_model.items():
                try:
                    re.compile(pattern)
                    Provider.model_validate(dict(provider) | overrides)
                except (re.error, ValidationError) as fault:
                    reason = describe(fault) if isinstance(fault, ValidationError) else fault
                    raise ValueError(f"providers.{name}.by_model.{pattern}: {reason}") from None
        return self

    @property
    def has_client_keys(self) -> bool:
        return bool(self.keys) or any(tenant.keys for tenant in self.tenants.values())

    @property
    def client_keys(self) -> list[ClientKey]:
        bare = [ClientKey(tenant=name, hash=each) for name, tenant in self.tenants.items() for each in tenant.keys]
        return [*bare, *self.keys]

    @property
    def tenant_names(self) -> set[str]:
        return {*self.tenants, *(key.tenant for key in self.keys)}

    def is_admin(self, key: ClientKey) -> bool:
        return key.admin or self.tenant(key.tenant).admin

    @property
    def shortest_ttl(self) -> float:
        return min(provider.cache_ttl_seconds for provider in self.providers.values())

    def model(self, name: str) -> Model | None:
        return best_match(self.models, name)

    def price(self, provider: str, model: str) -> Price | None:
        own = {key: price for key, price in self.prices.items() if key.startswith(f"{provider}/")}
        return best_match(own, f"{provider}/{model}") or best_match(self.prices, model)

    def tenant(self, name: str) -> Tenant:
        return self.tenants.get(name, _ANYONE)


_ANYONE = Tenant()


def key_of(provider: Provider) -> str | None:
    if provider.api_key:
        return provider.api_key.get_secret_value()
    return os.environ.get(provider.api_key_env or provider.usual_key_env or "", "").strip() or None


def _filled(name: str, table: dict[str, Any]) -> dict[str, Any]:
    names_preset = name in PRESETS and not clouds.is_namesake(name, table)
    preset = table.get("preset", name if names_preset else "compatible")
    if not isinstance(preset, str) or preset not in PRESETS:
        raise ValueError(f"providers.{name}.preset: choose one of {', '.join(PRESETS)}")
    row = clouds.located(PRESETS[preset] | table | {"name": name, "preset": preset})
    # What the operator states holds for every model, so it outranks the preset's facts by model.
    known = {
        pattern: {key: value for key, value in facts.items() if key not in table}
        for pattern, facts in PRESETS[preset].get("by_model", {}).items()
    }
    stated = table.get("by_model", {})
    return row | {"by_model": known | stated} if isinstance(stated, dict) else row


def describe(error: ValidationError) -> str:
    def line(fault: Any) -> str:
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        return f"{'.'.join(map(str, fault['loc']))}: {reason}"

    # A list whose only item is wrong is reported as too short as well.
    faults = error.errors()
    return "; ".join(map(line, [fault for fault in faults if fault["type"] != "too_short"] or faults))


def load(path: Path | None, *, needs_provider_keys: bool = False) -> Config:
    """Read a config, or give the defaults. Only workers need the clouds' extras, and what `api_key_env` names."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        config = Config.model_validate(tables | thrift.from_environment())
    except ValidationError as fault:
        raise ConfigError(f"{path}: {describe(fault)}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: the file is not UTF-8; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as fault:
        raise ConfigError(f"{path}: {fault}") from None
    for name, provider in config.providers.items():
        if needs_provider_keys and provider.api_key_env and not key_of(provider):
            raise ConfigError(f"{path}: providers.{name}.api_key_env: the variable that it names is not set")
        if needs_provider_keys and (extra := clouds.missing_extra(provider, has_key=bool(key_of(provider)))):
            raise ConfigError(f"{path}: providers.{name} needs an extra: pip install 'kedge-gateway[{extra}]'")
    return config
