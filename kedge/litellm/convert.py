"""A whole LiteLLM config as a Kedge config. No I/O."""

from collections.abc import Mapping
from typing import Any

from kedge.litellm import deployments
from kedge.litellm.deployments import Deployment
from kedge.litellm.hosts import HOSTS
from kedge.litellm.report import Report
from kedge.litellm.routes import Routes
from kedge.litellm.source import FROM_VARIABLE, NotCarried, Table
from shared.server.access import key_hash

SHORTEST_MASTER_KEY = 24  # Its hash is a fast one, so a short key could be guessed from the config.
# LiteLLM's key, and Kedge's table and key.
NUMBERS = {
    "num_retries": ("failover", "retries"),
    "cooldown_time": ("failover", "cooldown_seconds"),
    "request_timeout": ("limits", "provider_silence_seconds"),
    "timeout": ("limits", "provider_silence_seconds"),
}
SECTIONS = ("litellm_settings", "router_settings", "general_settings")


def convert(source: dict[str, Any], env: Mapping[str, str], report: Report) -> dict[str, Any]:
    """Raises `NotCarried` where the file's own structure is at fault."""
    in_file = Table(source.get("environment_variables"), "environment_variables", env).left
    stated = {name: str(value) for name, value in in_file.items() if not str(value).startswith(FROM_VARIABLE)}
    top = Table(source, "the file", {**env, **stated})
    if not top.left.get("model_list"):
        raise NotCarried("it has no model_list. Models that are kept in LiteLLM's database cannot be imported")
    sections = {name: top.table(name) for name in SECTIONS}
    module, router, general = sections.values()
    routes = Routes(_groups(top, report), report)
    models = routes.models(router, module)
    config = _numbers(sections, report) | {"providers": routes.providers, "models": models} | _keys(general, report)
    for name, table in sections.items():
        for key in table.left:
            report.setting_left_out(f"{name}.{key}")
    for key in top.left:
        report.setting_left_out(key)
    _say_what_providers_need(routes.providers, report)
    return config


def _groups(top: Table, report: Report) -> dict[str, list[Deployment]]:
    listed = [Table(each, "each of credential_list", top.variables) for each in top.items("credential_list")]
    credentials = {each.text("credential_name"): each.table("credential_values").left for each in listed}
    groups: dict[str, list[Deployment]] = {}
    for number, keys in enumerate(top.items("model_list"), 1):
        name = f"entry {number}"
        try:
            entry = Table(keys, "each entry", top.variables)
            if not (given := entry.text("model_name")):
                raise NotCarried("it has no model_name")
            name = given
            deployment = _deployment(name, entry, credentials, report)
        except NotCarried as reason:
            report.model_left_out(name, str(reason))
        else:
            groups.setdefault(name, []).append(deployment)
    return groups


def _deployment(name: str, entry: Table, credentials: dict[str, dict[str, Any]], report: Report) -> Deployment:
    params = entry.table("litellm_params")
    info = entry.table("model_info")
    if credential := params.text("litellm_credential_name"):
        if credential not in credentials:
            raise NotCarried(f"credential_list has no {credential}")
        params.left = credentials[credential] | params.left
    deployment = deployments.read(name, params, info)
    for path, table in {"model_list": entry, "litellm_params": params, "model_info": info}.items():
        for key in table.left:
            report.setting_left_out(f"{path}.{key}", name)
    if "*" in name and HOSTS[deployment.prefix].only:
        report.changed("Of the models that these names match, Kedge calls only Claude", name)
    return deployment


def _numbers(sections: dict[str, Table], report: Report) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for section, table in sections.items():
        for theirs, (name, ours) in NUMBERS.items():
            try:
                number = table.number(theirs)
                if number == 0 and ours != "retries":
                    raise NotCarried("Kedge needs more than 0")
            except NotCarried as reason:
                report.setting_left_out(f"{section}.{theirs}", reason=str(reason))
                continue
            if number is not None:
                config.setdefault(name, {})[ours] = int(number) if ours == "retries" or number.is_integer() else number
    return config


def _keys(general: Table, report: Report) -> dict[str, Any]:
    try:
        master_key = general.text("master_key", "LITELLM_MASTER_KEY")
        if 0 < len(master_key) < SHORTEST_MASTER_KEY:
            raise NotCarried(f"it has under {SHORTEST_MASTER_KEY} characters")
    except NotCarried as reason:
        report.setting_left_out("general_settings.master_key", reason=str(reason))
        master_key = ""
    if not master_key:
        report.changed("With no client keys, Kedge serves only this machine. Add one: kedge key new team --admin")
        return {}
    report.changed("The master key works as an admin's. For each virtual key, make a new one with `kedge key create`")
    return {"keys": [{"tenant": "team", "name": "master key", "admin": True, "hash": key_hash(master_key)}]}


def _say_what_providers_need(providers: dict[str, dict[str, Any]], report: Report) -> None:
    if variables := sorted({provider["api_key_env"] for provider in providers.values() if "api_key_env" in provider}):
        report.changed(f"`kedge check` and the workers need these variables: {', '.join(variables)}")
    for name, provider in providers.items():
        if "api_key" in provider or "headers" in provider:
            report.changed("The config holds keys or headers as plain text, so keep it private", name)
