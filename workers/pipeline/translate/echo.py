"""How a target's reasoning finds its way back: in a block or item that Kedge signs, or kept in Redis."""

import base64
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_128_digest

from shared import wire
from shared.dialects import Dialect
from shared.wire import MALFORMED, Json, objects
from workers.pipeline.fit.seals import SIGNED
from workers.pipeline.history.request import Part
from workers.pipeline.translate.call_ids import calls_in

THINKING = ("thinking", "redacted_thinking")
_KEPT_VERSION = 1


def signature(provider: str, field: str) -> str:
    """Says whose reasoning a thinking block holds, and in which field. It proves nothing, and need not."""
    return f"{SIGNED}{provider}:{field}"


def seal(block: Json, provider: str, dialect: Dialect) -> str:
    """A thinking block and its origin, as the `encrypted_content` that a Responses client echoes untouched."""
    return SIGNED + base64.urlsafe_b64encode(wire.dumps([provider, dialect.name, block])).decode()


def unseal(sealed: Any, provider: str, dialect: Dialect) -> Json | None:
    """None for reasoning that is not this provider's."""
    if not (isinstance(sealed, str) and sealed.startswith(SIGNED)):
        return None
    try:
        *origin, block = wire.loads(base64.urlsafe_b64decode(sealed.removeprefix(SIGNED)))
        return block if origin == [provider, dialect.name] and block["type"] in THINKING else None
    except MALFORMED:
        return None


def keep(dialect: Dialect, state: Any) -> Json:
    # As text, so that `Part.derive` can take it.
    return {"version": _KEPT_VERSION, dialect.name: wire.dumps_text(state)}


def states(kept: Mapping[int, Json], dialect: Dialect) -> dict[int, str]:
    return {
        i: entry[dialect.name]
        for i, entry in kept.items()
        if entry.get("version") == _KEPT_VERSION and dialect.name in entry
    }


def reply_identity(turn: Part, dialect: Dialect) -> bytes:
    """The same for a reply and for any client's echo of it."""
    return turn.derive(_identity, dialect)


def _identity(turn: Part, dialect: Dialect) -> bytes:
    return identify(turn.value if isinstance(turn.value, dict) else {}, dialect)


def identify(message: Json, dialect: Dialect) -> bytes:
    if ids := calls_in(message, dialect):
        return xxh3_128_digest(wire.dumps(ids))
    content = message.get("content")
    said = content if isinstance(content, str) else "".join(str(block.get("text") or "") for block in objects(content))
    return xxh3_128_digest(wire.dumps("".join(said.split())))
