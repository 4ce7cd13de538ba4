"""The providers that Kedge knows by name. `providers` explains the keys."""

from typing import Any

_CHAT = {"chat": "/chat/completions"}
_OPENAI = _CHAT | {"responses": "/responses"}
_ALL = _OPENAI | {"messages": "/messages"}
_THREE_EFFORTS = ["low", "medium", "high"]

_COMPATIBLE = {"automatic_cache": True, "lacks": ["documents"], "echoed_fields": ["reasoning_content", "reasoning"]}
# A server of one's own caches from the first token, until it needs the memory.
_SELF_HOSTED = _COMPATIBLE | {"min_prefix_tokens": 0, "cache_ttl_seconds": 3600}
_MESSAGES_COMPATIBLE = {
    "dialects": {"messages": "/v1/messages"},
    "auth": "x-api-key",
    "markers": {"messages": "cache_control"},
    "cache_read_multiplier": 0.1,
    "thinking": "budget",
}

PRESETS: dict[str, dict[str, Any]] = {
    "compatible": _COMPATIBLE,
    "messages-compatible": _MESSAGES_COMPATIBLE,
    "anthropic": {
        "base_url": "https://api.anthropic.com",
        "dialects": {"messages": "/v1/messages"},
        "auth": "x-api-key",
        "batch": "provider",
        "price_source": "anthropic",
        "cache_read_multiplier": 0.1,
        "markers": {"messages": "cache_control"},
        "long_cache_ttl_seconds": 3600,
        "takes_attribution": True,
        "binds_thinking": True,
        "tool_choice_breaks_cache": True,
        "prewarms": True,
        "foreign_signatures": r"|[0-9a-f]{64}|[0-9a-f-]{36}",  # None, MiniMax's, DeepSeek's.
        "default_max_tokens": 32000,
        "thinking": "adaptive",
        "efforts": [*_THREE_EFFORTS, "max"],
        "by_model": {
            r"claude-3|-4(-[015])?(-\d{8})?$": {"thinking": "budget"},
            r"claude-3-(5|haiku|opus)": {"thinking": None, "default_max_tokens": 4096},
            r"(opus|sonnet|haiku)-(4-[7-9]|[5-9])|fable|mythos": {
                "refused_fields": ["temperature", "top_p"],
                "efforts": [*_THREE_EFFORTS, "xhigh", "max"],
            },
            r"fable-5-[1-9]\b|(opus|sonnet)-5-[5-9]": {"lacks": ["forced_tool_choice"]},
            r"opus-5|fable|mythos|(sonnet|haiku)-5-[5-9]": {"min_prefix_tokens": 512},
            r"opus-4-7": {"min_prefix_tokens": 2048},
            r"opus-4-[56]|haiku-4-5": {"min_prefix_tokens": 4096},
        },
    },
    "openai": {
        "base_url": "https://api.openai.com/v1",
        "dialects": _OPENAI,
        "batch": "provider",
        "price_source": "openai",
        "cache_read_multiplier": 0.1,
        "automatic_cache": True,
        "affinity_field": "prompt_cache_key",
        "call_ids": {"chat": r".{1,40}", "responses": r".{1,64}"},
        "max_tokens_field": "max_completion_tokens",
        "takes_system_turns": True,
        "by_model": {
            r"^gpt-4o": {"max_output_tokens": 16384},
            r"^gpt-4\.1": {"max_output_tokens": 32768},
            r"^(o\d|gpt-[5-9])": {"efforts": _THREE_EFFORTS, "refused_fields": ["temperature", "top_p", "stop"]},
            r"^gpt-[5-9]": {"min_output_tokens": 16},
            r"^gpt-(5\.[4-9]|[6-9])": {
                "efforts": ["none", *_THREE_EFFORTS, "xhigh"],
                "fields_with_tools": {"reasoning_effort": "none"},
            },
            r"^gpt-(5\.[6-9]|[6-9])": {
                "markers": {"chat": "prompt_cache_breakpoint", "responses": "prompt_cache_breakpoint"},
                "cache_ttl_seconds": 1800,
                "long_cache_ttl_seconds": 43200,
                "cache_write_multiplier": 1.25,
                "long_cache_write_multiplier": 2.5,
                "prewarms": True,
            },
        },
    },
    "fireworks": {
        "base_url": "https://api.fireworks.ai/inference/v1",
        "dialects": _OPENAI,
        "price_source": "fireworks",
        "cache_read_multiplier": 0.5,
        "automatic_cache": True,
        "affinity_header": "x-session-affinity",
        "lacks": ["documents"],
        "echoed_fields": ["reasoning_content"],
        "foreign_fields": ["extra_content", "reasoning", "reasoning_details"],
        "max_unstreamed_tokens": 4096,
    },
    "qwen": {
        "base_url": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "cache_read_multiplier": 0.2,
        "automatic_cache": True,
        "cache_write_fields": ["usage.prompt_tokens_details.cache_creation_input_tokens"],
        "lacks": ["documents"],
        "echoed_fields": ["reasoning_content"],
    },
    "gemini": {
        "base_url": "https://generativelanguage.googleapis.com/v1beta/openai",
        "price_source": "google",
        "cache_read_multiplier": 0.1,
        "automatic_cache": True,
        "min_prefix_tokens": 4096,
        "lacks": ["documents"],
        "echoed_fields": ["extra_content"],
        "call_placeholder": {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
        "efforts": _THREE_EFFORTS,
        "by_model": {r"gemini-2": {"min_prefix_tokens": 2048, "call_placeholder": {}}},
    },
    "minimax": _MESSAGES_COMPATIBLE
    | {
        "base_url": "https://api.minimax.io/anthropic",
        "price_source": "minimax",
        "cache_read_multiplier": 0.2,
        "automatic_cache": True,
        "min_prefix_tokens": 512,
        "foreign_signatures": r"[A-Za-z0-9+/=]{100,}|[0-9a-f-]{36}",  # Anthropic's, DeepSeek's.
        "lacks": ["documents", "output_schema", "server_tools"],
        "by_model": {r"(?i)-m2": {"lacks": ["images", "documents", "output_schema", "server_tools"]}},
    },
    "deepseek": {
        "base_url": "https://api.deepseek.com",
        "price_source": "deepseek",
        "cache_read_multiplier": 0.03,
        "automatic_cache": True,
        "min_prefix_tokens": 64,
        "cache_ttl_seconds": 3600,
        "cache_read_fields": ["usage.prompt_cache_hit_tokens"],
        "lacks": ["images", "documents", "output_schema"],
        "echoed_fields": ["reasoning_content"],
        "turn_placeholder": {"reasoning_content": ""},
        "efforts": ["none", "low", "high", "max"],
    },
    "openrouter": {
        "base_url": "https://openrouter.ai/api/v1",
        "dialects": _ALL,
        "price_source": "openrouter",
        "automatic_cache": True,
        "affinity_header": "x-session-id",
        "echoed_fields": ["reasoning_details"],
        "efforts": _THREE_EFFORTS,
        "by_model": {
            r"^~?anthropic/": {
                "markers": {"messages": "cache_control", "chat": "cache_control"},
                "automatic_cache": False,
                "cache_read_multiplier": 0.1,
                "long_cache_ttl_seconds": 3600,
                "tool_choice_breaks_cache": True,
            },
        },
    },
    "vllm": _SELF_HOSTED | {"dialects": _OPENAI},
    "sglang": _SELF_HOSTED | {"keeps_tools_when_off": False},
    "llamacpp": _SELF_HOSTED | {"dialects": _OPENAI, "cache_read_fields": ["timings.cache_n"]},
}
