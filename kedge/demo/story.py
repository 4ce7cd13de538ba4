"""The demo's agent, which mends a rounding fault. Its words are in story.toml; what its tools return is made here."""

import json
import tomllib
from importlib.resources import files

from kedge.simulator import Reply, ToolCall
from shared.wire import Json

STORY = tomllib.loads(files("kedge.demo").joinpath("story.toml").read_text(encoding="utf-8"))
MARKER = {"cache_control": {"type": "ephemeral"}}


class Agent:
    """It keeps its history as it came, and marks its system prompt and its newest block."""

    def __init__(self) -> None:
        self._messages: list[Json] = [{"role": "user", "content": [{"type": "text", "text": STORY["task"]}]}]
        self._source: str = STORY["source"]

    def request(self) -> Json:
        *earlier, newest = self._messages
        return {
            "system": [{"type": "text", "text": STORY["system"]} | MARKER],
            "tools": [_tool(name, **facts) for name, facts in STORY["tools"].items()],
            "messages": [*earlier, newest | {"content": [newest["content"][0] | MARKER]}],
        }

    def act(self, step: Json, content: list[Json]) -> None:
        """Take the model's reply, and run the tool that it calls."""
        self._messages.append({"role": "assistant", "content": content})
        if "tool" in step:
            result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": self._run(step)}
            self._messages.append({"role": "user", "content": [result]})

    def _run(self, step: Json) -> str:
        if step["tool"] == "edit_file":
            self._source = self._source.replace(step["input"]["old"], step["input"]["new"])
        if step["tool"] == "read_file":
            return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(self._source.splitlines(), 1))
        return str(step.get("text") or json.dumps(_ROWS[step["result"]], indent=2))


def reply_at(step: Json) -> Reply:
    return Reply(step["say"], [ToolCall(step["tool"], step["input"])] if "tool" in step else [])


def title_request() -> tuple[Json, Reply]:
    """Agents make small calls on the side, with no tools."""
    messages = [{"role": "user", "content": STORY["task"]}]
    return {"system": "Give this task a title of five words.", "messages": messages}, Reply("Fix invoices a cent off")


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


_ROWS = {
    "runs": [_run(n) for n in range(14)],
    "mismatches": [_mismatch(n) for n in range(30)],
    "lines": [_line(n) for n in range(40)],
    "sent": [_mismatch(n) for n in range(30) if n % 3],
}
