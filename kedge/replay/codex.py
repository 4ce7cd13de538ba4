"""Rebuilds the requests behind a Codex transcript.

Its `response_item` lines, in order, are the input of the next call. A call's usage follows its output.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from kedge.replay import filler
from kedge.replay.recorded import Count, Notes, Place, Recorded, Time
from shared import wire
from shared.usage.record import Tokens
from shared.wire import Json

REBUILT = "Codex's requests were rebuilt from its transcripts, which lack its calls for compaction."
NO_MODEL = "the transcript names no model for this reply"
_NOT_SENT = "internal_chat_message_metadata_passthrough"


class Line(BaseModel):
    timestamp: Time
    type: str
    payload: Json


class Usage(BaseModel):
    input_tokens: Count = 0  # With those read from the cache and written to it.
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0

    def tokens(self) -> Tokens:
        fresh = max(0, self.input_tokens - self.cached_input_tokens - self.cache_write_input_tokens)
        return Tokens(fresh, self.cached_input_tokens, self.cache_write_input_tokens, 0, self.output_tokens)


@dataclass
class Answer:
    place: Place
    at: float
    model: str
    history: list[Json]  # Shared with later calls, and still growing.
    asked: int  # How many of its items this call sent.
    calls_tool: bool = False
    id: str = ""
    usage: Tokens | None = None


class CodexTranscript:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._session = ""
        self._instructions = ""
        self._model = ""
        self._history: list[Json] = []
        self._asked_at = 0.0
        self._answers: list[Answer] = []
        self._is_answering = False

    def add(self, place: Place, value: Json) -> None:
        line = Line.model_validate(value)
        at = line.timestamp.timestamp()
        match line.type, line.payload:
            case "session_meta", payload if not self._session:  # A fork repeats its parent's further down.
                self._begin(payload)
            case "turn_context", {"model": str(model)}:
                self._model = model
            case "response_item", item:
                self._add_item(place, at, _as_sent(item))
            case "token_usage_record", {"usage": usage} if self._answers:
                self._end_answer(usage)
                self._answers[-1].id = str(line.payload.get("response_id") or "")
            case "event_msg", {"type": "token_count", "info": {"last_token_usage": dict(usage)}} if self._answers:
                self._end_answer(usage)
            case "compacted", payload:
                self._compact(at, payload)

    def calls(self) -> Iterator[Recorded]:
        # Where usage is recorded, output with none was cut off, or is the first part of a reply with parallel calls.
        answers = [answer for answer in self._answers if answer.usage] or self._answers
        head: Json | None = None
        for answer in answers:
            if not answer.model:
                self._notes.skipped[answer.place] = NO_MODEL
                continue
            self._notes.assumed.add(REBUILT)
            head = head or self._head(answer)
            body = partial(_body, answer, head)
            output = answer.usage.output if answer.usage else 0
            yield Recorded(
                answer.place, answer.at, "responses", body, output, answer.calls_tool, answer.id, answer.usage
            )

    def _begin(self, meta: Json) -> None:
        self._session = str(meta.get("id") or "")
        match meta:
            case {"base_instructions": {"text": str(text)}}:
                self._instructions = text

    def _add_item(self, place: Place, at: float, item: Json) -> None:
        kind = str(item.get("type"))
        is_output = item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")
        if is_output and not self._is_answering:
            self._answers.append(Answer(place, self._asked_at or at, self._model, self._history, len(self._history)))
        if is_output:
            self._answers[-1].calls_tool = kind.endswith("_call")
        else:
            self._asked_at = at
        self._is_answering = is_output
        self._history.append(item)

    def _end_answer(self, usage: object) -> None:
        """The same counts come twice, and again whenever the rate limits change."""
        answer = self._answers[-1]
        if not answer.usage:
            answer.usage = Usage.model_validate(usage).tokens()
            self._is_answering = False

    def _compact(self, at: float, payload: Json) -> None:
        summary = {"type": "message", "role": "user", "content": str(payload.get("message") or "")}
        kept = [_as_sent(item) for item in wire.objects(payload.get("replacement_history"))] or [summary]
        self._history = kept
        self._asked_at = at
        self._is_answering = False

    def _head(self, first: Answer) -> Json:
        """The fields beside the input. Newer versions declare their tools and instructions in the input itself."""
        head: Json = {"store": False}
        if self._session:
            head["prompt_cache_key"] = self._session
        if any(item.get("type") == "additional_tools" for item in first.history[: first.asked]):
            return head
        if self._instructions:
            head["instructions"] = self._instructions
        size = filler.missing_tokens("responses", _body(first, head), first.usage, self._notes)
        tool = {"type": "function", "name": "filler", "description": filler.text(size), "parameters": {}}
        return head | {"tools": [tool]}


def _body(answer: Answer, head: Json) -> Json:
    return head | {"model": answer.model, "input": answer.history[: answer.asked]}


def _as_sent(item: Json) -> Json:
    return filler.without_ciphertext({key: value for key, value in item.items() if key != _NOT_SENT})
