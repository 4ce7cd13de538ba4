"""A tool loop in Responses. The recipe, which makes `client`, is put before this text."""

import json
import subprocess
import sys
from pathlib import Path

_, model, prompt = sys.argv
saved = Path("history.json")
items = [*(json.loads(saved.read_text()) if saved.exists() else []), {"role": "user", "content": prompt}]
shell = {"name": "shell", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}
settings = {"model": model, "tools": [{"type": "function", **shell}], "reasoning": {"effort": "high"}, "store": False}
while True:
    reply = client.responses.create(input=items, **settings)  # noqa: F821
    items += [item.model_dump(exclude_none=True) for item in reply.output]
    if not (calls := [item for item in reply.output if item.type == "function_call"]):
        break
    for call in calls:
        output = subprocess.getoutput(json.loads(call.arguments)["command"])
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
saved.write_text(json.dumps(items))
print(reply.output_text)
