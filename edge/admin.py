"""The routes for running a team: keys, budgets, reloading, and who the caller is."""

import asyncio
from codecs import BOM_UTF8
from typing import Any

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import ValidationError

from edge.survey import Survey
from shared.config.settings import Config, describe
from shared.config.tenants import ClientKey, KeyTerms, allows
from shared.dialects import DIALECTS
from shared.dialects.errors import Refusal
from shared.queue.protocol import Reload, Reloaded
from shared.server import refusals
from shared.server.access import CALLER, Caller, holds_key, key_hash, new_key, require_admin
from shared.server.budgets import balances
from shared.server.client_keys import StoredKey
from shared.server.role import Process

RELOAD_SECONDS = 10
NO_KEYS = (
    "Kedge has no client keys, so it admits any local caller. Put an admin's in the config first: `kedge key new`."
)
VOLATILE = "Kedge runs on fakeredis, so this key will not survive a restart."
_OF_STORED_KEYS = dict.fromkeys(("created_at", "created_by", "revoked_at", "revoked_by"))
log = structlog.get_logger()


class Admin:
    def __init__(self, process: Process, survey: Survey) -> None:
        self._process = process
        self._keys = process.keys
        self._survey = survey

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/whoami", self._whoami),
            web.get("/v1/keys", self._list_keys),
            web.post("/v1/keys", self._make_key),
            web.delete("/v1/keys/{id}", self._revoke_key),
            web.get("/v1/budgets", self._budgets),
            web.get("/v1/refusal", self._refusal),
            web.post("/v1/reload", self._reload),
        ]

    async def _whoami(self, request: web.Request) -> web.Response:
        caller = request[CALLER]
        tenants = sorted(self._process.config.tenant_names | {caller.tenant}) if caller.admin else [caller.tenant]
        key = self._describe(caller.key) if caller.key else None
        identity = {"tenant": caller.tenant, "admin": caller.admin, "key": key, "tenants": tenants}
        banner = self._process.config.usage.dashboard_banner
        return _answer(identity | _reach(self._process.config, caller) | {"banner": banner})

    async def _list_keys(self, request: web.Request) -> web.Response:
        require_admin(request, "Listing keys")
        await self._keys.refresh()
        listed = [self._describe(key) for key in self._keys.all()]
        if request.query.get("revoked") != "true":
            listed = [key for key in listed if key["status"] != "revoked"]
        if tenant := request.query.get("tenant"):
            listed = [key for key in listed if key["tenant"] == tenant]
        return _answer({"data": listed})

    async def _make_key(self, request: web.Request) -> web.Response:
        require_admin(request, "Making a key")
        if not (maker := request[CALLER].key):
            raise Refusal(409, NO_KEYS)
        secret = new_key()
        key = await self._keys.add(await self._terms(request), key_hash(secret), maker.id)
        _log_change("key made", key, maker)
        warning = VOLATILE if self._process.launch.volatile else None
        return _answer(self._describe(key) | {"key": secret, "warning": warning}, status=201)

    async def _revoke_key(self, request: web.Request) -> web.Response:
        require_admin(request, "Revoking a key")
        await self._keys.refresh()
        key = self._keys.by_id(request.match_info["id"])
        revoker = request[CALLER].key
        if not (key and revoker):
            raise Refusal(404, "No key has that id. `kedge key list` and GET /v1/keys show the ids.")
        if not isinstance(key, StoredKey):
            raise Refusal(409, f"This key is in the config. Take out the hash that begins {key.hash[:19]}, and reload.")
        if not key.revoked_at:
            key = await self._keys.revoke(key, revoker.id)
            _log_change("key revoked", key, revoker)
        return _answer(self._describe(key))

    async def _budgets(self, request: web.Request) -> web.Response:
        """A member sees the two that hold for its own calls."""
        caller = request[CALLER]
        await self._keys.refresh()
        found = await balances(self._process)
        if caller.key and not caller.admin:
            own = ("", caller.key.id)
            found = [each for each in found if each.budget.tenant == caller.tenant and each.budget.key in own]
        return _answer({"data": [balance.describe() for balance in found]})

    async def _refusal(self, request: web.Request) -> web.Response:
        caller = request[CALLER]
        return _answer(await refusals.latest(self._process.store, caller.tenant, caller.key.id if caller.key else ""))

    async def _reload(self, request: web.Request) -> web.Response:
        require_admin(request, "Reloading the config")
        key = request[CALLER].key
        log.info("reload asked for", by=key.id if key else None)
        answers, silent = await self._survey.ask(Reload, Reloaded, RELOAD_SECONDS)
        data = [
            {"process": answer.sender, "fault": answer.fault or None, "needs_restart": answer.needs_restart}
            for answer in answers
        ]
        return _answer({"data": data, "unanswered": silent})

    async def _terms(self, request: web.Request) -> KeyTerms:
        config = self._process.config
        try:
            body = await asyncio.wait_for(request.read(), config.limits.slow_client_seconds)
            terms = KeyTerms.model_validate_json(body.removeprefix(BOM_UTF8))
        except ValidationError as fault:
            raise Refusal(400, describe(fault).removeprefix(": ")[:1000]) from None
        except (TimeoutError, web.RequestPayloadError, HttpProcessingError):
            raise Refusal(400, "The body is cut short, or does not match its content-encoding.") from None
        if terms.tenant not in config.tenant_names:
            known = ", ".join(sorted(config.tenant_names))[:500]
            advice = f"Choose one that it has ({known}), or add this one to the gateway's --config file and reload."
            raise Refusal(400, f"tenant: the config has no [tenants.{terms.tenant}]. {advice}")
        if not (terms.name.strip() and terms.name.isprintable()):
            raise Refusal(400, "name: give 1 to 128 printable characters.")
        if holds_key(terms.model_dump_json()):
            raise Refusal(400, "A name or tag must not hold a Kedge key.")
        if terms.has_ended:
            raise Refusal(400, "expires_at: give a time in the future, such as 2030-01-31T00:00:00Z.")
        return terms

    def _describe(self, key: ClientKey) -> dict[str, Any]:
        facts = _OF_STORED_KEYS | key.model_dump(mode="json", exclude={"hash"})
        source = "api" if isinstance(key, StoredKey) else "config"
        facts["admin"] = self._process.config.is_admin(key)
        return {"id": key.id, "status": _status(key), "source": source} | facts


def _status(key: ClientKey) -> str:
    if isinstance(key, StoredKey) and key.revoked_at:
        return "revoked"
    return "expired" if key.has_ended else "active"


def _log_change(event: str, key: ClientKey, by: ClientKey) -> None:
    log.info(event, key=key.id, tenant=key.tenant, name=key.name, by=by.id, by_tenant=by.tenant, by_name=by.name)


def _reach(config: Config, caller: Caller) -> dict[str, Any]:
    """What `kedge run` needs in order to set a client up."""
    tenant = config.tenant(caller.tenant)
    of_key = caller.key.models if caller.key else ("*",)
    vendors = {dialect.vendor: config.providers[dialect.vendor] for dialect in DIALECTS.values()}
    return {
        "models": [name for name in config.models if "*" in name or (tenant.allows(name) and allows(of_key, name))],
        "tenant_models": tenant.models,
        "keyed_vendors": [name for name, provider in vendors.items() if provider.api_key or provider.api_key_env],
    }


def _answer(body: dict[str, Any], status: int = 200) -> web.Response:
    return web.json_response(body, status=status, headers={"cache-control": "no-store"})
