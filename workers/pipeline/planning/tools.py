"""Gives a conversation's tools back, switched off, to a call that has dropped them, so that its prefix holds."""

from shared import wire
from shared.wire import Json
from workers.pipeline.cache import markers
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

# Anthropic defines these, but the client runs them. Any other typed tool would run on the provider.
_CLIENT_RUN = ("function", "custom", "namespace", "bash_", "text_editor_", "computer", "memory_", "local_shell")


def declared(history: History) -> bytes:
    """The client-run tools of a request, to be stored. This is a stored format."""
    request = markers.strip(history.request, None, history.declaring)
    items = [request.turns[at].value for at in history.declaring]
    return wire.dumps(
        {
            "tools": _client_run(request.get("tools") or []),
            "items": [item | {"tools": _client_run(item["tools"])} for item in items],
        }
    )


def restore(request: Request, stored: bytes) -> Request | None:
    toolset = wire.loads(stored)
    items = [Part(item) for item in toolset["items"] if item["tools"]]
    if not toolset["tools"] and not items:
        return None
    if toolset["tools"]:
        request = request.setting(tools=toolset["tools"])
    return request.setting(tool_choice=request.dialect.tools_off).with_turns([*items, *request.turns])


def _client_run(tools: list[Json]) -> list[Json]:
    return [tool for tool in tools if str(tool.get("type") or "custom").startswith(_CLIENT_RUN)]
