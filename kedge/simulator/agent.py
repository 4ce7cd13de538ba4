"""Calls to an agent's shell, under whatever name and form the request gives that tool."""

import json

from kedge.simulator.forms import Tool
from kedge.simulator.replies import ToolCall


def shell_call(tools: list[Tool], command: str) -> ToolCall | None:
    """For Claude Code, Codex and opencode. None if no tool is known to be a shell."""
    script = f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"
    for tool in tools:
        fields = (tool.schema or {}).get("properties", {})
        if tool.name in ("Bash", "bash"):
            return ToolCall(tool.name, {"command": command, "description": "Run a command"})
        if tool.name == "exec_command":
            return ToolCall(tool.name, {"cmd": command}, namespace=tool.namespace)
        if tool.name == "exec":  # Codex's takes JavaScript: raw, or as the only field where tools must take JSON.
            return ToolCall(tool.name, dict.fromkeys(fields, script) or script, namespace=tool.namespace)
    return None
