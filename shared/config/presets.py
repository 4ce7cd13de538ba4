"""The providers that Kedge knows by name. `providers` explains the keys."""

from typing import Any

_CHAT = {"chat": "/chat/completions"}
_RESPONSES = {"responses": "/responses"}
_OPENAI = _CHAT | _RESPONSES
_ALL = _OPENAI | {"messages": "/messages"}
_THREE_EFFORTS = ["low", "medium", "high"]

_SAMPLING = ["temperature", "top_p", "top_k"]
_CHOICES = ["anyOf", "oneOf", "allOf"]
_BY_BUDGET = {"thinking": "budget", "thinking_types": {"adaptive": "enabled", "between_tools": "disabled"}}

_COMPATIBLE = {
    "automatic_cache": True,
    "lacks": ["documents"],
    "echoed_fields": ["reasoning_content", "reasoning"],
    "refused_roles": ["developer"],
}
# A server of one's own caches from the first token, until it needs the memory.
_SELF_HOSTED = _COMPATIBLE | {"min_prefix_tokens": 0, "cache_ttl_seconds": 3600}
_MESSAGES_COMPATIBLE = {
    "dialects": {"messages": "/v1/messages"},
    "auth": "x-api-key",
    "markers": {"messages": "cache_control"},
    "cache_read_multiplier": 0.1,
    "refused_roles": ["later_system"],
    # Claude behind another gateway takes what its clients send it.
    "by_model": {r"claude-": {"thinking_types": {}, "refused_roles": []}},
} | _BY_BUDGET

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
        "defers_tools": True,
        "reserves_output": False,
        "refused_at_schema_top": _CHOICES,
        "efforts": [*_THREE_EFFORTS, "max"],
        "by_model": {
            r"claude-3|-4(-[015])?([-@]\d{8})?(-v\d:\d)?$": _BY_BUDGET
            | {
                "max_output_tokens": 64000,
                "defers_tools": False,
                "refused_fields": ["output_config.effort"],
                "refused_with_reasoning": ["temperature", "top_k"],
                "refused_roles": ["later_system"],
            },
            r"opus-4(-[01])?([-@]\d{8})?(-v\d:\d)?$": {"max_output_tokens": 32000},
            r"opus-4-5": {"refused_fields": [], "efforts": _THREE_EFFORTS},
            r"claude-3-(5|haiku|opus)": {
                "thinking": None,
                "thinking_types": {"adaptive": "", "enabled": ""},
                "default_max_tokens": 4096,
                "max_output_tokens": 8192,
            },
            r"(opus|sonnet|haiku)-(4-[7-9]|[5-9])|fable|mythos": {
                "refused_fields": _SAMPLING,
                "thinking_types": {"enabled": "adaptive"},
                "efforts": [*_THREE_EFFORTS, "xhigh", "max"],
            },
            r"(opus|sonnet|haiku)-(4-[6-9]|[5-9])|fable|mythos": {"takes_prefill": False},
            r"sonnet-5([-@]\d{8})?(-v\d:\d)?$": {"refused_roles": ["later_system"]},
            r"sonnet-5-[5-9]": {"thinking_types": {"enabled": "adaptive", "disabled": "between_tools"}},
            r"(fable|mythos)-5-[1-9]\b|(opus|sonnet)-5-[5-9]": {"lacks": ["forced_tool_choice"]},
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
        "reserves_output": False,
        "refused_at_schema_top": [*_CHOICES, "enum", "not"],
        "arrays_need_items": True,
        "under_login": {
            "markers": {},
            "long_cache_ttl_seconds": None,
            "refused_fields": ["prompt_cache_options", "prompt_cache_retention"],
        },
        "by_model": {
            r"^gpt-[34]": {"refused_fields": ["reasoning_effort", "reasoning", "verbosity", "text.verbosity"]},
            r"^gpt-4o": {"max_output_tokens": 16384},
            r"^gpt-4\.1": {"max_output_tokens": 32768},
            r"^(o\d|gpt-[5-9])": {
                "efforts": _THREE_EFFORTS,
                "reasons_by_default": True,
                "refused_fields": ["stop"],
                "refused_with_reasoning": _SAMPLING,
                "renamed_fields": {"max_tokens": "max_completion_tokens"},
            },
            r"^gpt-[5-9]": {"min_output_tokens": 16, "efforts": ["minimal", *_THREE_EFFORTS]},
            r"^gpt-5\.[1-4]": {"reasons_by_default": False, "efforts": ["none", *_THREE_EFFORTS]},
            r"^gpt-(5\.[2-9]|[6-9])|codex-max": {"efforts": ["none", *_THREE_EFFORTS, "xhigh"]},
            r"^gpt-(5\.[4-9]|[6-9])": {"fields_with_tools": {"reasoning_effort": "none"}},
            r"^gpt-(5\.[6-9]|[6-9])": {
                "efforts": ["none", *_THREE_EFFORTS, "xhigh", "max"],
                "markers": {"chat": "prompt_cache_breakpoint", "responses": "prompt_cache_breakpoint"},
                "cache_ttl_seconds": 1800,
                "long_cache_ttl_seconds": 43200,
                "cache_write_multiplier": 1.25,
                "long_cache_write_multiplier": 2.5,
                "prewarms": True,
            },
            r"^gpt-[6-9][\d.]*-astra|^gpt-(6\.[1-9]|[7-9])[\d.]*-sol": {
                "efforts": [*_THREE_EFFORTS, "xhigh", "max"],
                "fields_with_tools": {},
                "dialects": _RESPONSES,
            },
            r"^(o\d|gpt-[5-9]).*-(pro|codex)\b": {"dialects": _RESPONSES},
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
        "refused_roles": ["developer"],
    },
    "qwen": {
        "base_url": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "cache_read_multiplier": 0.2,
        "automatic_cache": True,
        "lacks": ["documents"],
        "echoed_fields": ["reasoning_content"],
        "refused_roles": ["developer"],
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
        "efforts": ["minimal", *_THREE_EFFORTS],
        "reserves_output": False,
        "refused_fields": ["store", "metadata", "prompt_cache_key", "logit_bias"],
        "tool_name_pattern": r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}",
        "refused_at_schema_top": _CHOICES,
        "refused_schema_keywords": [
            *("$schema", "$id", "$comment", "additionalProperties", "patternProperties", "propertyNames"),
            *("const", "examples", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
        ],
        "arrays_need_items": True,
        "by_model": {
            r"gemini-2": {"min_prefix_tokens": 2048, "call_placeholder": {}},
            r"gemini-2.*flash": {"efforts": ["none", "minimal", *_THREE_EFFORTS]},
        },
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
        "lacks": ["images", "documents", "output_schema"],
        "echoed_fields": ["reasoning_content"],
        "turn_placeholder": {"reasoning_content": ""},
        "efforts": ["none", "low", "high", "max"],
        "refused_roles": ["developer"],
        "renamed_fields": {"max_completion_tokens": "max_tokens"},
        "fields_with_forced_call": {"thinking": {"type": "disabled"}, "reasoning_effort": None},
        "by_model": {r"flash": {"lacks": ["documents", "output_schema"]}},
    },
    "openrouter": {
        "base_url": "https://openrouter.ai/api/v1",
        "dialects": _ALL,
        "price_source": "openrouter",
        "automatic_cache": True,
        "affinity_header": "x-session-id",
        "echoed_fields": ["reasoning_details"],
        "efforts": ["none", "minimal", *_THREE_EFFORTS, "xhigh", "max"],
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


def _in_markers(key: str) -> list[str]:
    holders = ("", "tools.", "system.", "messages.content.", "messages.content.content.")
    return [f"{holder}cache_control.{key}" for holder in holders]


def _refusing(fields: list[str], row: dict[str, Any]) -> dict[str, Any]:
    """The row with these fields refused for every model, beside those that each refuses anywhere."""
    by_model = {
        pattern: facts | {"refused_fields": facts["refused_fields"] + fields} if "refused_fields" in facts else facts
        for pattern, facts in row["by_model"].items()
    }
    return row | {"refused_fields": fields, "by_model": by_model}


def _resold(vendor: str, facts: dict[str, Any]) -> dict[str, Any]:
    """A vendor's row as it holds on a cloud. Nothing shows that any cloud takes a request for no output."""
    row = {key: value for key, value in PRESETS[vendor].items() if key not in ("base_url", "batch", "under_login")}
    by_model = dict(row["by_model"])
    for pattern, own in facts["by_model"].items():
        by_model[pattern] = by_model.get(pattern, {}) | own
    return row | {"takes_attribution": False, "prewarms": False} | facts | {"by_model": by_model}


_BEFORE_4_5 = r"claude-3|-4(-[01])?(-\d{8})?$"
_CLAUDE = {"regional_premium": 1.1, "by_model": {_BEFORE_4_5: {"regional_premium": 1}}}
_BETA_FIELDS = {
    "prompt-caching-scope-2026-01-05": _in_markers("scope"),
    "fast-mode-2026-02-01": ["speed"],
    "server-side-fallback-2026-07-01": ["fallbacks"],
    "fallback-credit-2026-07-01": ["fallback_credit_token"],
    "task-budgets-2026-03-13": ["output_config.task_budget"],
    "thinking-binding-controls-2026-08-01": ["thinking.block_binding"],
}
_PARTNERS_BETAS = [
    "compact-2026-01-12",
    "computer-use-*",
    "context-1m-2025-08-07",
    "context-management-2025-06-27",
    "thinking-binding-controls-2026-08-01",
    "thinking-display-updates-2026-08-18",
    "tool-search-tool-2025-10-19",
]
_SERVER_TOOLS = ["advisor_*", "code_execution_*", "mcp_toolset", "web_fetch_*"]
_UNSERVED = {
    "container": ["*"],
    "mcp_servers": ["*"],
    "thread": ["*"],
    "messages.content.source.type": ["file", "url"],
    "messages.content.content.source.type": ["file", "url"],
}
# A field that is also unserved is left out only when it is empty.
_ONLY_AT_ANTHROPIC = ["container", "diagnostics", "inference_geo", "mcp_servers", "service_tier"]
# Bedrock and Vertex run Claude themselves. Foundry passes more on to Anthropic.
_PARTNER = _CLAUDE | {
    "auth": "bearer",
    "defers_tools": False,  # Only under the beta for tool search.
    "beta_fields": _BETA_FIELDS,
    "renamed_betas": {"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"},
}
_BEDROCK = _PARTNER | {
    "cloud": "bedrock",
    "usual_key_env": "AWS_BEARER_TOKEN_BEDROCK",
    "id_affixes": r"^.*anthropic\.|-v\d+(:\w+)*$",
    "api_version": "bedrock-2023-05-31",
    "takes_later_versions": False,
    "takes_top_marker": False,
    "allowed_betas": [*_PARTNERS_BETAS, "effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14"],
    "unserved": _UNSERVED | {"tools.type": [*_SERVER_TOOLS, "web_search_*"]},
    "by_model": {
        _BEFORE_4_5: {
            "regional_premium": 1,
            "long_cache_ttl_seconds": None,
            "refused_fields": ["output_config.effort", *_in_markers("ttl")],
        },
        r"claude-[a-z]+-(4-[7-9]|[5-9])": {"takes_later_versions": True, "takes_top_marker": True},
    },
}
_VERTEX = _PARTNER | {
    "cloud": "vertex",
    "token_scope": "https://www.googleapis.com/auth/cloud-platform",
    "id_affixes": r"(-v\d)?@\w+$",
    "api_version": "vertex-2023-10-16",
    "allowed_betas": [*_PARTNERS_BETAS, "interleaved-thinking-2025-05-14"],
    "unserved": _UNSERVED | {"tools.type": _SERVER_TOOLS},
}
_FOUNDRY = _CLAUDE | {
    "cloud": "foundry",
    "usual_key_env": "ANTHROPIC_FOUNDRY_API_KEY",
    "token_scope": "https://ai.azure.com/.default",
    "refused_betas": ["oauth-*", "thinking-binding-controls-*"],
    "beta_fields": _BETA_FIELDS,
}
_AZURE = {
    "cloud": "azure",
    "auth": "api-key",
    "usual_key_env": "AZURE_OPENAI_API_KEY",
    "token_scope": "https://cognitiveservices.azure.com/.default",
    "price_source": "azure",
    "by_model": {
        r"^gpt-(5\.[6-9]|[6-9])": {
            "markers": {"responses": "prompt_cache_breakpoint"},
            "long_cache_ttl_seconds": None,
            "prewarms": False,
        },
        r"(?i)deepseek": {"dialects": _CHAT, "affinity_field": None, "refused_fields": ["prompt_cache_key"]},
    },
}
PRESETS |= {
    "bedrock": _refusing(_ONLY_AT_ANTHROPIC, _resold("anthropic", _BEDROCK)),
    "vertex": _refusing(_ONLY_AT_ANTHROPIC, _resold("anthropic", _VERTEX)),
    "foundry": _resold("anthropic", _FOUNDRY),
    "azure": _resold("openai", _AZURE),
}
