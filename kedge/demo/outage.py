"""The demo's one live conversation, which goes through the whole fleet while its first provider fails."""

import aiohttp
import click

from kedge.demo import story
from kedge.simulator import Reply
from kedge.simulator.server import Simulator
from shared.wire import Json

MODEL = "simulated-large"
SESSION = "outage"
DOWN_FOR = range(6, 10)  # The calls that find the first provider down.
LABELS = {"x-kedge-session": SESSION, "x-kedge-tags": "user=admin,repo=billing"}


async def play(http: aiohttp.ClientSession, primary: Simulator, fallback: Simulator) -> None:
    async def call(body: Json, reply: Reply, *, is_down: bool) -> None:
        primary.script.append(Reply(status=529) if is_down else reply)
        fallback.script.extend([reply] * is_down)
        async with http.post("/v1/messages", json=body, headers=LABELS) as response:
            if response.status != 200:
                raise click.ClickException(f"The gateway answered {response.status}: {await response.text()}")
            await response.read()

    agent = story.Agent(SESSION)
    for number, step in enumerate(story.STORY["steps"], 1):
        await call(agent.request(MODEL), agent.reply_at(step), is_down=number in DOWN_FOR)
        agent.act(step)
    await call(*story.title_request(MODEL), is_down=False)
