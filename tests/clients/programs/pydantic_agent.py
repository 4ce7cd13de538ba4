"""One user turn of a pydantic-ai agent that thinks and has a tool."""

import subprocess
import sys
from pathlib import Path

from pydantic_ai import Agent, ModelMessagesTypeAdapter

_, model, prompt = sys.argv
saved = Path("history.json")
agent = Agent(model, instructions="You look after a build farm.", model_settings={"thinking": "high"})


@agent.tool_plain
def shell(command: str) -> str:
    """Run a command."""
    return subprocess.getoutput(command)


history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else None
result = agent.run_sync(prompt, message_history=history)
saved.write_bytes(result.all_messages_json())
print(result.output)
