"""What stands in for the parts of a request that a transcript lacks, or that the simulator cannot count."""

from kedge.replay.recorded import Notes
from kedge.simulator import Model, Rejected
from shared import wire
from shared.dialects import DialectName
from shared.usage.record import Tokens
from shared.wire import Json

USUAL_HEAD_TOKENS = 15_000
HEAD_STEP_TOKENS = 500
CIPHERTEXT_FIELDS = ("signature", "encrypted_content")
CIPHERTEXT_CHARACTERS = 16
NO_HEAD = (
    "Where a transcript lacks its system prompt or tools, filler stood in, sized from its first recorded usage "
    f"(or {USUAL_HEAD_TOKENS:,} tokens). It never changes, and filler of one size is shared between conversations."
)


def text(tokens: int) -> str:
    return " the" * tokens


def missing_tokens(dialect: DialectName, body: Json, usage: Tokens | None, notes: Notes) -> int:
    """How much more the provider counted than this body holds."""
    notes.assumed.add(NO_HEAD)
    if not usage or not usage.prompt:
        return USUAL_HEAD_TOKENS
    try:
        known = Model("none", checks_history=False).serve(dialect, body, 0).total
    except (Rejected, *wire.MALFORMED):  # The call itself will be skipped for this.
        return USUAL_HEAD_TOKENS
    return HEAD_STEP_TOKENS * max(0, round((usage.prompt - known) / HEAD_STEP_TOKENS))


def without_ciphertext(block: Json) -> Json:
    """The simulator would bill all of it as text."""
    return block | {name: str(block[name])[:CIPHERTEXT_CHARACTERS] for name in CIPHERTEXT_FIELDS if block.get(name)}
