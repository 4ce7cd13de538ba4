"""Reads a provider's 400 for what the request must change. Most say nothing of use, and are passed on."""

import math
import re
from collections.abc import Callable

from msgspec.structs import replace

from shared.dialects import CHAT, MESSAGES
from shared.dialects.errors import error_message, is_overflow
from workers.pipeline.fit import fields, limits, media, seals
from workers.pipeline.fit.lesson import Lesson
from workers.pipeline.fit.reasoning import EFFORT_PATHS, EFFORTS
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target

MAX_WORDS = 2000  # Characters.
SMALLEST_LIMIT = 100  # A smaller number is a minimum, a version or an index.
# Losing one of these changes no answer's meaning.
OPTIONAL_FIELDS = ("temperature", "top_p", "top_k", "stream_options", "prompt_cache_key", "parallel_tool_calls")

_CODE = re.compile(r"(?:code|status|http)\W{1,4}\d{3}\b|^\d{3}\b|\(\d{4}\)$")
_THOUSANDS = re.compile(r"(?<=\d)[,_](?=\d{3}(?!\d))")
_NUMBER = re.compile(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)")
_OUTPUT = re.compile(r"max(?:imum)?[_ -]?(?:new|output|completion)?[_ -]?tokens|(?:output|completion) (?:tokens|limit)")
_WINDOW = re.compile(
    r"(?:context[ _](?:length|window|size|limit)|max_model_len|max_total_tokens|model token limit)"
    r"(?>(?: is| of|[ :=(]|only|max_total_tokens)*)(\d{3,9})\b(?! \+)"
    r"|\d \+ \d+ > (\d{3,9})|\+ \W?max_new_tokens\W? must be <= (\d{3,9})|(\d{3,9})[ -]tokens? context"
    r"|> (\d{3,9}) maximum"
)
_PROMPT = re.compile(r"(\d{1,9})(?: \W?inputs?\W? tokens| in (?:the|your) (?:messages|prompt)| \+ \d+ >)")
_TOTAL = re.compile(r"requested:? (?:about |a total of )?(\d{1,9})\b(?! output)")
_SEAL = re.compile(r"signature|encrypted.content|`redacted_thinking` block|with id 'rs_|\.content': array too long")
_TURN = re.compile(r"(?:messages|input)[.\[](\d{1,6})")
_REFUSED = re.compile(r"support|unknown|unrecognized|not (?:permitted|allowed)|invalid|should be|must be|deprecated")
_LATER_SYSTEM = re.compile(
    r"system message must be|(?:unexpected|unsupported|invalid|unknown) role\W+system|role \W?system\W? is not"
    r"|role: input should be 'user' or 'assistant'"
)
_BLIND = re.compile(
    r"(?:not? support|n't support|unknown variant)\W.{0,20}(?:image|vision|multi-?modal)|not a multi-?modal"
    r"|image(?:_url|s| inputs?)\W? (?:is|are) (?:not|only) supported"
)


def learn(sent: Request, target: Target, lesson: Lesson, status: int, body: bytes) -> Lesson | None:
    """None unless there is more to know than `lesson`. `target` is as that made it."""
    if status not in (400, 413, 422):
        return None
    words = _words(body)
    readings = (read(words, sent, target, lesson) for read in _READERS)
    return next((taught for taught in readings if taught and taught != lesson), None)


def outgrown_window(target: Target, status: int, body: bytes) -> float | None:
    """The window that a request was too long for: infinite if nothing gives its size. None for any other error."""
    if not is_overflow(status, body):
        return None
    return _first_number(_WINDOW, _words(body)) or target.window or math.inf


def _words(body: bytes) -> str:
    return _THOUSANDS.sub("", _CODE.sub("", error_message(body)[:MAX_WORDS].lower()))


def _first_number(pattern: re.Pattern[str], words: str) -> int | None:
    found = pattern.search(words)
    return int(found[found.lastindex or 0]) if found else None


