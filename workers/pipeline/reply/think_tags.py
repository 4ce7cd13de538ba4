"""Reasoning that opens a reply's text between tags, as open models write it on a server with no parser for it."""

from typing import NamedTuple

_TAGS = {"<think>": "</think>", "<thought>": "</thought>"}


class Split(NamedTuple):
    reasoning: str
    answer: str


class ThinkTags:
    def __init__(self) -> None:
        self._held = ""  # It may be the start of a tag.
        self._closing = ""  # The tag that is awaited.
        self._has_thought = False
        self._answers = False

    def feed(self, text: str, *, is_last: bool = False) -> Split:
        if self._answers:
            return Split("", text)
        text = self._held + text
        self._held = ""
        if self._closing:
            return self._inside(text, is_last)
        start = text.lstrip()
        for opening, closing in _TAGS.items():
            if start.startswith(opening) and not self._has_thought:
                self._closing = closing
                return self._inside(start.removeprefix(opening), is_last)
        if not is_last and any(opening.startswith(start) for opening in _TAGS):
            self._held = text
            return Split("", "")
        self._answers = True
        return Split("", start if self._has_thought else text)

    def _inside(self, text: str, is_last: bool) -> Split:
        reasoning, closed, rest = text.partition(self._closing)
        if closed:
            self._closing = ""
            self._has_thought = True
            return Split(reasoning, self.feed(rest, is_last=is_last).answer)
        start = text.rfind("<")
        if start >= 0 and not is_last and self._closing.startswith(text[start:]):
            self._held = text[start:]
        return Split(text.removesuffix(self._held), "")
