"""Which worker gets a call, and what one tenant leaves for another."""

# ruff: noqa: F811

import asyncio
import contextlib
import json
import random
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest
from aiohttp import StreamReader
from aiohttp.test_utils import make_mocked_request

from edge import dispatch
from edge.bodies import Bodies
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue import protocol
from shared.queue.allowance import Allowance
from shared.queue.protocol import Alive, Envelope, Offer, Pieces, Pull, Started, Ticket
from shared.redis import fullness, keys
from shared.server.access import CALLER, key_hash, new_key
from tests.crowding import filled
from tests.trust.client import Client, until
from tests.trust.test_queue import QUEUE_LENGTH, client, lose, rig  # noqa: F401
from workers.queue.fetch import Fetcher
from workers.queue.occupancy import Occupancy
from workers.sink import Collected

pytestmark = pytest.mark.real_redis
TEXT = random.Random(1).randbytes(150_000).hex()


def body(turn):
    return {"model": "m", "messages": [{"role": "user", "content": TEXT[: 200_000 + 9000 * turn]}]}


class Worker:
    """Takes down the bodies for which it would have called a provider."""

    def __init__(self, site):
        self.site, self.sent = site, []

    async def start(self):
        self.site.answer = self.answer
        self.post = await self.site.worker()
        await asyncio.sleep(0.01)
        return self

    async def answer(self, envelope, given, line):
        line.started(False)
        await line.confirm()
        self.sent.append(json.loads(given))
        await line.send(b"{}", last=True, status=200, headers={"content-type": "application/json"})


class Channel(Collected):
    def __init__(self, ticket):
        super().__init__()
        self.ticket = ticket
        self.held = contextlib.ExitStack()

    async def pull(self, indexes):
        return Pieces("call", "edge", Envelope("id", self.ticket.tenant, "messages"), [])


async def settled_status(client):
    """That of a call, once the edge's looks at Redis outweigh its earlier ones."""
    for _ in range(60):
        status = (await client.call()).status
        await asyncio.sleep(0.002)
    return status


def overhear(post, kind):
    heard = []
    lose(post, lambda note: isinstance(note, kind) and heard.append(note))
    return heard


async def test_a_conversation_stays_on_its_worker_and_sends_it_only_what_is_new(rig, client):
    workers = [await Worker(rig).start() for _ in range(2)]
    await client.call(body=body(0))
    offers, pulled = overhear(rig.edge, Offer), overhear(rig.edge, Pieces)

    for turn in range(1, 6):
        await client.call(body=body(turn))

    assert sorted((worker.sent for worker in workers), key=len) == [[], [body(turn) for turn in range(6)]]
    assert (len(offers), pulled) == (5, [])


@pytest.mark.parametrize("fault", ["dies", "does not answer"])
async def test_another_worker_takes_over_and_the_provider_is_called_once(rig, client, monkeypatch, fault):
    monkeypatch.setattr(dispatch, "OFFER_SECONDS", 0.05)
    first = await Worker(rig).start()
    await client.call(body=body(0))
    if fault == "dies":
        rig.tasks[-1].cancel()
    else:
        ticketed = overhear(first.post, Pull)
        lose(first.post, lambda note: isinstance(note, Started | Alive) and not ticketed)
    second = await Worker(rig).start()

    assert (await client.call(body=body(1))).status == 200
    assert first.sent + second.sent == [body(0), body(1)]


@pytest.mark.parametrize("is_wanted", [True, False])
async def test_after_redis_was_lost_a_call_is_retried_only_if_its_edge_still_wants_it(rig, client, is_wanted):
    tries = []
    may_retry = asyncio.Event()
    ended = asyncio.Event()

    async def answer(envelope, given, line):
        line.started(False)
        try:
            for number in range(2):
                await line.confirm()
                tries.append(number)
                await may_retry.wait()
            await line.send(b"{}", last=True, status=200, headers={"content-type": "application/json"})
        finally:
            ended.set()

    rig.answer = answer
    post = await rig.worker()
    calling = asyncio.create_task(client.call())
    await until(lambda: tries)
    lose(rig.edge, lambda note: not may_retry.is_set())
    if not is_wanted:
        rig.edge.on_lost()
    await asyncio.sleep(0.1)  # For the notes that are on their way.

    post.on_lost()
    may_retry.set()
    await ended.wait()

    assert ((await calling).status, tries) == ((200, [0, 1]) if is_wanted else (503, [0]))


