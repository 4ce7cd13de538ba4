"""Rebuilds the requests behind a Claude Code transcript.

Its lines form a tree by `parentUuid`. A rewind is a branch; a compaction or a subagent starts a new root. A reply
takes a line for each block, and the results of parallel calls hang from different lines, so both are gathered by id.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from kedge.replay import filler
from kedge.replay.recorded import Count, Notes, Place, Recorded, Time
from shared.usage.record import Tokens
from shared.wire import Json

REBUILT = (
    "Transcripts' requests were rebuilt, with Claude Code's own markers: two on the system prompt and one on the "
    "newest block, at the lifetime that the recorded usage shows. They lack its calls for titles and compaction."
)
NO_PARENT = "A line whose parent is missing follows the line above it."


class Usage(BaseModel):
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: dict[str, Count | None] | None = None
    output_tokens: Count | None = None

    def tokens(self) -> Tokens:
        long = (self.cache_creation or {}).get("ephemeral_1h_input_tokens")
        counts = self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens, long
        return Tokens(*(count or 0 for count in (*counts, self.output_tokens)))


class Message(BaseModel):
    content: list[Json] | str
    id: str = ""
    model: str = ""
    usage: Usage | None = None

    def blocks(self) -> list[Json]:
        blocks = [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content
        return [_as_sent(block) for block in blocks if block.get("text") != ""]


class Shape(BaseModel):
    system: list[Json] = []
    tools: list[Json] = []


class Line(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    type: str
    uuid: str = ""
    parent_uuid: str | None = None
    is_sidechain: bool = False
    timestamp: Time | None = None
    message: Message | None = None
    rendered: list[Message] | None = None  # An attachment, as the model saw it.
    # Newer versions record each request's settings, system prompt and tools, on lines that a reply refers to.
    request_ref: str = ""
    id: str = ""
    params: Json = {}
    shape_hash: str = ""
    shape: Shape | None = None


@dataclass(eq=False)
class Node:
    parent: "Node | None"
    thread: str  # Empty, or a subagent's first line.
    at: float
    blocks: list[Json] = field(default_factory=list)  # The user's.
    reply: "Answer | None" = None


@dataclass(eq=False)
class Answer:
    place: Place
    line: Line
    model: str
    asked: Node
    blocks: list[Json] = field(default_factory=list)
    usage: Tokens | None = None


class Transcript:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._nodes: dict[str, Node] = {}
        self._newest: dict[bool, Node] = {}  # By whether it is a subagent's.
        self._answers: dict[str, Answer] = {}
        self._results: dict[str, Json] = {}
        self._requests: dict[str, Line] = {}
        self._shapes: dict[str, Shape] = {}

    def add(self, place: Place, value: Json) -> None:
        if "uuid" not in value and value["type"] not in ("user", "assistant", "api-request", "api-request-shape"):
            return  # Summaries, file snapshots and the like never reach the model.
        line = Line.model_validate(value)
        if line.shape:
            self._shapes[line.shape_hash] = line.shape
        elif line.type == "api-request":
            self._requests[line.id] = line
        elif line.type in ("user", "assistant") and not (line.uuid and line.message and line.timestamp):
            raise ValueError("a transcript's turn needs its uuid, message and timestamp")
        elif line.uuid not in self._nodes:
            self._nodes[line.uuid] = self._newest[line.is_sidechain] = self._node(place, line)

    def _node(self, place: Place, line: Line) -> Node:
        parent = self._nodes.get(line.parent_uuid or "")
        message = line.message
        if line.parent_uuid and not parent:
            parent = self._newest.get(line.is_sidechain)
            self._notes.assumed.add(NO_PARENT)
        parent = parent or Node(None, line.uuid if line.is_sidechain else "", 0)
        node = Node(parent, parent.thread, max(parent.at, line.timestamp.timestamp() if line.timestamp else 0))
        if line.type != "assistant":
            for block in (block for said in line.rendered or filter(None, [message]) for block in said.blocks()):
                if block.get("type") == "tool_result":
                    self._results.setdefault(str(block.get("tool_use_id")), block)
                else:
                    node.blocks.append(block)
        elif message and message.model != "<synthetic>":  # Claude Code's own notices, such as of an API error.
            node.reply = self._answers.setdefault(message.id or line.uuid, Answer(place, line, message.model, parent))
            node.reply.blocks += [block for block in message.blocks() if block not in node.reply.blocks]
            node.reply.usage = message.usage.tokens() if message.usage else node.reply.usage  # The last is final.
        return node

    def calls(self) -> Iterator[Recorded]:
        fillers: dict[str, Shape] = {}
        ttl: dict[str, Json] = {}
        for name, answer in self._answers.items():
            self._notes.assumed.add(REBUILT)
            usage = answer.usage
            thread = answer.asked.thread
            request = self._requests.get(answer.line.request_ref)
            if not (shape := self._shapes.get(request.shape_hash) if request else None):
                shape = fillers[thread] = fillers.get(thread) or self._filler(answer)
            if usage and usage.cache_write:
                ttl[thread] = {"ttl": "1h"} if usage.cache_write_long else {}
            marker = {"cache_control": {"type": "ephemeral"} | ttl.get(thread, {})}
            body = partial(self._body, answer, request.params if request else {}, shape, marker)
            calls_tool = any(block.get("type") == "tool_use" for block in answer.blocks)
            output = usage.output if usage else 0
            yield Recorded(answer.place, answer.asked.at, "messages", body, output, calls_tool, name, usage)

    def _body(self, answer: Answer, params: Json, shape: Shape, marker: Json) -> Json:
        messages = self._history(answer.asked)
        for newest in messages[-1:]:
            newest["content"][-1] = newest["content"][-1] | marker
        system = [*shape.system[:-2], *(block | marker for block in shape.system[-2:])]
        settings = {"model": answer.model, "max_tokens": 32000} | {k: v for k, v in params.items() if k != "betas"}
        return settings | {"system": system, "tools": shape.tools, "messages": messages}

    def _history(self, node: Node | None) -> list[Json]:
        path: dict[Node | Answer, None] = {}
        while node:
            path.pop(node.reply or node, None)  # A reply stands where its first line does.
            path[node.reply or node] = None
            node = node.parent
        said: list[tuple[str, Json]] = []
        for step in reversed(path):
            said += [("user" if isinstance(step, Node) else "assistant", block) for block in step.blocks]
            called = [str(block.get("id")) for block in step.blocks if block.get("type") == "tool_use"]
            said += [("user", self._results[name]) for name in called if name in self._results]
        turns = groupby(said, key=lambda pair: pair[0])
        return [{"role": role, "content": [block for _, block in pairs]} for role, pairs in turns]

    def _filler(self, first: Answer) -> Shape:
        body = {"model": "any", "messages": self._history(first.asked)}
        size = filler.missing_tokens("messages", body, first.usage, self._notes)
        system = [{"type": "text", "text": "Filler"}, {"type": "text", "text": "Filler" + filler.text(size // 4)}]
        tool = {"name": "filler", "description": filler.text(size * 3 // 4), "input_schema": {"type": "object"}}
        return Shape(system=system, tools=[tool])


def _as_sent(block: Json) -> Json:
    return filler.without_ciphertext({key: value for key, value in block.items() if key != "cache_control"})
