"""A provider for traffic too large for the simulator's tokenizer. It serves the model `bulk`, in Messages."""

import contextlib

from aiohttp import web

from shared import sse

CONFIG = """
[providers.bulk]
preset = "anthropic"
base_url = "PROVIDER/bulk"

[models.bulk]
targets = [{ provider = "bulk", model = "bulk" }]
"""


class Bulk:
    """A stream never ends, and comes as fast as it is read. Any other reply has `reply_bytes` of text."""

    def __init__(self, simulator):
        self.reply_bytes = 5
        self.calls = self.open = self.streamed_bytes = 0
        simulator.app.router.add_post("/bulk/v1/messages", self._serve)

    async def _serve(self, request):
        self.calls += 1
        tail = b""
        async for piece in request.content.iter_any():
            tail = (tail + piece)[-100:]
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"type": "message", "content": [{"type": "text", "text": "x" * self.reply_bytes}], "usage": usage}
        return await self._flood(request, message) if b'"stream":true' in tail else web.json_response(message)

    async def _flood(self, request, message):
        delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "x" * 30_000}}
        event, response = sse.named(delta).encode(), web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.open += 1
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write(sse.named({"type": "message_start", "message": message}).encode())
                while True:
                    await response.write(event)
                    self.streamed_bytes += len(event)
        finally:
            self.open -= 1
        return response
