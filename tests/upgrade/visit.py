"""A client of a fleet, and the provider behind it. Calls and what they send are plain JSON, to be kept with a dump."""

import contextlib
import json

import aiohttp

from kedge.simulator import Model
from tests.batches.provider_apis import BatchAPIs
from tests.batches.team import until

HEADERS = {"x-kedge-key": "kedge_team", "x-api-key": "caller-key", "user-agent": "agent/1.0"}
OF_THE_CONNECTION = ("host", "accept-encoding")
SMALLEST_PREFIX = 32  # Tokens. Short prompts keep a dump small.


class Visit:
    def __init__(self, fleet):
        self.fleet = fleet
        self.provider = fleet.provider()
        self.remote = BatchAPIs(self.provider)
        self._caches = {kind: Model(kind, SMALLEST_PREFIX) for kind in ("markers", "automatic", "explicit")}
        self._open = contextlib.AsyncExitStack()

    async def __aenter__(self):
        await self._open.enter_async_context(self.provider)
        self._http = await self._open.enter_async_context(aiohttp.ClientSession(self.fleet.url, headers=HEADERS))
        return self

    async def __aexit__(self, *_):
        await self._open.aclose()

    async def read(self, method, path, **options):
        async with self._http.request(method, path, **options) as response:
            text = await response.text()
        assert response.status == 200, text
        return text

    async def get(self, path):
        return json.loads(await self.read("GET", path))

    async def post(self, path, **options):
        return json.loads(await self.read("POST", path, **options))

    async def call(self, call):
        """Make a call, and give what the provider received."""
        self.provider.model = self._caches[call["caching"]]
        await self.read("POST", call["path"], json=call["body"], headers=call["headers"])
        self.provider.model = self._caches["markers"]
        sent = self.provider.calls[-1]
        headers = {name: value for name, value in sorted(sent.headers.items()) if name not in OF_THE_CONNECTION}
        return {"dialect": sent.dialect, "headers": headers, "body": sent.raw.decode()}

    async def ended(self, path):
        """A batch at its end, and the lines of its results."""

        async def state():
            batch = await self.get(path)
            return batch if batch["kedge"]["ended"] else None

        batch = await until(state)
        if "/messages/" in path:
            results = await self.read("GET", f"{path}/results")
        else:
            results = await self.read("GET", f"/v1/files/{batch['output_file_id']}/content")
        return {"kedge": batch["kedge"], "counts": batch["request_counts"], "lines": results.splitlines()}
