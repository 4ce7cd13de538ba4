import json

import pytest

from edge.batches import entries
from shared.dialects import DIALECTS
from shared.dialects.errors import Refusal
from tests.batches.team import ask, openai_lines, requests

ODD = '{"custom_id": "a", "params": {"model": "m", "n": 1.50e3, "t": true, "text": "é \\ud83d\\ude00 \\ud83d \\" ]}"}}'
LINES = [json.dumps(entry) for entry in requests("m", 3)]


async def read(reader, data, dialect="messages", step=1 << 16):
    async def pieces():
        for start in range(0, len(data), step):
            yield data[start : start + step]

    return [item async for item in entries.items(reader(pieces()), DIALECTS[dialect])]


async def test_a_document_gives_its_entries_exactly_wherever_it_is_cut():
    data = f'\ufeff {{ "requests" : [\n{ODD} , {LINES[0]}\n] }}\n'.encode()
    for step in range(1, len(data)):
        assert [item.text.decode() for item in await read(entries.of_document, data, step=step)] == [ODD, LINES[0]]


async def test_crlf_a_byte_order_mark_and_blank_lines_change_nothing():
    saved = ("\ufeff" + "\r\n\r\n \r\n".join(LINES)).encode()
    clean = await read(entries.of_lines, "\n".join([*LINES, ""]).encode())
    assert [item.custom_id for item in clean] == ["r0", "r1", "r2"]
    assert await read(entries.of_lines, saved, step=1) == clean


@pytest.mark.parametrize(
    ("third", "says"),
    [
        (b'{"custom_id": "x", ', "line 3: not one valid JSON value"),
        (b"[]", "line 3: must be an object"),
        (b'{"custom_id": "a b", "params": {}}', "line 3: custom_id must be"),
        (LINES[0].encode(), "line 3: the custom_id 'r0' is already that of line 1"),
        (b'"caf\xe9"', "line 3: the text is not UTF-8"),
        (b"[" * 100_000, "line 3: .*nested too deeply"),
        (b"x" * (33 << 20), "line 3: one request may have at most 32 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_line_is_named(third, says):
    with pytest.raises(Refusal, match=says):
        await read(entries.of_lines, LINES[0].encode() + b"\n\n" + third)


@pytest.mark.parametrize(
    ("document", "says"),
    [
        ("", "must be"),
        ('{"requests": []}', "holds no requests"),
        (f'{{"requests": [{ODD}', "requests.1: not one valid"),
        (f'{{"requests": [{ODD},]}}', "requests.1: not one valid"),
        (f'{{"requests": [{ODD}]}} x', "nothing after"),
        ('{"requests": [[' + "0," * 5_000_000, "requests.0: one request may have at most"),
    ],
    ids=range(6),
)
async def test_a_broken_document_is_refused(document, says):
    with pytest.raises(Refusal, match=says):
        await read(entries.of_document, document.encode())


async def test_one_request_past_the_providers_limit_is_refused():
    line = b'{"custom_id":"%d","method":"POST","url":"/v1/chat/completions","body":{}}\n'
    with pytest.raises(Refusal, match="at most 50,000"):
        await read(entries.of_lines, b"".join(line % n for n in range(50_001)), "chat")


async def test_a_line_for_another_endpoint_is_refused():
    with pytest.raises(Refusal, match=r"line 1: .*/v1/responses"):
        await read(entries.of_lines, openai_lines([ask("m", "Hi")]), "responses")
