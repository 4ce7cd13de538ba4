import tomllib
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kedge.cli import main
from shared.server.access import key_hash

SAMPLE = Path(__file__).with_name("litellm.yaml").read_text()
MASTER_KEY = "sk-a-master-key-that-is-long-enough"
ENV = dict.fromkeys(["FIRST_KEY", "SECOND_KEY", "AZURE_API_KEY"], "from-the-environment") | {
    "AZURE_ENDPOINT": "https://team.openai.azure.com/",
    "LITELLM_MASTER_KEY": MASTER_KEY,
    "AWS_REGION_NAME": None,
    "VERTEXAI_LOCATION": None,
}
OTHER = {"model_name": "other", "litellm_params": {"model": "gpt-5.5"}}


@pytest.fixture
def imported(tmp_path):
    def run(source):
        text = yaml.safe_dump(source) if isinstance(source, dict) else source
        (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        words = ["import", "litellm", str(tmp_path / "config.yaml")]
        return CliRunner().invoke(main, words, env=ENV, catch_exceptions=False)

    return run


def entry(name="m", **params):
    return {"model_name": name, "litellm_params": params}


def models_of(done):
    return {name: [each["model"] for each in model["targets"]] for name, model in config_of(done)["models"].items()}


def config_of(done):
    return tomllib.loads(done.stdout)


def test_a_teams_config_is_carried_over_and_passes_the_check(imported, tmp_path):
    done = imported(SAMPLE)
    config = config_of(done)
    (tmp_path / "kedge.toml").write_text(done.stdout)

    assert CliRunner().invoke(main, ["check", "--config", tmp_path / "kedge.toml"], env=ENV).exit_code == 0
    assert config["providers"] == {
        "anthropic-1": {"preset": "anthropic", "api_key_env": "FIRST_KEY"},
        "anthropic-2": {"preset": "anthropic", "api_key_env": "SECOND_KEY"},
        "azure": {"preset": "azure", "base_url": "https://team.openai.azure.com", "api_key_env": "AZURE_API_KEY"},
        "openai-1": {"preset": "compatible", "base_url": "http://127.0.0.1:8000/v1", "api_key": "written-in-the-file"},
    }
    pool = [{"provider": f"anthropic-{number}", "model": "claude-sonnet-4-6"} for number in (1, 2)]
    assert config["models"]["coder"] == config["models"]["default"] == {"routing": "spread", "targets": pool}
    local = {"context_window": 65536, "price": {"input": 0.2, "output": 0.8}, "body": {"top_k": 20}}
    assert config["models"]["helper"]["targets"] == [
        {"provider": "azure", "model": "team-mini", "stands_for": "gpt-5-mini"},
        {"provider": "openai-1", "model": "qwen3-coder", **local},
        {"provider": "anthropic-1", "model": "claude-haiku-4-5"},
    ]
    assert config["failover"] == {"retries": 4}
    assert config["limits"] == {"provider_silence_seconds": 900}
    assert config["keys"][0]["hash"] == key_hash(MASTER_KEY)


def test_all_that_is_left_out_is_named_and_no_secret_is(imported):
    done = imported(SAMPLE + "something_new: 1\n")

    for name in ("pictures", "params.rpm", "params.temperature", "api_version", "success_callback", "something_new"):
        assert name in done.stderr
    assert "written-in-the-file" not in done.stderr
    assert "from-the-environment" not in done.output
    assert MASTER_KEY not in done.output


@pytest.mark.parametrize(
    ("params", "provider", "model"),
    [
        (
            {"model": "bedrock/converse/us.anthropic.claude-opus-4-7", "aws_region_name": "eu-west-1"},
            {"preset": "bedrock", "region": "eu-west-1"},
            "us.anthropic.claude-opus-4-7",
        ),
        (
            {"model": "vertex_ai/claude-opus-4-7", "vertex_project": "acme"},
            {"preset": "vertex", "project": "acme", "region": "us-central1"},
            "claude-opus-4-7",
        ),
        (
            {"model": "ollama_chat/qwen3:8b", "api_base": "http://box:11434/"},
            {"preset": "compatible", "base_url": "http://box:11434/v1"},
            "qwen3:8b",
        ),
        (
            {"model": "anthropic/glm-5", "api_base": "https://host/anthropic/v1/messages", "api_key": "k"},
            {"preset": "messages-compatible", "base_url": "https://host/anthropic", "api_key": "k"},
            "glm-5",
        ),
        (
            {"model": "meta/llama-4", "custom_llm_provider": "openrouter"},
            {"preset": "openrouter", "api_key_env": "OPENROUTER_API_KEY"},
            "meta/llama-4",
        ),
    ],
)
def test_each_kind_of_host_becomes_its_provider(imported, params, provider, model):
    done = imported({"model_list": [entry(**params)]})
    assert list(config_of(done)["providers"].values()) == [provider]
    assert models_of(done) == {"m": [model]}


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (entry(model="vertex_ai/gemini-3-pro", vertex_project="acme"), "m: on vertex_ai, Kedge calls only Claude"),
        (entry(model="sagemaker/x"), "m: Kedge does not know sagemaker"),
        (entry(model="azure/x", api_base="os.environ/NOT_SET"), "m: api_base comes from NOT_SET"),
        (entry(model="openai/x", api_base="box:8000"), "m: base_url"),
        (entry(model="openai/x", input_cost_per_token="free", output_cost_per_token=0), "must be a number"),
        (entry("fast-*", model="openai/gpt-*"), "fast-*: Kedge passes on a whole name"),
        ("gpt-5.5", "entry 1: each entry must be a mapping"),
    ],
)
def test_a_deployment_that_cannot_be_carried_is_named_and_the_rest_goes_on(imported, given, reason):
    done = imported({"model_list": [given, OTHER]})
    assert list(models_of(done)) == ["other"]
    assert reason in done.stderr


