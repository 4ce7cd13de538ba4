"""The providers that Kedge knows by name. `providers` explains the keys."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "compatible": {"automatic_cache": True},
    "anthropic": {
        "base_url": "https://api.anthropic.com",
        "dialects": {"messages": "/v1/messages"},
        "auth": "x-api-key",
        "batch": "provider",
        "price_source": "anthropic",
        "markers": {"messages": "cache_control"},
        "long_cache_ttl_seconds": 3600,
        "takes_attribution": True,
        "binds_thinking": True,
        "tool_choice_breaks_cache": True,
        "prewarms": True,
        "by_model": {
            r"opus-5|fable|mythos|(sonnet|haiku)-5-[5-9]": {"min_prefix_tokens": 512},
            r"opus-4-7": {"min_prefix_tokens": 2048},
            r"opus-4-[56]|haiku-4-5": {"min_prefix_tokens": 4096},
        },
    },
    "openai": {
        "base_url": "https://api.openai.com/v1",
        "dialects": {"chat": "/chat/completions", "responses": "/responses"},
        "batch": "provider",
        "price_source": "openai",
        "automatic_cache": True,
        "affinity_field": "prompt_cache_key",
        "by_model": {
            r"^gpt-(5\.[6-9]|[6-9])": {
                "markers": {"chat": "prompt_cache_breakpoint", "responses": "prompt_cache_breakpoint"},
                "cache_ttl_seconds": 1800,
                "long_cache_ttl_seconds": 43200,
                "prewarms": True,
            },
        },
    },
    "fireworks": {
        "base_url": "https://api.fireworks.ai/inference/v1",
        "dialects": {"chat": "/chat/completions", "responses": "/responses"},
        "price_source": "fireworks",
        "automatic_cache": True,
        "affinity_header": "x-session-affinity",
    },
}
