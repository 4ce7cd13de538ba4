"""Make the dump of a stored format: `python -m tests.upgrade.record 2`, on the first release that writes it.

Each format has a folder in dumps/, which never changes once it is there. Format 1 is from commit a4465ae.

    kedge.toml  the config that the release ran with
    redis.json  what it left in Redis
    facts.json  what it sent and answered, and what it did next: later releases must do the same
"""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta

from tests.batches.team import until
from tests.fleet import Fleet
from tests.upgrade import dump, story
from tests.upgrade.visit import Visit

GROUPS = ["shape", "model", "provider", "tenant", "conversation", "cause", "day", "hour"]


async def reports(visit, client):
    """Usage, once the records that wait in the stream are counted."""
    await asyncio.to_thread(visit.fleet.restart, visit.fleet.aggregators[0])
    await until(lambda: client.xlen("kedge:1:usage") == 0)
    today = datetime.now(UTC).date()
    period = f"period={today - timedelta(1)}..{today}"
    paths = [f"/v1/usage/summary?{period}&group_by={group}" for group in GROUPS]
    paths.append(f"/v1/usage/summary?{period}&tenant=team")
    paths.append(f"/v1/usage/misses?{period}")
    conversations = await visit.get(f"/v1/usage/summary?{period}&group_by=conversation")
    paths += [f"/v1/usage/calls?{period}&conversation={row['key']}" for row in conversations["rows"][:3]]
    answers = {path: await visit.get(path) for path in paths}
    return {
        path: {part: answer[part] for part in ("rows", "total") if part in answer} for path, answer in answers.items()
    }


async def record(folder):
    async with Fleet(story.CONFIG) as fleet, Visit(fleet) as visit:
        with dump.connect(fleet.redis_url) as client:
            keys, facts = await story.tell(visit, client)
            facts["reports"] = await reports(visit, client)
            client.delete("kedge:1:batch:jobs")  # So that the provider's last call is the conversation's.
        await asyncio.to_thread(fleet.restart, fleet.workers[0])
        calls = {name: story.call(name, 3) for name in story.CONVERSATIONS}
        facts["next"] = {name: {"call": call, "sent": await visit.call(call)} for name, call in calls.items()}
    folder.mkdir()
    (folder / "kedge.toml").write_text(story.CONFIG)
    (folder / "redis.json").write_text(one_a_line(keys))
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


def one_a_line(keys):
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in keys.items()) + "\n}\n"


if __name__ == "__main__":
    folder = dump.DUMPS / sys.argv[1]
    if folder.exists():
        sys.exit(f"Format {folder.name} has its dump, and a released format never changes.")
    asyncio.run(record(folder))
