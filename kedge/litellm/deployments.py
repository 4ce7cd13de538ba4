"""One entry of `model_list`, as a provider and a target."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from kedge.litellm.hosts import BARE_NAMES, HOSTS, Host
from kedge.litellm.source import FROM_VARIABLE, NotCarried, Table
from shared.config.models import AFTER_SLASH, ASKED_NAME
from shared.config.presets import PRESETS
from shared.config.settings import Config, describe

SERVED_MODES = ("", "chat", "responses", "embedding")
_NOT_TEXT = re.compile(r"dall-e|gpt-image|whisper|tts|transcribe|realtime|moderation|rerank|sora|turbo-instruct")
_ROUTE = re.compile(r"^(converse|invoke|responses)/")  # LiteLLM's choice of API, which Kedge makes for itself.
_PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}


@dataclass(frozen=True)
class Deployment:
    prefix: str
    provider: dict[str, Any]
    target: dict[str, Any]  # Without the provider's name.
    order: float | None
    is_embedding: bool


def read(name: str, params: Table, info: Table) -> Deployment:
    """Raises `NotCarried` if Kedge could not call it as LiteLLM does."""
    prefix, model = _split(params)
    host = HOSTS[prefix]
    mode = info.text("mode")
    base_model = (info.text("base_model") or params.text("base_model")).rpartition("/")[2]
    if mode not in SERVED_MODES or _NOT_TEXT.search(model):
        raise NotCarried("Kedge serves only chat and embedding models")
    if model != "*" and not re.search(host.only, f"{model} {base_model}"):
        raise NotCarried(f"on {prefix}, Kedge calls only Claude")
    provider = _provider(host, params)
    if provider["preset"] == "compatible" and (mode == "responses" or model.startswith("responses/")):
        provider["dialects"] = {"responses": "/responses"}
    model = params.text("model_id") or _ROUTE.sub("", model)
    if prefix == "fireworks_ai" and not model.startswith("accounts/") and "*" not in model:
        model = f"accounts/fireworks/models/{model}"
    is_embedding = mode == "embedding" or "embed" in model
    target = {
        "model": _asked(name, model),
        "stands_for": base_model,
        "context_window": int(info.number("max_input_tokens") or 0),
        "price": _price(params, info, is_embedding),
        "body": _body(params),
    }
    target = {key: value for key, value in target.items() if value}
    _check(provider, target)
    return Deployment(prefix, provider, target, params.number("order"), is_embedding)


def _split(params: Table) -> tuple[str, str]:
    whole = params.text("model")
    stated = params.text("custom_llm_provider")
    prefix, slash, model = whole.partition("/")
    if stated:
        prefix = stated
        model = whole.removeprefix(f"{stated}/")
    elif not slash:
        prefix = next((prefix for pattern, prefix in BARE_NAMES.items() if re.match(pattern, whole)), "")
        model = whole
    if not (prefix and model):
        raise NotCarried("write litellm_params.model as PROVIDER/MODEL")
    if prefix not in HOSTS:
        raise NotCarried(f"Kedge does not know {prefix}. If that speaks OpenAI's API, add it with a base_url")
    return prefix, model


def _asked(name: str, model: str) -> str:
    """The target's model, where it has a `*` that stands for what the client wrote."""
    if "*" not in model:
        return model
    if name == model:
        return ASKED_NAME
    if name.partition("/")[2] == model:
        return AFTER_SLASH
    if name == "*" or name.partition("/")[2] == "*":
        return model.replace("*", ASKED_NAME if name == "*" else AFTER_SLASH, 1)
    raise NotCarried("Kedge passes on a whole name, or what follows its first slash, but no other part of it")


def _provider(host: Host, params: Table) -> dict[str, Any]:
    provider: dict[str, Any] = {"preset": host.preset}
    if "base_url" in params.left:
        params.left.setdefault("api_base", params.take("base_url"))
    usual = PRESETS[host.preset].get("base_url", "")
    base_url = _base_url(host, params.text("api_base", host.base_variable) or host.base_url)
    if base_url and base_url.removesuffix("/v1") != usual.removesuffix("/v1"):
        provider = {"preset": host.elsewhere or host.preset, "base_url": base_url}
    if not (base_url or usual or host.places):
        raise NotCarried(f"give it an api_base{f', or set {host.base_variable}' if host.base_variable else ''}")
    for key, place in host.places.items():
        if value := params.text(place.parameter, place.variable) or place.default:
            provider[key] = value
        elif place.variable:
            raise NotCarried(f"give it a {place.parameter}, or set {place.variable}")
    provider |= _key(host, params)
    if headers := _headers(params):
        provider["headers"] = headers
    return provider


def _base_url(host: Host, given: str) -> str:
    """LiteLLM also takes the whole address of a route."""
    url = re.sub(r"(/v1/messages|/chat/completions|/responses|/embeddings)?/*$", "", given, count=1)
    if host.preset == "anthropic":
        return url.removesuffix("/v1")
    return url.removesuffix(host.path) + host.path if url else ""


def _key(host: Host, params: Table) -> dict[str, str]:
    stated = str(params.take("api_key") or "").strip()
    if stated and not stated.startswith(FROM_VARIABLE):
        return {"api_key": stated}
    uses_entra = any(name in params.left for name in ("azure_ad_token", "tenant_id", "client_id"))
    variable = stated.removeprefix(FROM_VARIABLE) or ("" if uses_entra else host.key_variable)
    return {"api_key_env": variable} if variable else {}


def _headers(params: Table) -> dict[str, str]:
    headers: dict[str, str] = {}
    for table in (params.table("headers"), params.table("extra_headers")):
        headers |= {name: table.text(name) for name in list(table.left)}
    if organization := params.text("organization"):
        headers["OpenAI-Organization"] = organization
    return headers


def _price(params: Table, info: Table, is_embedding: bool) -> dict[str, float]:
    """In dollars for a million tokens. Half a price is left where it is, and so is listed."""
    needed = {_PRICES["input"]} if is_embedding else {_PRICES["input"], _PRICES["output"]}
    if not needed <= {*info.left, *params.left}:
        return {}
    price = {"input": 0.0, "output": 0.0}
    for table in (info, params):
        rates = {ours: table.number(theirs) for ours, theirs in _PRICES.items()}
        price |= {name: round(rate * 1e6, 9) for name, rate in rates.items() if rate is not None}
    return price


def _body(params: Table) -> dict[str, Any]:
    body = params.table("extra_body").left
    if tier := params.text("service_tier"):
        body["service_tier"] = tier
    return body


def _check(provider: dict[str, Any], target: dict[str, Any]) -> None:
    try:
        Config.model_validate(
            {"providers": {"p": provider}, "models": {"m": {"targets": [{"provider": "p"} | target]}}}
        )
    except ValidationError as fault:
        raise NotCarried(re.sub(r"providers\.p\.|models\.m\.targets\.0\.", "", describe(fault))) from None
