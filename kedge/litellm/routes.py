"""LiteLLM's model groups, fallbacks and aliases, as Kedge's `models` and `providers` tables."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from kedge.litellm.deployments import Deployment
from kedge.litellm.report import Report
from kedge.litellm.source import NotCarried, Table
from shared.config.models import target_name
from shared.config.patterns import best_match
from shared.dialects import DIALECTS

ROUTINGS = {
    "simple-shuffle": "spread",
    "least-busy": "spread",
    "usage-based-routing": "spread",
    "usage-based-routing-v2": "spread",
    "cost-based-routing": "least-cost",
}
_VENDORS = {dialect.vendor for dialect in DIALECTS.values()}


class Routes:
    def __init__(self, groups: dict[str, list[Deployment]], report: Report) -> None:
        self._groups = groups
        self._report = report
        self.providers: dict[str, dict[str, Any]] = {}

    def models(self, router: Table, module: Table) -> dict[str, dict[str, Any]]:
        """Fallbacks and aliases may stand in `router_settings` or in `litellm_settings`."""
        strategy = router.text("routing_strategy") or "simple-shuffle"
        if strategy not in ROUTINGS:
            self._report.setting_left_out("router_settings.routing_strategy", reason="pools use `spread` instead")
        tables = (router, module)
        fallbacks = _by_name(tables, "fallbacks")
        defaults = [str(name) for table in tables for name in table.items("default_fallbacks")]
        defaults = fallbacks.pop("*", defaults)
        larger = _by_name(tables, "context_window_fallbacks")
        aliases = dict(_aliases(router.table("model_group_alias"), module.table("model_alias_map")))
        models = {}
        for name in dict.fromkeys([*self._groups, *aliases, *fallbacks, *larger]):
            own = aliases.get(name, name)
            if not (group := self._group(own)):
                self._report.model_left_out(name, "its alias or fallbacks name no model that was carried over")
                continue
            usual = [] if group[0].is_embedding else defaults
            spares = fallbacks.get(name, fallbacks.get(own, usual)) + larger.get(name, larger.get(own, []))
            if own in larger:
                self._report.changed("A fallback for long prompts now serves during outages too", name)
            models[name] = self._model(name, own, spares, ROUTINGS.get(strategy, "spread"))
        return models

    def _model(self, name: str, own: str, spares: list[str], routing: str) -> dict[str, Any]:
        pool = _distinct(self._targets(own, is_asked=own == name))
        for spare in spares:
            if not self._group(spare):
                self._report.setting_left_out("fallbacks", name, f"{spare} was not carried over")
        targets = _distinct([*pool, *(target for spare in spares for target in self._targets(spare, is_asked=False))])
        is_shared = len(pool) > 1 and len({each.order for each in self._group(own)}) == 1
        if is_shared and len(targets) > len(pool):
            self._report.changed(
                'A pool with fallbacks is tried in order. To share its load, drop them and set "spread"', name
            )
        return ({"routing": routing} if is_shared and targets == pool else {}) | {"targets": targets}

    def _group(self, name: str) -> list[Deployment]:
        return best_match(self._groups, name) or []

    def _targets(self, name: str, *, is_asked: bool) -> Iterator[dict[str, Any]]:
        """A placeholder stands for the name that the client asked, so under any other name it is filled in."""
        for each in sorted(self._group(name), key=lambda each: (each.order is None, each.order)):
            model = each.target["model"] if is_asked else target_name(each.target["model"], name)
            yield {"provider": self._provider_name(each)} | each.target | {"model": model}

    def _provider_name(self, deployment: Deployment) -> str:
        """Never a vendor's own name, under which its key would pay for every model that the config does not list."""
        for name, provider in self.providers.items():
            if provider == deployment.provider:
                return name
        stem = deployment.prefix
        names = (stem if number == 1 and stem not in _VENDORS else f"{stem}-{number}" for number in count(1))
        name = next(name for name in names if name not in self.providers)
        self.providers[name] = deployment.provider
        return name


def _by_name(tables: Sequence[Table], key: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in (entry for table in tables for entry in table.items(key)):
        if not (isinstance(entry, dict) and all(isinstance(names, list) for names in entry.values())):
            raise NotCarried(f"write each of {key} as {{MODEL: [OTHER, ...]}}")
        for name, names in entry.items():
            found.setdefault(str(name), list(map(str, names)))
    return found


def _aliases(*tables: Table) -> Iterator[tuple[str, str]]:
    for table in tables:
        for alias, model in table.left.items():
            yield alias, str(model.get("model") if isinstance(model, dict) else model)


def _distinct(targets: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    listed = list(targets)
    return [target for index, target in enumerate(listed) if target not in listed[:index]]
