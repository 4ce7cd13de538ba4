"""Given the same traffic, this code names and sends what the latest dump's release did. Both may share a Redis."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.fleet import Fleet
from tests.upgrade import dump, story
from tests.upgrade.fitted import as_released
from tests.upgrade.visit import Visit

pytestmark = pytest.mark.real_redis
RELEASED = dump.Dump(dump.formats()[-1])


async def retell():
    async with Fleet(RELEASED.config) as fleet, Visit(fleet) as visit:
        with dump.connect(fleet.redis_url) as client:
            keys, facts = await story.tell(visit, client)
    return SimpleNamespace(keys=keys, facts=facts)


@pytest.fixture(scope="module")
def written():
    return asyncio.run(retell())


def test_every_key_and_channel_keeps_its_name(written):
    move = dump.Move(RELEASED.facts, written.facts["provider_url"])
    released = set(map(move.targets, RELEASED.facts["names"]))
    missing = released - set(written.facts["names"])

    # These last for minutes, and follow from which prefixes are judged worth a write.
    assert {name.split(":")[4] for name in missing} <= {"sent", "lead", "head"}
    assert all(any(kind in name for name in released - missing) for kind in (":lead:", ":head:"))


def test_targets_are_stored_under_the_same_digests(written):
    for run in (RELEASED, written):
        digests = dump.target_digests(run.facts["provider_url"], run.facts["targets"])
        trails = "".join(entry["value"]["trail"] for name, entry in run.keys.items() if ":trail:" in name)
        tools = "".join(name for name in run.keys if ":tools:" in name)

        assert [account for account in digests[::2] if account not in tools] == []
        assert [target_id for target_id in digests[1::2] if target_id not in trails] == []


@pytest.mark.parametrize("call", RELEASED.facts["sent"])
def test_the_provider_gets_the_same_bytes_and_headers(written, call):
    assert as_released(call, written.facts["sent"][call]) == RELEASED.facts["sent"][call]
