"""Clients differ on whether a base URL ends in /v1, so a provider's route answers with none, one or two."""

from collections.abc import Iterable

from aiohttp import web

from shared.dialects import VERSION_PREFIX


def with_any_prefix(routes: Iterable[web.RouteDef]) -> list[web.RouteDef]:
    return [
        web.route(route.method, VERSION_PREFIX * count + route.path.removeprefix(VERSION_PREFIX), route.handler)
        for route in routes
        for count in (1, 0, 2)
    ]
