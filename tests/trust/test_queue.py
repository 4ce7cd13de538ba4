"""The queue, with an edge and workers in this process, so that single notes can be lost, forged or held up."""

import asyncio
import random
import socket
import time

import msgspec
import pytest

from edge import app, dispatch
from shared import sse
from shared.config.settings import Config
from shared.queue import protocol
from shared.queue.protocol import Alive, Cancel, Envelope, Frame, Gone, Pieces, Pull, Started, Ticket
from shared.queue.pubsub import PubSub, read_notes
from shared.redis import keys
from shared.redis.store import Store
from shared.server import role
from tests.fleet import free_port
from tests.trust.client import Client, question, until
from workers.queue import intake

pytestmark = pytest.mark.real_redis
DELTA = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "x" * 100_000}}
QUEUE_LENGTH = 500
STREAM = question("messages", stream=True)


class Rig:
    def __init__(self, redis_url):
        self.url, self.port, self.answered = redis_url, free_port(), 0
        self.config = Config(limits={"queue_length": QUEUE_LENGTH, "queue_wait_seconds": 10, "drain_seconds": 0})
        self.store, self.tasks = Store(redis_url), []

    async def start(self, name, serve):
        store = Store(self.url)
        process = role.Process(
            self.config, role.Launch(self.url, port=self.port), store, PubSub(store, name), asyncio.Event()
        )

        async def run():
            try:
                async with role.background(process.pubsub.listen()):
                    await serve(process)
            finally:
                await store.close()

        self.tasks.append(asyncio.create_task(run()))
        await process.pubsub.listening.wait()
        return process.pubsub

    async def another_edge(self):
        """One with the config as it is now. Gives its URL."""
        self.port = free_port()
        await self.start("edge", app.serve)
        await until(self._is_listening)
        return f"http://127.0.0.1:{self.port}"

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    async def worker(self):
        async def serve(process):
            taker = intake.Intake(process, self.answer)
            async with role.background(taker.beat()):
                await taker.take_calls()

        return await self.start("worker", serve)

    async def answer(self, envelope, body, line):
        """Ten events of two frames each, which is four times the window."""
        self.answered += 1
        line.started(True)
        await line.send(b"", last=False, status=200, headers={"content-type": "text/event-stream"})
        for number in range(10):
            await line.send(sse.named(DELTA).encode(), last=number == 9)

    async def ticket(self):
        """Take the next ticket as a worker does."""
        await self.store.ask("XGROUP", "CREATE", keys.TICKETS, protocol.GROUP, "0", "MKSTREAM")
        read = ("XREADGROUP", "GROUP", protocol.GROUP, protocol.GROUP, "BLOCK", 2500, "STREAMS", keys.TICKETS, ">")
        [(_, [(entry, fields)])] = await self.store.ask(*read)
        return entry, intake.read_ticket(fields[1])


