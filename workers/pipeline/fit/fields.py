"""Fields and betas that a target refuses, or knows by another name. A path has dots, and passes through lists."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from xxhash import xxh3_128_hexdigest

from shared import wire
from shared.config.providers import Provider
from workers.pipeline.history.request import TURNS, Part, Request


def rename(request: Request, provider: Provider) -> Request:
    for old, new in provider.renamed_fields.items():
        if old in request.fields:
            value = request.fields[old if request.get(new) is None else new]
            request = request.without(old).setting(**{new: value})
    return request


def shorten_ids(request: Request, provider: Provider) -> Request:
    for name, longest in provider.longest_ids.items():
        if isinstance(value := request.get(name), str) and len(value) > longest:
            request = request.setting(**{name: xxh3_128_hexdigest(wire.dumps(value))[:longest]})
    return request


def drop(request: Request, paths: Iterable[str], dropped: list[str]) -> Request:
    for path in sorted(paths):
        name, _, rest = path.partition(".")
        part = request.fields.get(name)
        if part is None or (path == "temperature" and part.value == 1):  # Every model takes the default.
            continue
        if part is TURNS:
            turns = [turn.derive(_pruned, rest) for turn in request.turns]
            if not any(turns):
                continue
            request = request.with_turns(new or old for new, old in zip(turns, request.turns, strict=True))
        elif not rest:
            request = request.without(name)
        elif pruned := part.derive(_pruned, rest):
            request = request.setting(**{name: pruned}) if pruned.value else request.without(name)
        else:
            continue
        dropped.append(path)
    return request


def _pruned(part: Part, path: str) -> Part | None:
    """None if it has nothing there."""
    value = without(part.value, path)
    return None if value == part.value else Part(value)


def without(value: Any, path: str) -> Any:
    name, _, rest = path.partition(".")
    if isinstance(value, list):
        return [without(item, path) for item in value]
    if not isinstance(value, dict) or name not in value:
        return value
    return value | {name: without(value[name], rest)} if rest else {key: value[key] for key in value if key != name}


def read(request: Request, path: str) -> Any:
    name, _, key = path.partition(".")
    value = request.get(name)
    if not key:
        return value
    return value.get(key) if isinstance(value, dict) else None


def asks_for_usage(request: Request) -> bool:
    """Whether a Chat stream is to end with its token counts."""
    return bool(read(request, "stream_options.include_usage"))


def write(request: Request, path: str, value: Any) -> Request:
    """For a path of one or two steps."""
    name, _, key = path.partition(".")
    outer = request.get(name)
    return request.setting(**{name: (outer if isinstance(outer, dict) else {}) | {key: value} if key else value})


def override(request: Request, values: Mapping[str, Any], dropped: list[str]) -> Request:
    """None takes a field out. A default that is overridden is named too: the client may be counting on it."""
    for path, value in values.items():
        if read(request, path) == value:
            continue
        dropped.append(path)
        request = drop(request, [path], []) if value is None else write(request, path, value)
    return request


def betas(given: str, provider: Provider) -> str:
    """The value of `anthropic-beta`, with those that the target takes."""
    if not (provider.refused_betas or provider.renamed_betas or provider.allowed_betas is not None):
        return given
    names = dict.fromkeys(provider.renamed_betas.get(name, name) for name in given.replace(",", " ").split())
    return ",".join(name for name in names if takes_beta(provider, name))


def takes_beta(provider: Provider, name: str) -> bool:
    is_allowed = provider.allowed_betas is None or _is_listed(name, provider.allowed_betas)
    return (is_allowed and not _is_listed(name, provider.refused_betas)) or _is_listed(name, provider.extra_betas)


def refused(provider: Provider) -> frozenset[str]:
    of_betas = (paths for beta, paths in provider.beta_fields.items() if not takes_beta(provider, beta))
    return provider.refused_fields.union(*of_betas)


def unserved(request: Request, provider: Provider) -> str | None:
    """What the request needs that the target lacks, and that cannot be left out."""
    for path, patterns in provider.unserved.items():
        name, _, rest = path.partition(".")
        part = request.fields.get(name)
        for holder in request.turns if part is TURNS else filter(None, [part]):
            for word in holder.derive(_words_at, rest):
                if _is_listed(word, patterns):
                    return f"{path} {word}" if rest else path
    return None


def _words_at(part: Part, path: str) -> tuple[str, ...]:
    """A value that is no string is an empty word."""
    values = [part.value]
    for name in filter(None, path.split(".")):
        holders = [item for value in values for item in wire.objects(value if isinstance(value, list) else [value])]
        values = [holder.get(name) for holder in holders]
    return tuple(value[:64] if isinstance(value, str) else "" for value in values if value)


def _is_listed(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
