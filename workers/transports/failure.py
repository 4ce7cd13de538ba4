"""Every way in which a provider can fail to reply, as one kind of error."""

import contextlib
import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from shared import wire
from shared.dialects import Dialect
from shared.dialects.errors import error_body
from shared.wire import JSON

_LASTING = (b"enforced_spend_limit_reached", b"insufficient_quota", b"Request too large for")


class Failure(Exception):
    """An attempt that gave no reply, as the provider's own error or one in its dialect."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str], *, answered: bool = True) -> None:
        self.status = status
        self.body = body
        self.headers = JSON | dict(headers)
        self.answered = answered
        self.may_work_elsewhere = status in (408, 429) or status >= 500
        self.is_about_request = b"Request too large for" in body  # Other calls would fit the limit.
        # A timeout has had its wait, and a spending cap does not lift.
        hopeless = headers.get("x-should-retry") == "false" or any(sign in body for sign in _LASTING)
        self.may_work_again = self.may_work_elsewhere and not hopeless and (answered or status != 504)

    @classmethod
    def of(cls, dialect: Dialect, status: int, message: str, *, lasting: bool = False) -> "Failure":
        headers = {"x-should-retry": "false"} if lasting else {}
        return cls(status, wire.dumps(error_body(dialect, status, message)), headers, answered=False)

    @property
    def retry_after(self) -> float | None:
        milliseconds = self.headers.get("retry-after-ms")
        value = self.headers.get("retry-after", "")
        with contextlib.suppress(ValueError):
            seconds = float(milliseconds) / 1000 if milliseconds else float(value)
            return max(0, seconds) if math.isfinite(seconds) else None
        with contextlib.suppress(ValueError):
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        return None
