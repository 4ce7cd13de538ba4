"""Each check of the chaos run fails on the fault that it names, and on no other."""

import pytest

from benchmarks.chaos_checks import Evidence, Served, Tried, reply_text, token
from kedge.simulator import Bill
from kedge.simulator.server import ReceivedRequest
from shared import sse
from shared.dialects import MESSAGES
from tests.trust.client import Result

FIRST, SECOND = token(1, 0, 0), token(1, 1, 0)
ROW = {
    "request_id": "r",
    "at": "noon",
    "session": FIRST.strip(),
    "estimated": False,
    "input_tokens": 5,
    "cache_read_tokens": 0,
    "cache_write_tokens": 0,
}
ESTIMATE = ROW | {"at": "morning", "estimated": True, "input_tokens": 7}
ROWS = [ESTIMATE, ROW, ROW | {"request_id": "s", "session": SECOND.strip(), "input_tokens": 10}]
REWRITTEN = "no prefix was rewritten, but once after lost writes"
ERROR = sse.named({"type": "error", "error": {"message": "Cut."}}).encode()
STOP = sse.named({"type": "message_stop"}).encode()


def served(name, prefixes, fault="none", failover=0):
    call = ReceivedRequest(MESSAGES, {}, b"", {}, Bill(fresh=5 * len(prefixes)))
    return Served(name, "m", prefixes, fault, call, failover)


def beginning_with(first, again, second, failover):
    attempts = [served(FIRST, [first], "cut", failover), served(FIRST, [again]), served(SECOND, [second, b"b"])]
    return {"served": attempts}


def tried(text, ending, status=200):
    body = sse.named({"type": "content_block_delta", "delta": {"text": text}}).encode() + ending
    return Tried(FIRST, Result("messages", status, {"content-type": "text/event-stream"}, body), 0)


SOUND = {
    "served": [served(FIRST, [b"a"], "cut"), served(FIRST, [b"a"]), served(SECOND, [b"a", b"b"])],
    "tried": [tried(FIRST, ERROR), tried(reply_text(FIRST), STOP)],
    "unedited": {FIRST: b"other"},
    "counted": ROWS,
    "summed": 3,
}


@pytest.mark.parametrize(
    ("check", "change"),
    [
        (None, {}),
        (None, beginning_with(b"x", b"a", b"a", failover=1)),
        (REWRITTEN, beginning_with(b"x", b"a", b"a", failover=0)),
        (REWRITTEN, beginning_with(b"x", b"a", b"x", failover=1)),
        ("no call hung", {"tried": [Tried(FIRST, None, 60)]}),
        ("no cut reply ended normally", {"tried": [tried(FIRST, STOP)]}),
        ("no cut reply ended normally", {"tried": [tried(reply_text(FIRST), b"")]}),
        ("no client got another's bytes", {"tried": [tried(SECOND, ERROR)]}),
        ("no answered call was sent again", {"served": [served(FIRST, [b"a"]), *SOUND["served"][1:]]}),
        ("no attempt is missing from usage", {"counted": ROWS[1:], "summed": 2}),
        ("no usage was counted twice", {"counted": [*ROWS, ESTIMATE | {"at": "noon"}], "summed": 4}),
        ("no usage was counted twice", {"counted": [*ROWS, ROW | {"at": 1}, ROW | {"at": 2}], "summed": 5}),
        ("no usage was counted twice", {"summed": 2}),
        ("every 503 had Retry-After", {"tried": [tried("", ERROR, 503)]}),
        ("every 500 was the provider's", {"tried": [tried("", ERROR, 500)]}),
        (
            None,
            {"tried": [tried("", ERROR, 500)], "served": [served(FIRST, [b"a"], "error event"), *SOUND["served"][1:]]},
        ),
        ("the provider rejected nothing", {"rejections": ["Too many markers."]}),
        ("nothing crashed", {"logs": '{"event": "call failed", "exception": "KeyError"}'}),
        ("the fleet recovered", {"stuck": ["the worker ended"]}),
        ("compression and metering were at work", {"unedited": {FIRST: b"a"}}),
    ],
)
def test_a_check_fails_on_its_fault(check, change):
    failed = [name for name, found in Evidence(**SOUND | change).violations().items() if found]

    assert failed == ([check] if check else [])
