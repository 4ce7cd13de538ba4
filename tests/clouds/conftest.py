"""The four clouds on loopback, and dummy identities. No credential chain can get as far as a metadata server."""

import contextlib
import json
import os
from functools import cache

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.clouds.servers import AWS_SECRET, REGION, Azure, Bedrock, Foundry, Vertex
from tests.gateway.conftest import bench  # noqa: F401

# Stands in for the Azure CLI, so that Entra's library needs no network. A token names its resource and its number.
AZ = """#!/bin/sh
echo >> "$HOME/entra.log"
echo "{\\"accessToken\\": \\"$6/$(grep -c '' "$HOME/entra.log")\\", \\"expires_on\\": 4000000000}"
"""
MODELS = {
    "bedrock": "us.anthropic.claude-sonnet-4-6",
    "vertex": "claude-sonnet-4-6",
    "foundry": "claude-sonnet-4-6",
    "azure": "gpt-4.1",
}
CLAUDE_CLOUDS = ["bedrock", "vertex", "foundry"]
_PLACES = {
    "bedrock": f'region = "{REGION}"',
    "vertex": 'project = "team"\nregion = "us-east5"',
    "foundry": 'resource = "team"',
    "azure": 'resource = "team"',
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A machine on which nobody has signed in."""
    (tmp_path / "az").write_text("#!/bin/sh\necho \"Please run 'az login'\" >&2\nexit 1\n")
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path


@cache
def _private_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


class Clouds(dict):
    def __init__(self, home):
        self.home = home

    def __getattr__(self, name):
        return self[name]

    def give_aws_key(self, key_id, profile="default", secret=AWS_SECRET):
        (self.home / ".aws").mkdir(exist_ok=True)
        keys = f"aws_access_key_id={key_id}\naws_secret_access_key={secret}\naws_session_token=dummy-session\n"
        (self.home / ".aws/credentials").write_text(f"[{profile}]\n{keys}")

    def sign_in(self):
        self.give_aws_key("FIRST")
        account = {"type": "service_account", "project_id": "team", "client_email": "kedge@team.invalid"}
        account |= {"private_key": _private_key(), "token_uri": f"{self.vertex.url}/token"}
        (self.home / ".config/gcloud").mkdir(parents=True)
        (self.home / ".config/gcloud/application_default_credentials.json").write_text(json.dumps(account))
        (self.home / "az").write_text(AZ)

    def provider(self, name, keys=""):
        return f'[providers.{name}]\nbase_url = "{self[name].url}"\n{_PLACES.get(name, "")}\n{keys}\n'

    def config(self, name, keys="", model=None, target=""):
        """The cloud serves the name `m`."""
        listed = f'{{ provider = "{name}", model = "{model or MODELS[name]}"{target and ", " + target} }}'
        return f"{self.provider(name, keys)}[models.m]\ntargets = [{listed}]\n[failover]\nretries = 0\n"


@pytest.fixture
async def clouds(home):
    clouds = Clouds(home)
    async with contextlib.AsyncExitStack() as stack:
        for server in (Bedrock, Vertex, Foundry, Azure):
            clouds[server.__name__.lower()] = await stack.enter_async_context(server())
        clouds.sign_in()
        yield clouds


def ask(model="m", **fields):
    return {"model": model, "max_tokens": 50, "messages": [{"role": "user", "content": "Grüße, 世界"}]} | fields