async def test_a_worker_that_does_not_know_offers_gets_none(rig, client):
    worker = await Worker(rig).start()
    lose(worker.post, lambda note: isinstance(note, Pull) and setattr(note, "takes_offers", False))
    offers = overhear(rig.edge, Offer)

    for turn in range(2):
        await client.call(body=body(turn))

    assert (len(worker.sent), offers) == (2, [])


async def test_a_full_worker_serves_a_tenant_that_has_none_of_it(rig, client):
    rig.config = Config(limits={"calls_per_worker": 2, "drain_seconds": 0})
    for number in range(5):
        ticket = Ticket(protocol.VERSION, str(number), rig.edge.name, "greedy", 2, [], 0)
        await rig.store.ask("XADD", keys.TICKETS, "*", "ticket", msgspec.msgpack.encode(ticket))
    lose(rig.edge, lambda note: len(note.call) == 1)  # So that those calls hold their slots.
    await Worker(rig).start()

    assert (await asyncio.wait_for(client.call(body=body(0)), 5)).status == 200
    assert await rig.store.ask("XLEN", keys.TICKETS) == 5


@pytest.mark.parametrize(("is_admin", "status"), [(True, 200), (False, 503)])
async def test_the_last_of_redis_is_kept_from_the_tenant_that_filled_it_if_another_needs_it(
    rig, monkeypatch, is_admin, status
):
    monkeypatch.setattr(fullness, "LOOK_SECONDS", 0)
    key = new_key()
    other = {"tenant": "other", "hash": key_hash(new_key()), "admin": is_admin}
    rig.config = Config(keys=[{"tenant": "own", "hash": key_hash(key)}, other])
    await Worker(rig).start()
    ballast = keys.EDIT("other", "ballast")

    async with Client(await rig.another_edge(), key) as client, filled(rig.store.client, ballast, 0.92):
        assert await settled_status(client) == 200
        await rig.store.ask("RENAME", ballast, keys.EDIT("own", "ballast"))
        assert await settled_status(client) == status
        await asyncio.sleep(0.05)  # For the last look to end.
        await rig.store.ask("CONFIG", "SET", "maxmemory", 0)
        assert (await client.call()).status == 200


class Slow(Worker):
    """Holds each call until it is told to go on."""

    def __init__(self, site, *, lightens=False):
        super().__init__(site)
        self.lightens, self.running, self.go_on = lightens, 0, asyncio.Event()

    async def answer(self, envelope, given, line):
        line.started(False)
        if self.lightens:
            line.lightened()
        self.running += 1
        await self.go_on.wait()
        await line.send(b"{}", last=True, status=200, headers={"content-type": "application/json"})


def calls_of_almost_2_mb(client, count):
    return [asyncio.create_task(client.call(body={"text": str(number) * 1_900_000})) for number in range(count)]


async def test_a_worker_full_of_ordinary_bodies_leaves_calls_to_another(rig, client):
    rig.config = Config(limits={"bodies_mb": 4, "drain_seconds": 0})
    full = await Slow(rig).start()
    calls = calls_of_almost_2_mb(client, 5)
    await until(lambda: full.running == 2)
    await asyncio.sleep(0.2)

    other = await Worker(rig).start()
    await until(lambda: len(other.sent) == 3, seconds=5)
    full.go_on.set()

    assert [result.status for result in await asyncio.gather(*calls)] == [200] * 5
    assert full.running == 2


async def test_a_body_that_its_call_has_let_go_of_takes_no_room(rig, client):
    rig.config = Config(limits={"bodies_mb": 4, "drain_seconds": 0})
    worker = await Slow(rig, lightens=True).start()
    calls = calls_of_almost_2_mb(client, 5)

    await until(lambda: worker.running == 5, seconds=5)
    worker.go_on.set()

    assert [result.status for result in await asyncio.gather(*calls)] == [200] * 5


def admitted(occupancy, held, tenant, size):
    ticket = Ticket(protocol.VERSION, "call", "edge", tenant, size, [], 0)
    count = 0
    while occupancy.has_room(ticket):
        occupancy.enter(ticket, held)
        count += 1
    return count


