"""Mends a Chat Completions reply."""

import re
from dataclasses import dataclass, field
from typing import Any

from shared import sse, wire
from shared.wire import Json, objects
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half
from workers.pipeline.reply.chat_calls import ChatCalls, text_of
from workers.pipeline.reply.mender import Expected, Mender
from workers.pipeline.reply.think_tags import ThinkTags

_FAILURES = ("error", "abort", "insufficient_system_resource", "network_error", "malformed_function_call")
_UNFINISHED = (None, "", "null", "none")
_CUT_SHORT = ("length", "content_filter")
_SYNONYMS = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
    **dict.fromkeys(("tool_use", "tool_call"), "tool_calls"),
    **dict.fromkeys(("safety", "sensitive", "recitation"), "content_filter"),
}
_OUTPUTS = ("content", "reasoning_content", "reasoning", "refusal", "tool_calls", "function_call", "audio", "images")
# A fragment that only adds to a call. One that begins with a brace may restate it.
_MORE_ARGUMENTS = rb'\{"index": ?%b, ?"function": ?\{"arguments": ?"(?! *\{)%b"\}\}\]'
_STRING = rb'(?:[^"\\]++|\\.)*+'
_FRAGMENTS = re.compile(_MORE_ARGUMENTS % (rb"(\d+)", b"(%b)" % _STRING))
_DELTAS = re.compile(
    rb'(?<![^\n])(?<![^\n]\n)((?:data: \{(?!.*"(?:error"|usage": *\{|finish_reason": *"|tool_calls": *\[(?!%b)))'
    rb".*\}\n\n)+)" % (_MORE_ARGUMENTS % (rb"\d+", _STRING))
)


class UsageChunk(sse.Event):
    """A chunk with nothing else in it, which a client gets only if it asked."""


@dataclass
class _Choice:
    calls: ChatCalls
    tags: ThinkTags = field(default_factory=ThinkTags)
    has_role: bool = False
    finish: str = ""


