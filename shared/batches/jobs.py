"""A batch's arq job, and its caller's headers, which are stored only encrypted."""

import base64
import hashlib
import time

import msgspec
from arq.constants import job_key_prefix
from arq.jobs import serialize_job
from cryptography.fernet import Fernet, InvalidToken

from shared.batches.records import DAY, VERSION, Batch
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.redis.link import Command

FUNCTION = "batch"
GRACE_SECONDS = DAY  # How long past a batch's expiry a provider may still hand in results.


def queueing(batch: Batch, envelope: Envelope, secret: str | None) -> list[Command]:
    """What arq's `enqueue_job` sends, as commands, so that a batch and its job are stored together or not at all."""
    now = int(time.time() * 1000)
    arguments = (VERSION, batch.tenant, batch.id)
    job = serialize_job(FUNCTION, arguments, {}, None, now, serializer=msgspec.msgpack.encode)
    sealed = _cipher(secret).encrypt(msgspec.msgpack.encode(envelope))
    return [
        ("SET", batch.key("caller"), sealed, "EXAT", int(batch.expires_at + GRACE_SECONDS)),
        ("SET", job_key_prefix + batch.id, job, "EXAT", batch.kept_until),
        ("ZADD", keys.BATCH_JOBS, now, batch.id),
    ]


def unseal(sealed: bytes | None, secret: str | None) -> Envelope | None:
    try:
        return msgspec.msgpack.decode(_cipher(secret).decrypt(sealed or b""), type=Envelope)
    except InvalidToken:
        return None


def _cipher(secret: str | None) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"kedge batches\n{secret or ''}".encode()).digest()))
