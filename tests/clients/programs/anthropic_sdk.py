"""A streamed tool loop with thinking. The recipe, which makes `client`, is put before this text."""

import json
import subprocess
import sys
from pathlib import Path

_, model, prompt = sys.argv
saved = Path("history.json")
messages = [*(json.loads(saved.read_text()) if saved.exists() else []), {"role": "user", "content": prompt}]
tools = [{"name": "shell", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}]
settings = {"model": model, "max_tokens": 4096, "tools": tools, "thinking": {"type": "adaptive"}}
while True:
    with client.messages.stream(messages=messages, **settings) as stream:  # noqa: F821
        reply = stream.get_final_message()
    messages.append({"role": "assistant", "content": reply.content})
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": subprocess.getoutput(block.input["command"])}
        for block in reply.content
        if block.type == "tool_use"
    ]
    if not results:
        break
    messages.append({"role": "user", "content": results})
saved.write_text(json.dumps(messages, default=lambda block: block.model_dump(exclude_none=True)))
print(reply.content[-1].text)
