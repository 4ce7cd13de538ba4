"""What every test can take: an empty Redis, or a running fleet and its simulated provider."""

import contextlib
import gc
import os
import re

import pytest
import redis
from hypothesis import HealthCheck, settings

from tests.fleet import NO_METADATA, REDIS_SERVER, SIMULATED, Fleet, lone_redis

# A client or a role that found one of these could reach a real provider, with a real key.
VENDORS = "ANTHROPIC|OPENAI|KEDGE|OTEL|AWS|BOTO|GOOGLE|GCE|CLOUDSDK|AZURE|IDENTITY|MSI"
OUTSIDE = re.compile(rf"^({VENDORS})_|_(API_KEY|AUTH_TOKEN|BASE_URL|PROXY)$|^(PORT|REDIS_URL)$", re.I)
for name in list(filter(OUTSIDE.search, os.environ)):
    del os.environ[name]
os.environ |= NO_METADATA

gc.set_threshold(20_000, 10, 100)  # Or collections walk the SDKs' thousands of classes again and again.

settings.register_profile(
    "kedge", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("kedge")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_redis") and not REDIS_SERVER:
        if os.environ.get("CI"):
            pytest.fail("CI must have redis-server on PATH")
        pytest.skip("needs redis-server on PATH")


@pytest.fixture(scope="session")
def redis_server():
    with lone_redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis, with no fleet on it."""
    with redis.Redis.from_url(redis_server.redis_url) as client:
        client.flushall()
    return redis_server.redis_url


@pytest.fixture(scope="session")
def shared_fleet():
    """`shared_fleet(toml, workers=2)` starts one fleet for all the tests that give the same arguments.

    Its Redis is not emptied between tests. A test that harms processes starts a `Fleet` of its own.
    """
    fleets = {}
    with contextlib.ExitStack() as running:

        def get(config=SIMULATED, **options):
            key = repr((config, sorted(options.items())))
            if key not in fleets:
                fleets[key] = running.enter_context(Fleet(config, **options))
            return fleets[key]

        yield get


@pytest.fixture
def fleet(shared_fleet):
    """Default settings and two workers. Override this fixture to give a module another config."""
    return shared_fleet(workers=2)


@pytest.fixture
async def provider(fleet):
    """A fresh simulator behind `fleet`."""
    async with fleet.provider() as simulator:
        yield simulator
