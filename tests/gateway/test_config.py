import pytest

from shared.config.settings import ConfigError, load


def loaded(tmp_path, content, **options):
    (path := tmp_path / "kedge.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, **options)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("[cache]\nkeep_wram = true", "cache.keep_wram: unknown key"),
        ('[compression]\nlevel = "max"', "compression.level"),
        ("[providers.mine]", "providers.mine.base_url"),
        ('[providers.mine]\npreset = "acme"', "providers.mine.preset: choose one of"),
        ('[providers.openai]\nbase_url = "localhost:8000"', "providers.openai.base_url"),
        ('[providers.openai]\napi_key_env = "NOT_SET_HERE"', "providers.openai.api_key_env"),
        ('[providers.openai.by_model."gpt"]\nttl = 1', "providers.openai.by_model.gpt: ttl: unknown key"),
        ('[providers.openai]\ntool_name_pattern = "[a-z]+"', "providers.openai.tool_name_pattern"),
        ('[providers.openai]\nauth = "my key"', "providers.openai.auth"),
        ('[models.a]\ntargets = [{ provider = "acme", model = "m" }]', "models.a.targets.0.provider"),
        ('[models.a]\ntargets = [{ provider = "openai" }]', "models.a.targets.0.model"),
        ('[tenants.a]\nkeys = ["kedge_secret"]', "tenants.a.keys.0"),
        ("[cache\n", "line 1"),
        ("[cache]".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_error_names_the_file_and_the_key(tmp_path, content, named):
    with pytest.raises(ConfigError) as raised:
        loaded(tmp_path, content, needs_provider_keys=True)

    assert str(raised.value).startswith(str(tmp_path / "kedge.toml")) and named in str(raised.value)
    assert "kedge_secret" not in str(raised.value)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    assert loaded(tmp_path, b"\xef\xbb\xbf[cache]\r\nkeep_warm = true\r\n").cache.keep_warm


def test_what_the_operator_states_outranks_a_presets_facts_by_model(tmp_path):
    provider = loaded(tmp_path, "[providers.openai]\ncache_ttl_seconds = 7").providers["openai"].for_model("gpt-5.6")

    assert (provider.cache_ttl_seconds, provider.long_cache_ttl_seconds) == (7, 43200)


@pytest.mark.parametrize("name", ["bedrock", "vertex", "foundry", "azure"])
def test_a_chat_server_named_after_a_cloud_is_called_as_in_the_first_release(tmp_path, name):
    path = tmp_path / "kedge.toml"
    path.write_text(f'[providers.{name}]\nbase_url = "https://proxy.invalid/api/v1"\n')

    provider = load(path).providers[name]

    assert (provider.cloud, provider.auth) == (None, "bearer")
    assert provider.base_url + provider.dialects["chat"] == "https://proxy.invalid/api/v1/chat/completions"
