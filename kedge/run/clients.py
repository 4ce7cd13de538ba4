"""What each agent needs in order to call through Kedge, and to cost and behave there as it does direct."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Client:
    """In any text, `$url` is the gateway and `$tags` the session's tags."""

    variables: Mapping[str, str] = field(default_factory=dict)  # These replace the user's.
    defaults: Mapping[str, str] = field(default_factory=dict)  # The user's replace these.
    model_defaults: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # A vendor and model, if served.
    header_variables: tuple[str, ...] = ()  # Each holds lines of `name: value`.
    arguments: tuple[str, ...] = ()  # These go before the user's.
    opencode_config: bool = False

    # Its credential. With none of its own, it gets one that only the gateway takes.
    key_variables: Mapping[str, str] = field(default_factory=dict)  # With the vendor of each.
    login_variables: tuple[str, ...] = ()
    login_check: tuple[str, ...] = ()  # Arguments with which it succeeds if it has a credential of its own.
    login_warnings: Mapping[str, str] = field(default_factory=dict)  # By a word in what that check prints.
    login_arguments: tuple[str, ...] = ()
    key_arguments: tuple[str, ...] = ()  # In their place, where a key variable is all that it has.


ANY_COMMAND = Client(
    variables={"ANTHROPIC_BASE_URL": "$url", "OPENAI_BASE_URL": "$url/v1", "OPENAI_API_BASE": "$url/v1"},
    header_variables=("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"),
    key_variables={"ANTHROPIC_API_KEY": "anthropic", "OPENAI_API_KEY": "openai"},
)

CLIENTS = {
    "claude": Client(
        variables={"ANTHROPIC_BASE_URL": "$url"},
        # Claude Code turns these off for any host but Anthropic's.
        defaults={
            "ENABLE_TOOL_SEARCH": "true",
            "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",
            "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        },
        # Without this, its background calls go to the main model.
        model_defaults={"ANTHROPIC_DEFAULT_HAIKU_MODEL": ("anthropic", "claude-haiku-5-5")},
        header_variables=("ANTHROPIC_CUSTOM_HEADERS",),
        # A base URL in one of its settings files would outrank the variable.
        arguments=("--settings", '{"env": {"ANTHROPIC_BASE_URL": "$url"}}'),
        key_variables={"ANTHROPIC_AUTH_TOKEN": "anthropic"},  # It would ask the user to approve an API key.
        login_variables=("ANTHROPIC_API_KEY",),
        login_check=("auth", "status"),
    ),
    "codex": Client(
        variables={"KEDGE_RUN_TAGS": "$tags"},
        # Under the name OpenAI, it would compact in a way that only OpenAI can serve.
        arguments=(
            *("-c", 'model_provider="kedge"'),
            *("-c", 'model_providers.kedge.name="Kedge"'),
            *("-c", 'model_providers.kedge.base_url="$url/v1"'),
            *("-c", 'model_providers.kedge.env_http_headers={x-kedge-key="KEDGE_KEY",x-kedge-tags="KEDGE_RUN_TAGS"}'),
        ),
        key_variables={"OPENAI_API_KEY": "openai"},
        login_variables=("CODEX_API_KEY",),
        login_check=("login", "status"),
        login_warnings={
            "ChatGPT": "OpenAI's API refuses a ChatGPT login. Put an API key in CODEX_API_KEY, or in the config."
        },
        login_arguments=("-c", "model_providers.kedge.requires_openai_auth=true"),
        key_arguments=("-c", 'model_providers.kedge.env_key="OPENAI_API_KEY"'),
    ),
    "opencode": Client(key_variables=ANY_COMMAND.key_variables, opencode_config=True),
}
