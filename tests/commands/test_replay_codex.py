import json
from datetime import UTC, datetime

import pytest

from kedge.replay import read
from kedge.replay.recorded import Notes
from shared.usage.record import Tokens
from tests.commands.test_replay import RULES, START, replayed

TOOLS = {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]}
CALL = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "ls"}
RESULT = {"type": "custom_tool_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "a.py"}]}
USAGE = {"input_tokens": 9000, "cached_input_tokens": 8000, "cache_write_input_tokens": 900, "output_tokens": 40}
COUNT = "event_msg", {"type": "token_count", "info": {"last_token_usage": USAGE}}
OPENING = [
    ("session_meta", {"id": "s", "base_instructions": {"text": RULES}}),
    ("turn_context", {"model": "gpt-5.6"}),
]


def said(role, text):
    return {"type": "message", "role": role, "content": text}


def used(name):
    return "token_usage_record", {"response_id": name, "usage": USAGE}


@pytest.fixture
def rollout(tmp_path):
    def save(entries, name="rollout.jsonl"):
        """One a second. A bare item stands for its `response_item` line."""
        with (tmp_path / name).open("w") as file:
            for second, entry in enumerate([*OPENING, *entries]):
                kind, payload = ("response_item", entry) if isinstance(entry, dict) else entry
                time = datetime.fromtimestamp(START + second, UTC).isoformat()
                print(json.dumps({"timestamp": time, "type": kind, "payload": payload}), file=file)
        return tmp_path / name

    return save


def test_a_transcript_gives_the_requests_that_codex_sent(rollout):
    go = said("user", "Go")
    summary = said("user", "So far")
    entries = [
        *(TOOLS, go | {"internal_chat_message_metadata_passthrough": {}}, CALL, used("r1"), RESULT, COUNT),
        *(said("assistant", "Done"), used("r2"), COUNT, ("world_state", {})),
        *(("compacted", {"replacement_history": [TOOLS, summary]}), said("assistant", "On"), used("r3")),
    ]
    notes = Notes()

    calls = read((rollout(entries), rollout(entries[:6], "fork.jsonl")), notes)

    settings = {"model": "gpt-5.6", "store": False, "prompt_cache_key": "s"}
    inputs = [[TOOLS, go], [TOOLS, go, CALL, RESULT], [TOOLS, summary]]
    assert [call.body() for call in calls] == [settings | {"input": items} for items in inputs]
    assert [(call.at - START, call.calls_tool) for call in calls] == [(3, True), (6, False), (12, False)]
    assert {call.usage for call in calls} == {Tokens(100, 8000, 900, 0, 40)}
    assert not notes.skipped


async def test_an_older_transcript_gets_filler_for_its_tools_and_counts_each_usage_once(rollout):
    no_usage_yet = "event_msg", {"type": "token_count", "info": None}
    entries = [said("user", "Go"), no_usage_yet, CALL, RESULT, COUNT, COUNT, said("assistant", "Done"), COUNT]

    found = await replayed(rollout(entries))

    assert (found["calls"], found["bills"]["recorded"]["output"]) == (2, 80)
    assert found["bills"]["without"]["cache_read"] == pytest.approx(9000, abs=250)


async def test_bad_lines_of_a_transcript_are_named_and_the_rest_is_replayed(rollout):
    bad_usage = "token_usage_record", {"usage": {"input_tokens": -1}}
    entries = [TOOLS, said("user", "Go"), ("response_item", 7), CALL, bad_usage, used("r1")]

    found = await replayed(rollout(entries))

    assert (found["calls"], [each["line"] for each in found["skipped"]]) == (1, [5, 7])
