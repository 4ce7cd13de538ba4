"""Where each cloud serves its models, and what must be installed to call it."""

import re
from collections.abc import Callable
from importlib.metadata import distributions
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from shared.config.providers import Provider

_PLACE_KEYS = ("region", "project", "resource", "profile")


class Cloud(NamedTuple):
    host: Callable[[dict[str, Any]], str]
    root: str  # The path that all of its routes begin with.
    needs: tuple[str, ...]  # Keys of the provider's table.
    takes: tuple[str, ...]
    extra: str
    library: str
    advice: str  # On how to give it a credential.


def _bedrock_host(row: dict[str, Any]) -> str:
    return f"bedrock-runtime.{row['region']}.amazonaws.com"


def _vertex_host(row: dict[str, Any]) -> str:
    region = row["region"]
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"


_ON_AZURE = "Set api_key_env, or sign in to Entra: `az login`, a managed identity or a service principal."
CLOUDS = {
    "bedrock": Cloud(
        host=_bedrock_host,
        root="",
        needs=("region",),
        takes=("profile",),
        extra="aws",
        library="botocore",
        advice="Set AWS_BEARER_TOKEN_BEDROCK, or give AWS credentials: a role, `aws sso login` or an access key.",
    ),
    "vertex": Cloud(
        host=_vertex_host,
        root="/v1",
        needs=("project", "region"),
        takes=(),
        extra="gcp",
        library="google-auth",
        advice="Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
    ),
    "foundry": Cloud(
        host=lambda row: f"{row['resource']}.services.ai.azure.com",
        root="/anthropic",
        needs=("resource",),
        takes=("region",),
        extra="azure",
        library="azure-identity",
        advice=_ON_AZURE,
    ),
    "azure": Cloud(
        host=lambda row: f"{row['resource']}.openai.azure.com",
        root="/openai/v1",
        needs=("resource",),
        takes=("region",),
        extra="azure",
        library="azure-identity",
        advice=_ON_AZURE,
    ),
}


def is_namesake(name: str, table: dict[str, Any]) -> bool:
    """A table with a cloud's name, an address and no place is any Chat server, as the first release took it to be."""
    return name in CLOUDS and "base_url" in table and table.keys().isdisjoint(_PLACE_KEYS)


def located(row: dict[str, Any]) -> dict[str, Any]:
    """A provider's table, with the whole base URL if it is a cloud's."""
    cloud = CLOUDS.get(str(row.get("cloud")))
    place = f"providers.{row['name']}"
    for key in _PLACE_KEYS:
        if key in row and not (cloud and key in cloud.needs + cloud.takes):
            raise ValueError(f"{place}.{key}: the preset {row['preset']} has no such key")
    if not cloud:
        return row
    for key in cloud.needs:
        if key not in row and not (key == "resource" and "base_url" in row):  # A resource only names the host.
            raise ValueError(f"{place}.{key}: the preset {row['preset']} needs it")
    if row.get("batch") == "provider":
        raise ValueError(f'{place}.batch: a cloud takes batches only as ordinary calls, so choose "fleet"')
    if "profile" in row:
        row = row | {"usual_key_env": None}
    base_url = row["base_url"] if "base_url" in row else f"https://{cloud.host(row)}"
    return row | {"base_url": _with_root(base_url, cloud.root) if isinstance(base_url, str) else base_url}


def _with_root(base_url: str, root: str) -> str:
    """Consoles show an endpoint with some or all of a route. A proxy's own prefix, before that, is kept."""
    url = urlsplit(base_url)
    prefix = re.split(rf"/{root.split('/')[1]}(?:/|$)", url.path)[0] if root else url.path
    return f"{url.scheme}://{url.netloc}{prefix.rstrip('/')}{root}"


def missing_extra(provider: Provider, *, has_key: bool) -> str | None:
    """A key needs no library, except on Bedrock, whose streams botocore decodes."""
    if not provider.cloud or (has_key and provider.cloud != "bedrock"):
        return None
    cloud = CLOUDS[provider.cloud]
    return None if any(distributions(name=cloud.library)) else cloud.extra
