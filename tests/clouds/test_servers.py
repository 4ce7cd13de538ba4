"""The official SDKs' cloud clients can use the loopback servers, so what those demand of Kedge is what clouds do."""

import anthropic
import openai
import pytest
from azure.identity import DefaultAzureCredential, get_bearer_token_provider

from tests.clouds.conftest import ask
from tests.clouds.servers import AWS_SECRET, KEY, REGION, aws_exception

ARN = "arn:aws:bedrock:us-west-2:000000000000:application-inference-profile/abc"


def bedrock(clouds, secret=AWS_SECRET):
    keys = {"aws_access_key": "FIRST", "aws_secret_key": secret, "aws_session_token": "dummy-session"}
    return anthropic.AsyncAnthropicBedrock(base_url=clouds.bedrock.url, aws_region=REGION, max_retries=0, **keys)


def entra(scope):
    return get_bearer_token_provider(DefaultAzureCredential(), f"https://{scope}/.default")


CLIENTS = {
    "bedrock": bedrock,
    "bedrock by key": lambda c: anthropic.AsyncAnthropicBedrock(base_url=c.bedrock.url, aws_region=REGION, api_key=KEY),
    "vertex": lambda c: anthropic.AsyncAnthropicVertex(
        base_url=f"{c.vertex.url}/v1", project_id="team", region="us-east5", access_token="google-0"
    ),
    "foundry": lambda c: anthropic.AsyncAnthropicFoundry(base_url=f"{c.foundry.url}/anthropic", api_key=KEY),
    "foundry by Entra": lambda c: anthropic.AsyncAnthropicFoundry(
        base_url=f"{c.foundry.url}/anthropic", azure_ad_token_provider=entra("ai.azure.com")
    ),
}


@pytest.mark.parametrize("name", CLIENTS)
async def test_anthropics_clients_call_stream_and_count(clouds, name):
    body = ask("anthropic.claude-opus-5-5" if "bedrock" in name else "claude-opus-5-5")

    async with CLIENTS[name](clouds) as client:
        whole = await client.beta.messages.create(**body, betas=["context-1m-2025-08-07"])
        async with client.messages.stream(**body) as stream:
            streamed = await stream.get_final_message()
        counted = await client.messages.count_tokens(model=body["model"], messages=body["messages"])

    assert whole.content[0].text == streamed.content[0].text == "Done."
    assert counted.input_tokens == streamed.usage.input_tokens > 0
    assert clouds[name.split()[0]].seen[0].betas == ("context-1m-2025-08-07",)


async def test_bedrock_checks_the_signature_over_an_arn(clouds):
    body = ask(ARN, extra_body={"anthropic_version": "bedrock-2023-05-31"})

    async with bedrock(clouds) as right, bedrock(clouds, "another secret") as wrong:
        await right.messages.create(**body)
        with pytest.raises(anthropic.APIStatusError, match="signature"):
            await wrong.messages.create(**body)

    assert [arrival.model for arrival in clouds.bedrock.seen] == [ARN]


async def test_the_sdk_reads_bedrocks_exception_in_mid_stream(clouds):
    clouds.bedrock.script.append(lambda frames: [*frames[:3], aws_exception("throttlingException", "Slow down.")])

    async with bedrock(clouds) as client:
        with pytest.raises(anthropic.APIError, match="Slow down"):
            async with client.messages.stream(**ask("anthropic.claude-opus-5-5")) as stream:
                await stream.get_final_message()


@pytest.mark.parametrize("credential", ["key", "Entra"])
async def test_openais_client_uses_chat_responses_and_embeddings_on_azure(clouds, credential):
    token = {"azure_ad_token_provider": entra("cognitiveservices.azure.com")}
    access = {"api_key": KEY} if credential == "key" else token
    url = f"{clouds.azure.url}/openai/v1"

    async with openai.AsyncAzureOpenAI(base_url=url, api_version="v1", **access) as client:
        response = await client.responses.create(model="prod", input="Hello")
    # For the other routes that client knows only the older paths, and Azure's docs use the plain one.
    bearer = KEY if credential == "key" else token["azure_ad_token_provider"]()
    async with openai.AsyncOpenAI(base_url=url, api_key=bearer) as client:
        chunks = [chunk async for chunk in await client.chat.completions.create(**ask("prod"), stream=True)]
        vectors = await client.embeddings.create(model="prod", input="Hello", encoding_format="float")

    deltas = [choice.delta for chunk in chunks for choice in chunk.choices if choice.delta]
    assert "".join(delta.content or "" for delta in deltas) == "Done."
    assert (response.output_text, vectors.data[0].embedding) == ("Done.", [0.5])
