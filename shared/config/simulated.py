"""A config whose calls, alerts, traces and usage all stay on this machine."""

from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from shared.config.operations import Telemetry
from shared.config.providers import Provider
from shared.config.settings import Config, ConfigError
from shared.dialects import DIALECTS

SIMULATORS = "KEDGE_SIMULATORS"  # From `kedge simulate` to its gateway: each provider's simulator, as a JSON object.
BANNER = "The models are simulated. Nobody is billed these amounts."


def on_simulators(config: Config, urls: Mapping[str, str]) -> Config:
    """`urls` are by provider. Raises `ConfigError` if one has none."""
    providers = {}
    for name, provider in config.providers.items():
        if name not in urls:
            raise ConfigError(f"providers.{name} has no simulator: start `kedge simulate` again")
        by_model = {pattern: _pointed_at(urls[name], facts) for pattern, facts in provider.by_model.items()}
        providers[name] = Provider.model_validate(_pointed_at(urls[name], dict(provider)) | {"by_model": by_model})
    alerts = config.alerts.model_copy(update={"webhook_url": None})
    usage = config.usage.model_copy(update={"database_url": SecretStr(""), "dashboard_banner": BANNER})
    local = {"providers": providers, "alerts": alerts, "usage": usage, "telemetry": Telemetry()}
    return config.model_copy(update=local)


def _pointed_at(url: str, facts: dict[str, Any]) -> dict[str, Any]:
    paths = {"dialects": {name: DIALECTS[name].route for name in facts["dialects"]}} if "dialects" in facts else {}
    access = {"base_url": url, "api_key": SecretStr("simulated"), "api_key_env": None, "headers": {}}
    return facts | paths | access | {"cloud": None, "auth": "bearer", "batch": "fleet"}
