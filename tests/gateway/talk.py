"""A conversation that can be written out in any dialect."""

import copy
import json
import random
import uuid

from kedge.simulator import prefixes

CLAUDE = "claude-sonnet-4-6"
DIALECTS = ["messages", "chat", "responses"]
MARKER = {"type": "ephemeral"}


def words(seed, count):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices("abcdeiklmnorstu", k=draw.randint(2, 7))) for _ in range(count))


def table(seed, rows=30):
    """Indented JSON, which `safe` shrinks."""
    return json.dumps([{"id": n, "status": "open", "note": words(f"{seed}/{n}", 5)} for n in range(rows)], indent=2)


def markers(value):
    """Every `cache_control` in a body, in the order of the prompt."""
    if isinstance(value, list):
        return [marker for item in value for marker in markers(item)]
    if not isinstance(value, dict):
        return []
    inner = markers([value.get(name) for name in ("tools", "system", "messages", "content")])
    return inner + ([value["cache_control"]] if "cache_control" in value else [])


def lifetimes(body):
    return [marker.get("ttl", "5m") for marker in markers(body)]


def extends(later, earlier):
    """Whether one recorded call's prompt begins with all of another's."""
    return prefixes(earlier.dialect, earlier.body)[-1] in prefixes(later.dialect, later.body)


class Talk:
    """Steps are ("user", text), ("answer", text), ("think", text, signature) and ("tool", id, name, result)."""

    def __init__(self, dialect="messages", model=None, system=None, tag=None):
        self.dialect, self.model = dialect, model or (CLAUDE if dialect == "messages" else "gpt-5.5")
        self.tag = tag or uuid.uuid4().hex[:8]  # Give one where a run must repeat.
        self.system = system or f"{self.tag} {words('system', 1500)}"
        self.tools = ["query", "Read"]
        self.steps = [("user", f"Look into case {self.tag}.")]

    def fork(self):
        return copy.deepcopy(self)

    def use_tool(self, result=None, name="query"):
        number = len(self.steps)
        self.steps.append(("tool", f"call_{self.tag}_{number}", name, result or table(f"{self.tag}{number}")))
        return self

    def reply(self, text="Go on.", answer="Done."):
        self.steps += [("answer", answer), ("user", text)]
        return self

    def body(self, **fields):
        body = {"model": self.model} | getattr(self, f"_{self.dialect}")() | fields
        return {name: value for name, value in body.items() if value not in (None, [])}

    def marked(self, marker=MARKER, **fields):
        """As a Messages client that caches for itself sends it."""
        body = self.body(**fields)
        newest = body["messages"][-1]
        if isinstance(newest["content"], str):
            newest["content"] = [{"type": "text", "text": newest["content"]}]
        newest["content"] = [*newest["content"][:-1], newest["content"][-1] | {"cache_control": marker}]
        return body | {"system": [{"type": "text", "text": self.system, "cache_control": marker}]}

    def _messages(self):
        turns, thinking = [], []
        for kind, *step in self.steps:
            if kind == "think":
                thinking = [{"type": "thinking", "thinking": step[0], "signature": step[1]}]
                continue
            if kind == "tool":
                call = {"type": "tool_use", "id": step[0], "name": step[1], "input": {"path": step[0]}}
                result = {"type": "tool_result", "tool_use_id": step[0], "content": step[2]}
                turns += [{"role": "assistant", "content": [*thinking, call]}, {"role": "user", "content": [result]}]
            else:
                turns.append({"role": "user" if kind == "user" else "assistant", "content": step[0]})
            thinking = []
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in self.tools]
        return {"max_tokens": 500, "system": self.system, "tools": tools, "messages": turns}

    def _chat(self):
        turns = [{"role": "system", "content": self.system}]
        for kind, *step in self.steps:
            if kind == "tool":
                function = {"name": step[1], "arguments": json.dumps({"path": step[0]})}
                turns.append(
                    {"role": "assistant", "tool_calls": [{"id": step[0], "type": "function", "function": function}]}
                )
                turns.append({"role": "tool", "tool_call_id": step[0], "content": step[2]})
            else:
                turns.append({"role": "user" if kind == "user" else "assistant", "content": step[0]})
        tools = [
            {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in self.tools
        ]
        return {"tools": tools, "messages": turns}

    def _responses(self):
        items = [{"role": "developer", "content": self.system}]
        for kind, *step in self.steps:
            if kind == "tool":
                arguments = json.dumps({"path": step[0]})
                items.append({"type": "function_call", "call_id": step[0], "name": step[1], "arguments": arguments})
                items.append({"type": "function_call_output", "call_id": step[0], "output": step[2]})
            else:
                items.append({"role": "user" if kind == "user" else "assistant", "content": step[0]})
        tools = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in self.tools]
        return {"tools": tools, "input": items}