@pytest.fixture
async def rig(redis_url, monkeypatch):
    monkeypatch.setattr(protocol, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(intake, "UNCLAIMED_MS", 200)
    rig = Rig(redis_url)
    await rig.store.ask("SET", keys.WORKER_ALIVE, 1)
    rig.edge = await rig.start("edge", app.serve)
    yield rig
    for task in rig.tasks:
        task.cancel()
    await asyncio.wait(rig.tasks)
    await rig.store.close()


@pytest.fixture
async def client(rig):
    async with Client(f"http://127.0.0.1:{rig.port}") as client:
        yield client


def lose(post, is_lost):
    send = post.send
    post.send = lambda receiver, note, **options: None if is_lost(note) else send(receiver, note, **options)


def is_whole(result):
    return result.normal and len(result.text) == 1_000_000


@pytest.mark.parametrize("lost", [{3}, {4}, set(range(4, 30))], ids=["an event's start", "its end", "a whole window"])
async def test_a_lost_frame_ends_the_stream_in_an_error_after_whole_events(rig, client, lost):
    lose(await rig.worker(), lambda note: isinstance(note, Frame) and note.number in lost)

    result = await asyncio.wait_for(client.call(body=STREAM), 8)

    assert "was lost" in result.error
    assert result.payloads[:-1] == [DELTA]


@pytest.mark.parametrize("lost", [None, 20])
async def test_a_large_reply_passes_through_the_edge_and_is_cut_short_if_it_breaks(rig, client, lost):
    reply = b'"%b"' % (b"x" * protocol.LARGE_BODY_BYTES)

    async def answer(envelope, body, line):
        line.started(False)
        await line.send(reply, last=True, status=200, headers={"content-type": "application/json"})

    rig.answer = answer
    lose(await rig.worker(), lambda note: isinstance(note, Frame) and note.number == lost)

    result = await client.call(body=question("messages"))

    assert (result.status, result.dropped, result.body == reply) == (200, bool(lost), not lost)


async def test_lost_acknowledgements_do_not_stall_a_stream(rig, client):
    await rig.worker()
    losses = iter([True] * 8)
    lose(rig.edge, lambda note: isinstance(note, Alive) and next(losses, False))

    assert is_whole(await asyncio.wait_for(client.call(body=STREAM), 8))


@pytest.mark.parametrize("claims", [False, True], ids=["having read the ticket", "having claimed it"])
async def test_a_call_outlives_a_worker_that_dies_before_the_provider_is_called(rig, client, claims):
    call = asyncio.create_task(client.call(body=STREAM))
    entry, ticket = await rig.ticket()
    if claims:
        claim = msgspec.msgpack.encode([Pull(ticket.call, "worker-dead", [0])])
        await rig.store.ask("PUBLISH", keys.inbox(ticket.edge), claim)
        await rig.store.ask("XDEL", keys.TICKETS, entry)
    await rig.worker()

    assert (is_whole(await call), rig.answered) == (True, 1)
    assert await rig.store.ask("XLEN", keys.TICKETS) == 0


async def test_a_call_is_not_queued_again_once_it_has_started(rig, client):
    call = asyncio.create_task(client.call(body=STREAM))
    _, ticket = await rig.ticket()
    notes = [Pull(ticket.call, "worker-dead", [0]), Started(ticket.call, "worker-dead", True)]
    await rig.store.ask("PUBLISH", keys.inbox(ticket.edge), msgspec.msgpack.encode(notes))
    await rig.worker()

    assert ((await call).status, rig.answered) == (503, 0)


async def test_a_frozen_worker_ends_its_calls_in_an_error(rig, client, monkeypatch):
    lose(await rig.worker(), lambda note: isinstance(note, Alive | Frame))
    monkeypatch.setattr(protocol, "SILENCE_SECONDS", 0.5)

    result = await asyncio.wait_for(client.call(body=STREAM), 8)

    assert (result.status, "lost touch" in result.error) == (503, True)


async def test_a_call_that_no_worker_takes_in_time_gets_503(rig):
    rig.config, rig.port = Config(limits={"queue_wait_seconds": 0.1, "drain_seconds": 0}), free_port()
    await rig.start("edge", app.serve)
    async with Client(f"http://127.0.0.1:{rig.port}") as client:
        result = await asyncio.wait_for(client.call(), 8)

    assert (result.status, result.headers["retry-after"], "is busy" in result.error) == (503, "1", True)


async def test_a_full_queue_gives_503_and_leaving_frees_a_place(rig, client):
    async def room_is(room):
        return await rig.store.ask("XLEN", keys.TICKETS) == QUEUE_LENGTH - room

    own = QUEUE_LENGTH // dispatch.MODEST_SHARE
    for _ in range(QUEUE_LENGTH - own):
        await rig.store.ask("XADD", keys.TICKETS, "*", "ticket", "")
    waiting = [asyncio.create_task(client.call(body=STREAM)) for _ in range(own)]
    await until(lambda: room_is(0))

    refused = await client.call()
    for call in waiting[1:]:
        call.cancel()
    await until(lambda: room_is(own - 1))
    await rig.worker()

    assert (refused.status, refused.headers["retry-after"], "queue is full" in refused.error) == (503, "1", True)
    assert (is_whole(await waiting[0]), rig.answered) == (True, 1)


async def test_a_ticket_of_a_later_version_is_left_for_a_newer_worker(rig, client, monkeypatch):
    monkeypatch.setattr(intake, "UNCLAIMED_MS", 60_000)
    later = msgspec.msgpack.encode(Ticket(protocol.VERSION + 1, "call", rig.edge.name, "default", 0, [], 0))
    await rig.store.ask("XADD", keys.TICKETS, "1-1", "ticket", later)  # So old that no edge can be waiting.
    entry = await rig.store.ask("XADD", keys.TICKETS, "*", "ticket", later)
    await rig.worker()

    async def is_offered():
        return await rig.store.ask("XPENDING", keys.TICKETS, protocol.GROUP, "IDLE", 60_000, entry, entry, 1)

    await until(lambda: rig.store.client.xinfo_groups(keys.TICKETS))
    await until(is_offered)
    assert (is_whole(await client.call(body=STREAM)), rig.answered) == (True, 1)
    assert [each[0] for each in await rig.store.ask("XRANGE", keys.TICKETS, "-", "+")] == [entry]


def test_a_newer_note_or_field_does_not_spoil_the_rest():
    notes = [{"type": "Newer"}, {"type": "Cancel", "call": "a", "sender": "b", "newer": 1}]

    assert read_notes(msgspec.msgpack.encode(notes)) == [Cancel("a", "b")]


def mutations(packed, count):
    chance = random.Random(7)
    for _ in range(count):
        data = bytearray(packed)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([0, 1, 1, 1, 1, 9])] = chance.randbytes(1)
        yield bytes(data)
    yield from (packed[:end] for end in range(len(packed)))
    yield b"\x81\xa1x" + b"\x91" * 100_000
    yield b"\x91" * 100_000


async def test_mangled_notes_and_tickets_harm_no_call(rig, client):
    worker = await rig.worker()
    notes = [Pull("c", "s", [0]), Pieces("c", "s", Envelope("r", "t", "chat"), [b"p"]), Started("c", "s", True)]
    notes += [Frame("c", "s", 0, b"d"), Cancel("c", "s"), Alive("", "s", {"c": 1}), Gone("", "s")]
    ticket = Ticket(protocol.VERSION, "call", rig.edge.name, "default", 5, [b"digest"], 0)
    for packed in mutations(msgspec.msgpack.encode(notes), 1500):
        for post in (rig.edge, worker):
            rig.store.tell("PUBLISH", keys.inbox(post.name), packed)
    assert is_whole(await client.call(body=STREAM))

    for packed in mutations(msgspec.msgpack.encode(ticket), 300):
        rig.store.tell("XADD", keys.TICKETS, "*", "ticket", packed)
    await rig.store.ask("PING")

    assert (is_whole(await client.call(body=STREAM)), rig.answered) == (True, 2)
    assert not any(task.done() for task in rig.tasks)


async def test_a_command_that_cannot_be_sent_fails_only_its_caller(rig):
    with pytest.raises(UnicodeEncodeError):
        await rig.store.ask("GET", "\ud800")

    assert await rig.store.ask("PING") == b"PONG"


async def test_a_busy_process_does_not_take_redis_for_frozen(rig):
    link = rig.store.link(timeout_seconds=1)
    asking = link.ask("PING")
    await asyncio.sleep(0)
    time.sleep(1.1)

    assert await asking == b"PONG"
    link.close()
