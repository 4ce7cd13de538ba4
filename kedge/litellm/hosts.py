"""LiteLLM's providers, by the prefix of a model's name, as Kedge's."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """A parameter that says where a cloud serves, and what LiteLLM uses without it."""

    parameter: str
    variable: str = ""
    default: str = ""


@dataclass(frozen=True)
class Host:
    preset: str = "compatible"
    key_variable: str = ""  # That LiteLLM reads where no key is given.
    base_url: str = ""  # Where the preset has none.
    base_variable: str = ""
    path: str = ""  # That LiteLLM's base URL lacks, and Kedge's has.
    elsewhere: str = ""  # The preset for another server that speaks as this one does.
    only: str = ""  # A pattern for the models that Kedge can call there.
    places: Mapping[str, Place] = field(default_factory=dict)


_AWS = {"region": Place("aws_region_name", "AWS_REGION_NAME", "us-west-2"), "profile": Place("aws_profile_name")}
_GOOGLE = {
    "project": Place("vertex_project", "VERTEXAI_PROJECT"),
    "region": Place("vertex_location", "VERTEXAI_LOCATION", "us-central1"),
}
_OLLAMA = Host(base_url="http://localhost:11434", base_variable="OLLAMA_API_BASE", path="/v1")

HOSTS = {
    "anthropic": Host("anthropic", "ANTHROPIC_API_KEY", elsewhere="messages-compatible"),
    "openai": Host("openai", "OPENAI_API_KEY", elsewhere="compatible"),
    "azure": Host("azure", "AZURE_API_KEY", base_variable="AZURE_API_BASE"),
    "azure_ai": Host("foundry", "AZURE_AI_API_KEY", base_variable="AZURE_AI_API_BASE", only="claude"),
    "bedrock": Host("bedrock", only="claude|inference-profile", places=_AWS),
    "vertex_ai": Host("vertex", only="claude", places=_GOOGLE),
    "gemini": Host("gemini", "GEMINI_API_KEY"),
    "deepseek": Host("deepseek", "DEEPSEEK_API_KEY"),
    "fireworks_ai": Host("fireworks", "FIREWORKS_AI_API_KEY"),
    "openrouter": Host("openrouter", "OPENROUTER_API_KEY"),
    "dashscope": Host("qwen", "DASHSCOPE_API_KEY"),
    "hosted_vllm": Host("vllm", base_variable="HOSTED_VLLM_API_BASE"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "lm_studio": Host(base_variable="LM_STUDIO_API_BASE"),
    "litellm_proxy": Host(key_variable="LITELLM_PROXY_API_KEY", base_variable="LITELLM_PROXY_API_BASE"),
    "custom_openai": Host(),
    "openai_like": Host(),
    "cerebras": Host(key_variable="CEREBRAS_API_KEY", base_url="https://api.cerebras.ai/v1"),
    "deepinfra": Host(key_variable="DEEPINFRA_API_KEY", base_url="https://api.deepinfra.com/v1/openai"),
    "groq": Host(key_variable="GROQ_API_KEY", base_url="https://api.groq.com/openai/v1"),
    "mistral": Host(key_variable="MISTRAL_API_KEY", base_url="https://api.mistral.ai/v1"),
    "moonshot": Host(key_variable="MOONSHOT_API_KEY", base_url="https://api.moonshot.ai/v1"),
    "nvidia_nim": Host(key_variable="NVIDIA_NIM_API_KEY", base_url="https://integrate.api.nvidia.com/v1"),
    "perplexity": Host(key_variable="PERPLEXITYAI_API_KEY", base_url="https://api.perplexity.ai"),
    "sambanova": Host(key_variable="SAMBANOVA_API_KEY", base_url="https://api.sambanova.ai/v1"),
    "together_ai": Host(key_variable="TOGETHERAI_API_KEY", base_url="https://api.together.xyz/v1"),
    "xai": Host(key_variable="XAI_API_KEY", base_url="https://api.x.ai/v1"),
}

# The prefix that LiteLLM infers for a name that has none.
BARE_NAMES = {
    r"claude-": "anthropic",
    r"(ft:)?(gpt-|o\d|chatgpt-|codex-)|text-embedding-(3|ada)": "openai",
    r"(\w+\.)?anthropic\.claude": "bedrock",
}
