"""One fleet for all the tests that do it no harm. Each way to run a batch is a model's name."""

import pytest

from tests.batches.team import CONFIG, Team


@pytest.fixture
def fleet(shared_fleet):
    return shared_fleet(CONFIG)


@pytest.fixture
async def team(fleet):
    async with Team(fleet) as running:
        yield running
