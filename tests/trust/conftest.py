import pytest

from tests.trust.client import Client


@pytest.fixture
async def client(fleet):
    async with Client(fleet.url) as client:
        yield client