class ChatMender(Mender):
    deltas = _DELTAS

    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._choices: dict[int, _Choice] = {}
        self._head: Json = {}

    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        changes = self.changes
        choices = payload.get("choices") or []
        if "choices" not in payload and not payload.get("usage"):
            return []  # A server's own ping, on which the SDKs would fail.
        if self._expected.is_translated and not choices and not payload.get("usage"):
            return []  # Azure opens every reply with the same one, which cannot name the translation.
        self._set(payload, "choices", choices)
        if choices and not self._head:
            self._head = {name: payload[name] for name in ("id", "object", "created", "model") if name in payload}
        for holder in [*choices, *objects([payload.get("x_groq")])]:  # Moonshot and Groq put the usage further down.
            if holder.get("usage") and not payload.get("usage"):
                self._set(payload, "usage", holder["usage"])
        for choice in choices:
            self._read_choice(choice)
        if self.changes != changes:
            event = sse.unnamed(payload)
        return [UsageChunk(*event) if not choices and payload.get("usage") else event]

    def skim(self, run: sse.Run) -> bool:
        if not super().skim(run):
            return False
        if b'"tool_calls"' not in run.data:
            return True
        if len(self._choices) != 1:
            return False
        [choice] = self._choices.values()
        fragments = _FRAGMENTS.findall(run.data)
        if len({index for index, _ in fragments}) > 1:
            self.changes += 1  # Interleaved calls are read one by one.
            return False
        piece = wire.loads(b'"%b"' % b"".join([piece for _, piece in fragments]))
        return not fragments or choice.calls.extend(int(fragments[0][0]), piece)

    def end(self, *, is_announced: bool) -> list[sse.Event]:
        if not is_announced and not self.has_stopped:
            raise faults.cut_off()
        events = []
        for index, state in self._choices.items():
            had_finished = bool(state.finish)
            choice: Json = {"index": index, "delta": {}, "finish_reason": state.finish}
            self._finish(choice, state)
            if choice["delta"] or not had_finished:
                events.append(sse.unnamed(self._head | {"choices": [choice]}))
        self.finished = True
        return [*events, sse.DONE]

    def whole(self, reply: Json) -> None:
        for choice in reply.get("choices") or []:
            message = choice.get("message") or {}
            finish = self._reason(choice)
            self._move_old_call(message)
            self._move_reasoning(message, ThinkTags(), is_last=True)
            if message.get("tool_calls"):
                self._set(message, "tool_calls", self._whole_calls(message["tool_calls"]))
            self._hear(message)
            self._name_finish(choice, finish, has_calls=bool(message.get("tool_calls")))

    def _read_choice(self, choice: Json) -> None:
        self._set(choice, "index", choice.get("index") or 0)
        if not choice.get("delta"):
            self._set(choice, "delta", (not self.has_output and choice.get("message")) or {})
        if choice["index"] not in self._choices:
            self._choices[choice["index"]] = _Choice(ChatCalls(self._call_id))
        state = self._choices[choice["index"]]
        delta = choice["delta"]
        if not state.has_role:
            self._set(delta, "role", delta.get("role") or "assistant")
            state.has_role = True
        if not state.calls.count and not delta.get("tool_calls"):  # The last chunk's message may be their only place.
            self._append(delta, "tool_calls", (choice.get("message") or {}).get("tool_calls"))
        self._move_old_call(delta)
        self._move_reasoning(delta, state.tags, is_last=bool(delta.get("tool_calls")))
        if fragments := delta.get("tool_calls"):
            self._set(delta, "tool_calls", [out for fragment in fragments for out in state.calls.feed(fragment)])
        self._hear(delta)
        if choice.get("finish_reason") not in _UNFINISHED or choice.get("error"):
            self._finish(choice, state)
        else:
            self._set(choice, "finish_reason", None)

    def _finish(self, choice: Json, state: _Choice) -> None:
        finish = self._reason(choice)
        delta = choice["delta"]
        held = state.tags.feed("", is_last=True)
        self._append(delta, "reasoning_content", held.reasoning)
        self._append(delta, "content", held.answer)
        fragments = state.calls.settle(was_cut_short=finish in _CUT_SHORT, has_stopped=bool(finish))
        self._append(delta, "tool_calls", fragments)
        self._hear(delta)
        self._name_finish(choice, finish, has_calls=bool(state.calls.count))
        state.finish = choice["finish_reason"]
        self.has_stopped = all(each.finish for each in self._choices.values())

    def _reason(self, choice: Json) -> str:
        """Why the choice ended, in OpenAI's word. Empty if the provider does not say."""
        if choice.get("error"):
            raise faults.ProviderError(choice)
        given = "" if choice.get("finish_reason") in _UNFINISHED else str(choice["finish_reason"]).lower()
        if given.endswith(_FAILURES):
            raise faults.stopped_by(given[:100])
        finish = _SYNONYMS.get(given, given)
        self.was_cut_short |= finish in _CUT_SHORT
        return finish

    def _name_finish(self, choice: Json, finish: str, *, has_calls: bool) -> None:
        if finish in ("", "stop"):
            finish = "tool_calls" if has_calls else "stop"
        self._set(choice, "finish_reason", finish)
        self.stop_reason = finish
        self.calls_tools |= finish in ("tool_calls", "function_call")

    def _whole_calls(self, calls: list[Json]) -> list[Json]:
        kept: list[Json] = []
        for position, call in enumerate(calls):
            self._set(call, "id", call.get("id") or self._call_id(position))
            self._set(call, "type", call.get("type") or "function")
            if function := call.get("function"):
                arguments = text_of(function.get("arguments"))
                is_cut = is_half(arguments) or (self.was_cut_short and not arguments.strip())
                if not function.get("name") or (is_cut and not self.was_cut_short):
                    raise faults.half_a_call()
                if is_cut and self._expected.is_translated:
                    continue  # The other dialects have no way to show half of one.
                self._set(
                    function, "arguments", "{}" if not is_cut and arguments.strip() in ("", "null") else arguments
                )
            if not any(other["id"] == call["id"] and other.get("function") == function for other in kept):
                kept.append(call)
        return kept

    def _move_old_call(self, said: Json) -> None:
        """Only a Chat client knows `function_call`."""
        if self._expected.is_translated and said.get("function_call") and not said.get("tool_calls"):
            self._set(said, "tool_calls", [{"function": said.pop("function_call")}])

    def _move_reasoning(self, said: Json, tags: ThinkTags, *, is_last: bool) -> None:
        """A Chat client gets the tags as it would direct: some servers want them sent back."""
        text = said.get("content")
        if self._expected.is_translated and isinstance(text, str):
            split = tags.feed(text, is_last=is_last)
            self._set(said, "content", split.answer)
            self._append(said, "reasoning_content", split.reasoning)

    def _append(self, said: Json, name: str, more: Any) -> None:
        if more:
            self._set(said, name, said[name] + more if said.get(name) else more)

    def _hear(self, said: Json) -> None:
        if not self.has_output:
            values = [said.get(name) for name in _OUTPUTS] + objects(said.get("reasoning_details"))
            self.has_output = any(value.strip() if isinstance(value, str) else value for value in values)
