"""Questions that an edge passes to an aggregator over pub/sub, since only that has the database.

An aggregator sends an empty message at once, so that an edge can tell a slow answer from a frozen process.
"""

import asyncio
import contextlib
import secrets
from weakref import WeakValueDictionary

import msgspec
import structlog
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from shared.config.usage import Usage
from shared.dialects.errors import Refusal
from shared.redis import keys
from shared.redis.faults import refusal_for
from shared.usage.answers import Answer, answer
from shared.usage.query import ROUTES, Query, Question
from shared.usage.sources import Sources

HEARD_SECONDS = 2
ANSWER_SECONDS = 40
RETRY_SECONDS = 0.1
QUIET_SECONDS = 10  # A subscription that has heard nothing for this long is checked.

_exports: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # A tenant's take turns, since each is large.
log = structlog.get_logger()


class Asked(msgspec.Struct):
    inbox: str
    question: Question


class Replied(msgspec.Struct):
    answer: Answer | None = None
    refusal: tuple[int, str, str | None] = (500, "The aggregator could not answer. Its log says why.", None)


async def ask(redis: Redis, question: Question, *, is_expected: bool) -> Answer | None:
    """None if no aggregator answers. One that is expected is given a moment to start. Raises `Refusal`."""
    inbox = keys.inbox(f"question-{secrets.token_hex(8)}")
    asked = msgspec.msgpack.encode(Asked(inbox, question))
    try:
        async with asyncio.timeout(HEARD_SECONDS) as deadline, redis.pubsub() as subscription:
            await subscription.subscribe(inbox)
            await _next(subscription, "subscribe")
            while not await redis.publish(keys.QUESTIONS, asked):
                if not is_expected:
                    return None
                await asyncio.sleep(RETRY_SECONDS)
            while not (message := await _next(subscription, "message")):
                deadline.reschedule(asyncio.get_running_loop().time() + ANSWER_SECONDS)
    except TimeoutError:
        return None
    replied = msgspec.msgpack.decode(message, type=Replied)
    if not replied.answer:
        status, text, code = replied.refusal
        raise Refusal(status, text, code=code)
    return replied.answer


async def serve(sources: Sources, settings: Usage) -> None:
    async with asyncio.TaskGroup() as replying:
        while True:
            with contextlib.suppress(RedisError, TimeoutError):
                async with sources.redis.pubsub() as subscription:
                    await subscription.subscribe(keys.QUESTIONS)
                    while True:
                        replying.create_task(_reply(await _next_question(subscription), sources, settings))
            await asyncio.sleep(RETRY_SECONDS)


async def _next_question(subscription: PubSub) -> bytes:
    """Raises `TimeoutError` if the connection has died without a word."""
    while True:
        message = await subscription.get_message(timeout=QUIET_SECONDS)
        if not message:
            await subscription.subscribe(keys.QUESTIONS)
            message = await subscription.get_message(timeout=QUIET_SECONDS)
        if not message:
            raise TimeoutError
        if message["type"] == "message":
            return bytes(message["data"])


async def _next(subscription: PubSub, kind: str) -> bytes:
    while True:
        message = await subscription.get_message(timeout=ANSWER_SECONDS)
        if message and message["type"] == kind:
            return bytes(message["data"])


async def _reply(message: bytes, sources: Sources, settings: Usage) -> None:
    with contextlib.suppress(RedisError, msgspec.DecodeError):
        asked = msgspec.msgpack.decode(message, type=Asked)
        if asked.question.route in ROUTES:  # A newer edge may know more.
            await sources.redis.publish(asked.inbox, b"")
            replied = await _replied(asked.question, sources, settings)
            await sources.redis.publish(asked.inbox, msgspec.msgpack.encode(replied))


async def _replied(question: Question, sources: Sources, settings: Usage) -> Replied:
    try:
        query = Query(question, settings)
        is_export = query.format == "csv"
        async with _exports.setdefault(question.tenant, asyncio.Lock()) if is_export else contextlib.nullcontext():
            return Replied(await answer(query, sources, has_database=True))
    except Refusal as raised:
        refusal = raised
    except RedisError as fault:
        refusal = refusal_for(fault)
    except Exception:  # No question may stop the counting.
        log.exception("usage question failed", route=question.route)
        return Replied()
    return Replied(refusal=(refusal.status, refusal.message, refusal.code))
