"""An estimate of a reply's output, for when its provider gives no count."""

import math
import re

from workers.pipeline.history.blocks import BYTES_PER_TOKEN

SAMPLE_BYTES = 32 << 10
_SAID = re.compile(
    rb'"(?:text|thinking|partial_json|content|reasoning|reasoning_content|arguments|delta)": ?"((?:[^"\\]++|\\.)++)"'
)


class OutputSize:
    """Few replies need it, so it keeps only the first events, and takes the rest to be like them."""

    def __init__(self) -> None:
        self._sample = bytearray()
        self._bytes = 0

    def add(self, data: bytes) -> None:
        self._bytes += len(data)
        if len(self._sample) < SAMPLE_BYTES:
            self._sample += data

    def tokens(self) -> int:
        said = sum(map(len, _SAID.findall(self._sample)))
        return math.ceil(said * self._bytes / len(self._sample) / BYTES_PER_TOKEN) if said else 0