def _window(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    asked = limits.asked(sent)
    if not (asked and (window := _first_number(_WINDOW, words))):
        return None
    total = _first_number(_TOTAL, words) or 0
    prompt = total - asked if total > asked else _first_number(_PROMPT, words)
    taught = lesson.with_facts(context_window=window, reserves_output=True)
    if prompt is None:  # Then it may be the prompt alone that is too long.
        return taught if _OUTPUT.search(words) else None
    room = window - prompt
    if not limits.LEAST_ROOM <= room < asked:
        return None
    if "at least" not in words:
        return replace(taught, room=room)
    # It stopped counting where the room ended. If the limit was already an estimate of the room, that was too high.
    return replace(taught, room=max(limits.LEAST_ROOM, asked // 2)) if asked < window == target.window else taught


def _output_limit(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    if not _OUTPUT.search(words) or _WINDOW.search(words) or re.search("budget|per minute|afford|prompt is", words):
        return None
    asked = limits.asked(sent)
    most = max((n for n in map(int, _NUMBER.findall(words)) if SMALLEST_LIMIT <= n < asked), default=0)
    if not most:
        return None
    if re.search(rf"{most} \(exclusive\)|(?:less than|below|<) \W?{most}\b|\[\d+, ?{most}\)", words):
        most -= 1
    if "stream" in words.replace("upstream", "") and not sent.get("stream"):
        return lesson.with_facts(max_unstreamed_tokens=most)
    return lesson.with_facts(max_output_tokens=most)


def _foreign_reasoning(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    if not _SEAL.search(words) or "bound to a different" in words:
        return None
    found = seals.since(sent, _first_number(_TURN, words) or 0) or seals.since(sent, 0)
    return replace(lesson, seals=lesson.seals | found)


def _turn_without_thinking(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    return (
        replace(lesson, skips_thinking=True) if re.search("expected `thinking`|start with a thinking", words) else None
    )


def _limit_field(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    if sent.dialect is CHAT and sent.get("max_tokens") and re.search(r"use \W?max_completion_tokens", words):
        return lesson.with_facts(renamed_fields={"max_tokens": "max_completion_tokens"})
    return None


def _thinking_type(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    kind = fields.read(sent, "thinking.type")
    if sent.dialect is not MESSAGES or kind not in ("adaptive", "enabled") or not _REFUSED.search(words):
        return None
    if not re.search(r"adaptive|thinking\.type", words):
        return None
    return lesson.with_facts(thinking_types={kind: "enabled" if kind == "adaptive" else "adaptive"})


def _effort(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    path = EFFORT_PATHS[sent.dialect]
    effort = fields.read(sent, path)
    if "function tools with reasoning_effort" in words:
        return lesson.with_facts(fields_with_tools={"reasoning_effort": "none"})
    if not (effort and "effort" in words and _REFUSED.search(words)):
        return None
    if others := [level for level in EFFORTS if level != effort and re.search(rf"['\"`]{level}['\"`]", words)]:
        return lesson.with_facts(efforts=others)
    return lesson.with_facts(refused_fields=sorted({path, *target.provider.refused_fields}))


def _optional_field(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    named = [name for name in OPTIONAL_FIELDS if name in sent.fields and re.search(rf"\b{name}\b", words)]
    if not named or not re.search("support|unknown|unrecognized|extra inputs|deprecated", words):
        return None
    return lesson.with_facts(refused_fields=sorted({*named, *target.provider.refused_fields}))


def _structured_output(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    """Bedrock has this for some models only."""
    if re.search(r"tools\.\d+\.(?:custom\.)?strict: extra inputs", words):
        return lesson.with_facts(refused_fields=sorted({"tools.strict", *target.provider.refused_fields}))
    if "output_config.format: extra inputs" in words:
        return lesson.with_facts(lacks=sorted({"output_schema", *target.provider.lacks}))
    return None


def _role(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    if re.search(r"\bdeveloper\b", words) and re.search(r"role|variant", words):
        role = "developer"
    elif _LATER_SYSTEM.search(words):
        role = "later_system"
    else:
        return None
    return lesson.with_facts(refused_roles=sorted({role, *target.provider.refused_roles}))


def _images(words: str, sent: Request, target: Target, lesson: Lesson) -> Lesson | None:
    is_about_one_image = re.search(r"format|(?:media|mime|image).type|urls|size", words)
    if is_about_one_image or not _BLIND.search(words) or not media.would_lose(sent, frozenset(["images"])):
        return None
    return lesson.with_facts(lacks=sorted({"images", *target.provider.lacks}))


_READERS: tuple[Callable[[str, Request, Target, Lesson], Lesson | None], ...] = (
    _window,
    _output_limit,
    _turn_without_thinking,
    _foreign_reasoning,
    _limit_field,
    _thinking_type,
    _effort,
    _optional_field,
    _structured_output,
    _role,
    _images,
)