def test_ordinary_bodies_that_fill_a_worker_leave_another_tenant_a_share():
    occupancy = Occupancy(Config(limits={"bodies_mb": 8}).limits)

    with contextlib.ExitStack() as held:
        assert [admitted(occupancy, held, tenant, 1 << 20) for tenant in ("greedy", "modest")] == [7, 3]
    assert admitted(occupancy, held, "greedy", 1 << 20) == 7


def test_a_worker_that_has_stopped_reading_the_queue_lets_no_small_call_overtake_it():
    occupancy = Occupancy(Config(limits={"bodies_mb": 8}).limits)
    with contextlib.ExitStack() as held:
        admitted(occupancy, held, "greedy", 1 << 20)

        assert (occupancy.free_slots, admitted(occupancy, held, "greedy", 100)) == (0, 0)


class Edge:
    """Reads bodies within 4 MB."""

    def __init__(self):
        self.bodies = Bodies(Config(limits={"bodies_mb": 4, "queue_wait_seconds": 0.05}).limits)
        self.held = contextlib.ExitStack()

    async def status(self, tenant, size, *, is_sized=True, ends=True):
        payload = StreamReader(Mock(), 1 << 30, loop=asyncio.get_running_loop())
        payload.feed_data(b"x" * size)
        if ends:
            payload.feed_eof()
        headers = {"content-type": "application/json"} | ({"content-length": str(size)} if is_sized else {})
        request = make_mocked_request("POST", "/", headers, payload=payload)
        request[CALLER] = SimpleNamespace(tenant=tenant)
        try:
            return len(await self.bodies.read(request, self.held)) and 200
        except Refusal as refusal:
            return refusal.status


async def test_an_edge_full_of_ordinary_bodies_reads_no_more_of_their_tenants():
    edge = Edge()

    assert [await edge.status("greedy", 1 << 20) for _ in range(5)] == [200] * 4 + [503]
    assert await edge.status("modest", 1 << 20) == 200
    edge.held.close()
    assert [await edge.status("greedy", 1 << 20) for _ in range(4)] == [200] * 4


async def test_a_body_of_unknown_size_counts_for_little_more_than_has_come():
    edge = Edge()
    slow = [asyncio.create_task(edge.status("own", 7, is_sized=False, ends=False)) for _ in range(8)]

    assert [await edge.status("own", 1 << 17, is_sized=False) for _ in range(10)] == [200] * 10

    for upload in slow:
        upload.cancel()
    await asyncio.wait(slow)
    edge.held.close()
    assert [await edge.status("own", 1 << 20) for _ in range(5)] == [200] * 4 + [503]


async def test_large_bodies_that_fill_a_workers_room_keep_only_their_own_tenant_waiting():
    fetcher = Fetcher(Config(limits={"large_bodies_mb": 32, "queue_wait_seconds": 0.05}))

    async def has_room(tenant):
        channel = Channel(Ticket(protocol.VERSION, "call", "edge", tenant, 10 << 20, [], 0))
        return await fetcher.make_room(channel), channel.status

    assert [await has_room("greedy") for _ in range(4)] == [(True, 0)] * 3 + [(False, 503)]
    assert await has_room("modest") == (True, 0)


async def test_a_queue_that_others_have_filled_takes_a_modest_tenants_call(rig, client):
    for _ in range(QUEUE_LENGTH):
        rig.store.tell("XADD", keys.TICKETS, "*", "ticket", "")
    call = asyncio.create_task(client.call(body=body(0)))

    async def is_queued():
        return await rig.store.ask("XLEN", keys.TICKETS) == QUEUE_LENGTH + 1

    await until(is_queued, seconds=5)
    call.cancel()


async def test_an_allowance_that_one_tenant_has_filled_gives_another_an_equal_share():
    allowance = Allowance(100)
    greedy = [asyncio.create_task(allowance.take(10, "greedy")) for _ in range(12)]
    modest = [asyncio.create_task(allowance.take(10, "modest")) for _ in range(12)]

    async def served():
        await asyncio.sleep(0.001)
        return [sum(task.done() for task in tasks) for tasks in (greedy, modest)]

    assert await served() == [10, 5]
    allowance.give(70, "greedy")
    assert await served() == [12, 5]
    for task in modest:
        task.cancel()
