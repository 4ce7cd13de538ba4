"""The tools of a Responses request, wherever it declares them, as one flat list of functions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from shared import wire
from shared.wire import Json, objects
from workers.pipeline.history.request import Part, Request
from workers.pipeline.translate import custom_tools
from workers.pipeline.translate.rules import Ineligible, reading, text

SEARCH = "tool_search"
_DECLARING_ITEMS = ("additional_tools", "configuration_update", "tool_search_output")
_FOUND = "kedge_found"  # On a tool or namespace that is to be deferred.
_DEFAULT_NAMESPACE = "functions"
_LONGEST_STEM = 55  # With its digest, a name has at most 64 characters.


class Declared(NamedTuple):
    """A tool as its client knows it."""

    kind: str
    name: str
    namespace: str | None = None


class Offer(NamedTuple):
    tools: Part | None  # In the form of Messages.
    declared: dict[str, Declared]  # By flat name.
    dropped: tuple[str, ...]


def flat_name(namespace: str | None, name: str) -> str:
    """It depends on nothing else, since a compaction has no tool list. The digest tells `a__b`.`c` from `a`.`b__c`."""
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return text(name)
    stem = re.sub(r"[^\w-]", "_", f"{namespace}__{text(name)}", flags=re.ASCII)
    return f"{stem[-_LONGEST_STEM:]}_{xxh3_64_hexdigest(wire.dumps([namespace, name]))[:8]}"


def offer(request: Request, *, defers: bool = False) -> Offer:
    """With `defers`, what the client's searches found stays out of the prompt's head, which is cached and signed."""
    lists = [request.fields["tools"]] if request.get("tools") else []
    lists += filter(None, [item.derive(_declared_in, defers) for item in request.turns])
    return lists[-1].derive(_offer, *lists[:-1]) if lists else Offer(None, {}, ())


def _declared_in(part: Part, defers: bool) -> Part | None:
    item = part.value
    if not isinstance(item, dict) or item.get("type") not in _DECLARING_ITEMS:
        return None
    tools = item.get("tools")
    if isinstance(tools, dict):
        tools = objects(tools.get("add")) + objects(tools.get("replace"))
    if defers and item["type"] == "tool_search_output" and item.get("execution") != "server":
        tools = [tool | {_FOUND: True} for tool in objects(tools)]
    return Part(tools) if tools else None


def _offer(last: Part, *earlier: Part) -> Offer:
    """A tool that is declared again keeps its place."""
    functions: dict[str, Json] = {}
    loaded: dict[str, Json] = {}
    declared: dict[str, Declared] = {}
    dropped = set()
    with reading("tools"):
        for namespace, tool in _flattened([tool for part in (*earlier, last) for tool in part.value]):
            kind = tool["type"]
            # Codex always offers a search of the web. A search for tools is needless where all are on offer.
            if kind.startswith("web_search") or (kind == SEARCH and tool.get("execution") != "client"):
                dropped.add(f"tools.{kind}")
                continue
            if kind not in ("function", "custom", SEARCH):
                raise Ineligible(f"holds a {kind} tool, which only a provider that speaks Responses can run")
            known = Declared(kind, SEARCH if kind == SEARCH else tool["name"], namespace)
            name = flat_name(namespace, known.name)
            declared[name] = known
            functions[name] = {"name": name} | _function(tool)
            if not tool.get(_FOUND):
                loaded[name] = functions[name]
            if tool.get("strict"):
                dropped.add("tools.strict")
    if loaded:  # Anthropic refuses a list in which all are deferred.
        functions = {
            name: loaded.get(name) or function | {"defer_loading": True} for name, function in functions.items()
        }
    return Offer(Part(list(functions.values())) if functions else None, declared, tuple(dropped))


def _flattened(tools: list[Json]) -> Iterator[tuple[str | None, Json]]:
    for tool in tools:
        if tool["type"] != "namespace":
            yield None, tool
            continue
        members = [member | {_FOUND: tool.get(_FOUND)} for member in tool["tools"]]
        if members and tool.get("description"):  # Said once, since it can be long.
            preface = f"About the {tool['name']} tools: {tool['description']}"
            members[0] = members[0] | {"description": _paragraphs(preface, members[0].get("description"))}
        yield from ((tool["name"], member) for member in members)


def _function(tool: Json) -> Json:
    if tool["type"] == "custom":
        tool = custom_tools.as_function(tool.get("description"), tool.get("format") or {})
    description = tool.get("description")
    schema = {"type": "object", **(tool.get("parameters") or {"properties": {}})}
    return ({"description": description} if description else {}) | {"input_schema": schema}


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
