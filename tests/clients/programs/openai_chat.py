"""A tool loop in Chat Completions. The recipe, which makes `client`, is put before this text."""

import json
import subprocess
import sys
from pathlib import Path

_, model, prompt = sys.argv
saved = Path("history.json")
messages = [*(json.loads(saved.read_text()) if saved.exists() else []), {"role": "user", "content": prompt}]
shell = {"name": "shell", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
settings = {"model": model, "tools": [{"type": "function", "function": shell}], "reasoning_effort": "high"}
while True:
    reply = client.chat.completions.create(messages=messages, **settings).choices[0].message  # noqa: F821
    messages.append(reply.model_dump())
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        output = subprocess.getoutput(json.loads(call.function.arguments)["command"])
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
saved.write_text(json.dumps(messages))
print(reply.content)
