"""The demo's agent, which mends a rounding fault. Its words are in story.toml; what its tools return is made here."""

import json
import tomllib
import zlib
from functools import cache
from importlib.resources import files

from kedge.simulator import Reply, ToolCall
from shared.wire import Json

STORY = tomllib.loads(files("kedge.demo").joinpath("story.toml").read_text(encoding="utf-8"))
MARKER = {"cache_control": {"type": "ephemeral"}}
MOST_OUTPUT_TOKENS = 4096


class Agent:
    """It keeps its history as it came. If it marks, it marks its system prompt and its newest block."""

    def __init__(self, ticket: str, scale: int = 1, *, is_marking: bool = True) -> None:
        """`scale` multiplies the rows that its queries return."""
        task = {"type": "text", "text": f"{STORY['task']} ({ticket})"}
        self._messages: list[Json] = [{"role": "user", "content": [task]}]
        self._ticket = ticket
        self._source: str = STORY["source"]
        self._scale = scale
        self._marker = MARKER if is_marking else {}

    def request(self, model: str) -> Json:
        *earlier, newest = self._messages
        return {
            "model": model,
            "max_tokens": MOST_OUTPUT_TOKENS,
            "system": [{"type": "text", "text": STORY["system"]} | self._marker],
            "tools": [_tool(name, **facts) for name, facts in STORY["tools"].items()],
            "messages": [*earlier, newest | {"content": [newest["content"][0] | self._marker]}],
        }

    def reply_at(self, step: Json) -> Reply:
        """What the model says at this step."""
        calls = [ToolCall(step["tool"], step["input"], self._call_id(step))] if "tool" in step else []
        return Reply(step["say"], calls)

    def act(self, step: Json) -> None:
        """Take the model's reply, and run the tool that it calls."""
        if "tool" not in step:
            return
        call = {"type": "tool_use", "id": self._call_id(step), "name": step["tool"], "input": step["input"]}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": self._run(step)}
        self._messages.append({"role": "assistant", "content": [{"type": "text", "text": step["say"]}, call]})
        self._messages.append({"role": "user", "content": [result]})

    def _call_id(self, step: Json) -> str:
        """Each agent has its own, or Kedge would take one's history for an edit of another's."""
        return f"toolu_{zlib.crc32(self._ticket.encode()):08x}_{STORY['steps'].index(step)}"

    def _run(self, step: Json) -> str:
        if step["tool"] == "edit_file":
            self._source = self._source.replace(step["input"]["old"], step["input"]["new"])
        if step["tool"] == "read_file":
            return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(self._source.splitlines(), 1))
        return str(step.get("text") or _rows(step["result"], self._scale))


def title_request(model: str) -> tuple[Json, Reply]:
    """Agents make small calls on the side, with no tools."""
    messages = [{"role": "user", "content": STORY["task"]}]
    body = {"model": model, "max_tokens": 64, "system": "Give this task a title of five words.", "messages": messages}
    return body, Reply("Fix invoices a cent off")


def _tool(name: str, description: str, parameters: dict[str, str]) -> Json:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "input_schema": schema}


def _run(n: int) -> Json:
    run = {"id": 88140 - 37 * n, "workflow": "reconcile", "commit": f"{0x9D41C07 * (n + 1) ** 3:x}"[:7]}
    return run | {"started_at": f"2026-03-{19 - n:02}T02:00:{n * 7 % 60:02}Z", "passed": n > 2}


def _mismatch(n: int) -> Json:
    cents = 1850 + n * 7919 % 41000
    invoice = {"id": f"INV-{20417 + 13 * n}", "currency": "EUR" if n % 4 else "GBP", "line_count": 2 + n * 5 % 7}
    amounts = {"total": f"{cents / 100:.2f}", "settled": f"{(cents - 1) / 100:.2f}"}
    return invoice | amounts | {"status": "sent" if n % 3 else "draft"}


def _line(n: int) -> Json:
    line = {"invoice_id": _mismatch(n // 4)["id"], "sku": f"P-{n * 613 % 9000 + 1000}", "quantity": 1 + n % 3}
    return line | {"net": f"{3 + n * 17 % 60}.50", "tax_rate": "0.21" if n % 5 else "0.09"}


@cache
def _rows(kind: str, scale: int) -> str:
    rows = {
        "runs": [_run(n) for n in range(14)],
        "mismatches": [_mismatch(n) for n in range(30 * scale)],
        "lines": [_line(n) for n in range(40 * scale)],
        "sent": [_mismatch(n) for n in range(30 * scale) if n % 3],
    }
    return json.dumps(rows[kind], indent=2)
