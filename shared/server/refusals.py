"""Each key's latest call that one of Kedge's limits turned down. Agents hide the reason, and usage has no record."""

from shared import wire
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.redis.store import Store

KEPT_SECONDS = 86400
OF_LIMITS = (403, 429)  # The message of another status may quote the prompt.


def note(store: Store, envelope: Envelope, refusal: Refusal) -> None:
    if refusal.status in OF_LIMITS:
        facts = {"request_id": envelope.request_id, "message": refusal.message[:1000]}
        store.tell("SET", keys.REFUSAL(envelope.tenant, envelope.key), wire.dumps(facts), "EX", KEPT_SECONDS)


async def latest(store: Store, tenant: str, key_id: str) -> wire.Json:
    return dict(wire.loads(await store.ask("GET", keys.REFUSAL(tenant, key_id)) or b"{}"))