def test_a_fallback_takes_no_share_of_a_pools_calls(imported):
    pool = [entry(model="gpt-5.6", order=2), entry(model="gpt-5.4", order=1)]
    pool += [entry("shared", model="gpt-5.6"), entry("shared", model="gpt-5.4")]
    done = imported({"model_list": [*pool, OTHER], "litellm_settings": {"default_fallbacks": ["other"]}})
    assert models_of(done)["m"] == ["gpt-5.4", "gpt-5.6", "gpt-5.5"]
    assert models_of(done)["shared"] == ["gpt-5.6", "gpt-5.4", "gpt-5.5"]
    assert "routing" not in done.stdout
    assert "tried in order" in done.stderr


def test_included_files_and_named_credentials_are_read(imported, tmp_path):
    credential = {"credential_name": "main", "credential_values": {"api_key": "os.environ/MAIN_KEY"}}
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"model_list": [OTHER], "credential_list": [credential]}))
    done = imported({"include": ["more.yaml"], "model_list": [entry(model="o3", litellm_credential_name="main")]})
    assert list(models_of(done)) == ["m", "other"]
    assert config_of(done)["providers"]["openai-1"]["api_key_env"] == "MAIN_KEY"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_config(imported, encoding):
    assert imported(SAMPLE.replace("\n", "\r\n").encode(encoding)).stdout == imported(SAMPLE).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a LiteLLM config"),
        ("general_settings: {}", "no model_list"),
        ("model_list: gpt-5.5", "model_list must be a list"),
        ("model_list:\n\t- api_key: sk-secret", "line 2"),
        ("model_list:\xa0\n  - model_name: m\n    rpm: 1", "a no-break space"),
        ("include: [gone.yaml]", "gone.yaml: No such file"),
        ("model_list: [{model_name: m}]", "No model could be carried over"),
        ("# caf\xe9".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_gives_its_cause_and_no_config(imported, text, message):
    done = imported(text)
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr
    assert "sk-secret" not in done.stderr
