"""Plays the team's past calls through a worker's own gateway, with the clock set back, into the fleet's Redis."""

import logging
import time

import click
import structlog

from kedge.demo import team
from kedge.simulator.server import Simulator
from shared import wire
from shared.config.settings import Config
from shared.config.tenants import ClientKey
from shared.queue.protocol import Envelope
from shared.redis.store import Store
from shared.server.access import key_hash, new_key
from shared.server.client_keys import ClientKeys
from workers.assembly import build_gateway
from workers.sink import Collected
from workers.spending.meter import Meter


async def play(config: Config, redis_url: str, provider: Simulator) -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    now = time.time()
    store = Store(redis_url)
    gateway = build_gateway(config, store, Meter(store), clock=lambda: now)
    provider.clock = lambda: now
    try:
        keys = await _make_keys(config, store)
        for number, call in enumerate(team.past_calls(now)):
            now = call.at
            provider.script.append(call.reply)
            sink = Collected()
            envelope = _envelope(f"demo-{number}", call.session, keys[call.session.member])
            await gateway.answer(envelope, wire.dumps(call.body), sink, patience=0)
            if sink.status != 200:
                raise click.ClickException(f"The gateway answered {sink.status}: {sink.body.decode()}")
        await store.ask("PING")  # Redis answers in order, so it now has every record.
    finally:
        provider.clock = time.time
        await gateway.close()
        await store.close()


async def _make_keys(config: Config, store: Store) -> dict[team.Member, ClientKey]:
    keys = ClientKeys(store, config)
    admin = next(iter(keys.all()))
    return {member: await keys.add(member.key_terms, key_hash(new_key()), admin.id) for member in team.MEMBERS}


def _envelope(request_id: str, session: team.Session, key: ClientKey) -> Envelope:
    return Envelope(
        request_id,
        key.tenant,
        "messages",
        key=key.id,
        session=session.name,
        tags={"repo": session.repo} | key.tags,
        key_budget_usd=key.budget_usd,
        key_budget_period=key.budget_period,
    )
