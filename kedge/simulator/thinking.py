"""Thinking signatures. Each one states its history and the thinking block before it, so none has to be stored."""

from kedge.simulator.prompt import THINKING, Block, digest
from kedge.simulator.rules import Rejected
from shared.wire import Json

_INVALID = "Invalid `signature` in `thinking` block"


def encrypted(thinking: str) -> str:
    """The `encrypted_content` of a reasoning item with this summary."""
    return "gAAAA" + digest(thinking).hex()


class Signer:
    """Follows one request's history, to check its thinking and then sign the reply's."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._history = b""
        self._previous = ""

    def sign(self, thinking: str) -> str:
        return self._signature(self._history.hex(), self._previous, thinking)

    def _signature(self, history: str, previous: str, thinking: str) -> str:
        return f"{history}.{previous}.{digest(f'{self._issuer} {history} {previous} {thinking}').hex()[:12]}"

    def follow(self, body: Json, blocks: list[Block], binds: bool) -> list[Block]:
        """Return the blocks that `drop_block` removes."""
        behavior = ((body.get("thinking") or {}).get("block_binding") or {}).get("prefix_mismatch_behavior")
        if binds:
            self._extend("".join(sorted(block.text(ordered=False) for block in blocks if block.level == "tools")))
        dropped = []
        for block in blocks:
            if block.part.get("type") == "thinking":
                history, previous, seal = self._open(block)
                # The first block may have lost those before it; a later one may not.
                if not binds or (history == self._history.hex() and self._previous in ("", previous)):
                    self._previous = seal
                elif behavior == "drop_block":
                    dropped.append(block)
                else:
                    raise Rejected(f"{block.where}: {_INVALID}. The block is bound to a different conversation.")
            elif binds and block.level != "tools" and block.part.get("type") not in THINKING:
                self._extend(block.text(ordered=False))
        return dropped

    def _extend(self, text: str) -> None:
        self._history = digest(text, self._history)[:6]

    def _open(self, block: Block) -> list[str]:
        signature: str = block.part.get("signature") or ""
        fields = signature.split(".")
        if len(fields) != 3 or signature != self._signature(fields[0], fields[1], block.part["thinking"]):
            raise Rejected(f"{block.where}: {_INVALID}")
        return fields
