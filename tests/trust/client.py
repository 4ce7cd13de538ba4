"""A plain client for all three dialects, which shows exactly how each reply ended."""

import asyncio
import json
import socket
import time
from dataclasses import dataclass

import aiohttp
import psutil
from yarl import URL

from shared.dialects import DIALECTS


def question(dialect, text="Hello.", **fields):
    history = {"input" if dialect == "responses" else "messages": [{"role": "user", "content": text}]}
    return {"model": "simulated"} | ({"max_tokens": 100} if dialect == "messages" else {}) | history | fields


def with_tool(dialect, name="run"):
    schema = {"type": "object", "properties": {}}
    tool = {
        "messages": {"name": name, "input_schema": schema},
        "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
        "responses": {"type": "function", "name": name, "parameters": schema},
    }
    return {"tools": [tool[dialect]]}


def after_tool(dialect, body, call_id, result, name="run"):
    """The request that follows `body` once the model has called a tool."""
    if dialect == "responses":
        called = {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}"}
        answered = {"type": "function_call_output", "call_id": call_id, "output": result}
        return body | {"input": [*body["input"], called, answered]}
    if dialect == "chat":
        use = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
        called = {"role": "assistant", "content": None, "tool_calls": [use]}
        answered = {"role": "tool", "tool_call_id": call_id, "content": result}
    else:
        called = {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": {}}]}
        answered = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
    return body | {"messages": [*body["messages"], called, answered]}


@dataclass
class Result:
    dialect: str
    status: int  # 0 if no response came.
    headers: dict
    body: bytes
    dropped: bool = False  # The connection broke, which every HTTP client reports as an error.

    @property
    def payloads(self):
        if self.headers.get("content-type") != "text/event-stream":
            return [json.loads(self.body)]
        lines = self.body.split(b"\n")
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: ") and line != b"data: [DONE]"]

    @property
    def error(self):
        """The message of the error that ended the reply, which must have the dialect's form."""
        last = (self.payloads or [{}])[-1]
        if last.get("type") == "response.failed":
            return last["response"]["error"]["message"]
        if not last.get("error"):
            return None
        assert (last.get("type") == "error") if self.dialect == "messages" else ("param" in last["error"]), last
        return last["error"]["message"]

    @property
    def normal(self):
        """Whether a client would take it for a whole reply."""
        return self.status == 200 and not self.dropped and not self.error

    @property
    def text(self):
        return "".join(_text(payload) for payload in self.payloads)


def _text(payload):
    if "choices" in payload:
        return "".join(
            (each.get("delta") or each.get("message") or {}).get("content") or "" for each in payload["choices"]
        )
    if "delta" in payload:
        delta = payload["delta"]
        return delta.get("text", "") if isinstance(delta, dict) else delta * ("output_text" in payload["type"])
    blocks = [part for item in payload.get("output", ()) for part in item.get("content", ())]
    return "".join(block.get("text", "") for block in payload.get("content", blocks))


class Client:
    def __init__(self, url="", key=None):
        self.url, self.key = url, key

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    def _headers(self, key, more):
        key = key or self.key
        return {"content-type": "application/json"} | ({"x-kedge-key": key} if key else {}) | (more or {})

    async def begin(self, dialect="messages", body=None, *, url=None, key=None, headers=None, query=""):
        body = question(dialect) if body is None else body
        data = json.dumps(body) if isinstance(body, dict) else body
        address = (url or self.url) + DIALECTS[dialect].route + query
        return await self.session.post(address, data=data, headers=self._headers(key, headers), allow_redirects=False)

    async def finish(self, dialect, response):
        headers = {name.lower(): value for name, value in response.headers.items()}
        body, dropped = bytearray(), False
        async with response:
            try:
                async for piece in response.content.iter_any():
                    body += piece
            except aiohttp.ClientError:
                dropped = True
        return Result(dialect, response.status, headers, bytes(body), dropped)

    async def call(self, dialect="messages", body=None, **options):
        try:
            return await self.finish(dialect, await self.begin(dialect, body, **options))
        except aiohttp.ClientError:
            return Result(dialect, 0, {}, b"", dropped=True)

    async def get(self, path, *, url=None, key=None, headers=None):
        response = await self.session.get((url or self.url) + path, headers=self._headers(key, headers))
        return await self.finish("chat", response)

    async def works(self, **options):
        return (await self.call(**options)).normal


def send_and_never_read(url, body):
    """A socket with a Messages request on it."""
    address, data, connection = URL(url), json.dumps(body).encode(), socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((address.host, address.port))
    head = f"POST /v1/messages HTTP/1.1\r\nhost: {address.host}\r\ncontent-type: application/json\r\n"
    connection.sendall(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data)
    return connection


def edge_holds(edge, connection):
    """Whether the edge still has its end of a connection open."""
    return any(each.raddr == connection.getsockname() for each in psutil.Process(edge.pid).net_connections())


async def until(condition, seconds=30):
    """Poll a function, which may be async, until it gives something true."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        await asyncio.sleep(0.02)
