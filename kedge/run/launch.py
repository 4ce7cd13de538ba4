"""From a client's row and the user's environment to the command and environment that start it. No I/O."""

import json
from collections.abc import Mapping
from string import Template
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from kedge.run.clients import Client
from kedge.run.session import Session

NO_KEY = "kedge_none"  # Clients insist on a key. With this prefix, the gateway passes it to no provider.
OPENCODE_CONFIG = "OPENCODE_CONFIG_CONTENT"


class Launch(NamedTuple):
    arguments: list[str]
    env: dict[str, str]


def prepare(client: Client, session: Session, env: Mapping[str, str], *, is_logged_in: bool) -> Launch:
    """Raises `ValueError`, with a message for the user."""

    def filled(text: str) -> str:
        return Template(text).substitute(url=session.url, tags=session.tags_header)

    ready = {**client.defaults, **_models(client, session, env, is_logged_in), **env}
    ready |= {name: filled(text) for name, text in client.variables.items()}
    ready |= {name: _with_headers(env.get(name, ""), session.headers) for name in client.header_variables}
    ready |= {"KEDGE_URL": session.url, "KEDGE_KEY": session.key}
    ready |= _past_proxies(session.url, env)
    if not is_logged_in:
        ready |= _keys(client, session, env)
    if client.opencode_config:
        ready[OPENCODE_CONFIG] = _opencode_config(session, env.get(OPENCODE_CONFIG) or "{}")
    uses_key = not is_logged_in and any(map(ready.get, client.key_variables))
    arguments = [*client.arguments, *(client.key_arguments if uses_key else client.login_arguments)]
    return Launch(list(map(filled, arguments)), ready)


def _keys(client: Client, session: Session, env: Mapping[str, str]) -> dict[str, str]:
    """Where the gateway has only the caller's key to go on, the client is left to find or ask for one."""
    return {
        name: session.key or NO_KEY
        for name, vendor in client.key_variables.items()
        if not env.get(name) and (session.has_key_for(vendor) or session.models)
    }


def _models(client: Client, session: Session, env: Mapping[str, str], is_logged_in: bool) -> dict[str, str]:
    has_credential = is_logged_in or any(map(env.get, client.key_variables))
    return {
        name: model
        for name, (vendor, model) in client.model_defaults.items()
        if session.allows(model) and (has_credential or session.has_key_for(vendor) or session.lists(model))
    }


def _with_headers(lines: str, headers: Mapping[str, str]) -> str:
    """The user's own headers stay, and so do their tags."""
    kept = []
    ours = dict(headers)
    for line in filter(str.strip, lines.splitlines()):
        name, _, value = map(str.strip, line.partition(":"))
        if name.lower() == "x-kedge-tags":
            ours["x-kedge-tags"] = f"{value},{ours['x-kedge-tags']}"
        elif name.lower() not in ours:
            kept.append(line)
    return "\n".join([*kept, *(f"{name}: {value}" for name, value in ours.items())])


def _past_proxies(url: str, env: Mapping[str, str]) -> dict[str, str]:
    """`kedge run` has reached the gateway with no proxy, and a proxy could not reach one on loopback."""
    has_proxy = any(value for name, value in env.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy"))
    exempt = env.get("no_proxy") or env.get("NO_PROXY")
    if not has_proxy or exempt == "*":
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [exempt, urlsplit(url).hostname])))


def _opencode_config(session: Session, theirs: str) -> str:
    """The two vendors, and a provider `kedge` that has the gateway's own model names."""
    options = {"baseURL": f"{session.url}/v1", "headers": session.headers}
    providers: dict[str, Any] = {"anthropic": {"options": options}, "openai": {"options": options}}
    if names := [name for name in session.models if "*" not in name]:
        providers["kedge"] = {
            "npm": "@ai-sdk/openai-compatible",
            "name": "Kedge",
            "options": options,
            "models": {name: {} for name in names},
        }
    try:
        return json.dumps(_merged(json.loads(theirs), {"provider": providers}))
    except ValueError as fault:
        raise ValueError(f"Kedge adds to {OPENCODE_CONFIG}, so it must be plain JSON: {fault}") from None


def _merged(theirs: Any, ours: Any) -> Any:
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ours
    return theirs | {name: _merged(theirs.get(name), value) for name, value in ours.items()}
