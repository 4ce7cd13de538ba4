"""Sets each client up from its code blocks in docs/clients.md, so that the recipes there are the ones tested."""

import asyncio
import json
import re
import shlex
import subprocess
from pathlib import Path

from kedge.simulator import ToolCall
from tests.fleet import ROOT

DOCUMENTED_URL = "http://127.0.0.1:8484"
PROGRAMS = Path(__file__).parent / "programs"
TURN_SECONDS = 90


class Client:
    """A section's first block points the client at Kedge, and its second adds `x-kedge-key`."""

    section: str
    program = "python/bin/python"

    def __init__(self, installed, home, url, model, keys):
        self.path, self.home, self.model = installed(self.program), home, model
        self.env = {"HOME": str(home), "PATH": f"{self.path.parent}:/usr/local/bin:/usr/bin:/bin"} | keys
        text = (ROOT / "docs/clients.md").read_text().split(f"\n## {self.section}\n")[1].split("\n## ")[0]
        blocks = re.findall(r"```\w+\n(.*?)```", text.replace(DOCUMENTED_URL, url), re.S)
        self.blocks = blocks[: 2 if "KEDGE_KEY" in keys else 1]
        self.recipe = "".join(self.blocks)

    def tool_call(self, command):
        return ToolCall("shell", {"command": command})

    async def say(self, prompt, *, resume):
        """What the client prints for one user turn."""
        script = self.script(shlex.quote(prompt), resume)
        options = {"cwd": self.home, "env": self.env, "stdin": subprocess.DEVNULL, "timeout": TURN_SECONDS}
        done = await asyncio.to_thread(subprocess.run, ["sh", "-ec", script], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class ClaudeCode(Client):
    section, program = "Claude Code", "node_modules/.bin/claude"

    def tool_call(self, command):
        return ToolCall("Bash", {"command": command})

    def script(self, prompt, resume):
        self.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        flags = f"--model {self.model} --permission-mode default --allowedTools Bash {'--continue' * resume}"
        return f"{self.recipe}exec claude -p {prompt} {flags}"


class Codex(Client):
    section, program = "Codex", "node_modules/.bin/codex"
    OFFLINE = (
        "check_for_update_on_startup",
        "analytics.enabled",
        "feedback.enabled",
        "features.plugins",
        "features.apps",
    )

    def tool_call(self, command):
        return ToolCall("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")

    def script(self, prompt, resume):
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text("".join(f"{n} = false\n" for n in self.OFFLINE) + self.recipe)
        return f"exec codex exec --skip-git-repo-check {'resume --last' * resume} {prompt}"


class Opencode(Client):
    section, program = "opencode", "node_modules/.bin/opencode"
    OFFLINE = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")

    def tool_call(self, command):
        return ToolCall("bash", {"command": command, "description": "List the jobs"})

    def script(self, prompt, resume):
        (self.home / "opencode.json").write_text(self.blocks[0])
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in self.OFFLINE}
        self.env["OPENCODE_CONFIG_CONTENT"] = self.blocks[-1]  # opencode merges this into the file.
        return f"exec opencode run -m {self.model} --variant high {'--continue' * resume} {prompt}"


class PydanticAi(Client):
    section = "pydantic-ai"

    def script(self, prompt, resume):
        return f"{self.recipe}exec python {shlex.quote(str(PROGRAMS / 'pydantic_agent.py'))} {self.model} {prompt}"


class Sdk(Client):
    loop: str

    def script(self, prompt, resume):
        (self.home / "agent.py").write_text(self.recipe + (PROGRAMS / self.loop).read_text())
        return f"exec python agent.py {self.model} {prompt}"


class AnthropicSdk(Sdk):
    section, loop = "The Anthropic SDK", "anthropic_sdk.py"


class OpenAiChat(Sdk):
    section, loop = "The OpenAI SDK", "openai_chat.py"


class OpenAiResponses(Sdk):
    section, loop = "The OpenAI SDK", "openai_responses.py"
