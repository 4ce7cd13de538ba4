"""Every way in which a provider can fail to reply, as one kind of error."""

import contextlib
import math
import re
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime

from shared import sse, wire
from shared.dialects import Dialect
from shared.dialects.errors import error_body
from shared.wire import JSON

_LASTING = (b"enforced_spend_limit_reached", b"insufficient_quota", b"Request too large for")
_FLEX_IS_FULL = 498  # Groq's.
_OUTAGES = (502, 503, 529)  # A 500 or a timeout may come of what one program asks.
_DENIALS = (401, 403, 404, 413)  # This target will not take the key, the model or the size. Another may.
_DENIED = re.compile(  # Some say so with a 400.
    rb"API_KEY_INVALID|API key (?:not valid|expired)|Incorrect API key|location is not supported|model_decommissioned"
    rb"|model[ _]not[ _](?:found|exist)|(?:not a valid|invalid) model|organization has been disabled",
    re.IGNORECASE,
)
_EMPTY_ACCOUNT = re.compile(
    "|".join(
        (
            r"(?:credit )?balance is (?:too low|insufficient)",
            r"insufficient[ _](?:account |user_)?(?:balance|credits?|funds|quota)",
            r"(?:out of|requires more|used all available|not have any|n't have any|no remaining) credits",
            r"credits (?:are|have been) (?:depleted|exhausted)",
            r"(?:spend|spending|billing|hard|usage)[ _]limits?[ _](?:has been )?(?:reached|exceeded)",
            r"reached (?:your|its|the) [\w ]{0,30}(?:usage|spend|spending) limit",
            r"billing[ _](?:error|not_active|disabled)|enable billing|key limit exceeded",
            r"account \S* ?(?:is|has been) suspended",
            r"arrearage|overdue|account is in good standing|FreeTierOnly|exceeded_current_quota|余额不足",
        )
    ),
    re.IGNORECASE,
)
_REASON_BYTES = 600  # Further on, an error may quote the request.


class Failure(Exception):
    """An attempt that gave no reply, as the provider's own error or one in its dialect."""

    def __init__(
        self,
        status: int,
        body: bytes,
        headers: Mapping[str, str],
        *,
        answered: bool = True,
        events: Sequence[sse.Event] = (),
    ) -> None:
        self.events = list(events)  # In which it came, within a stream.
        self.status = status
        self.body = body
        self.headers = JSON | dict(headers)
        self.answered = answered
        is_out_of_money = status == 402 or (status >= 400 and _says_account_is_empty(body))
        self.may_work_elsewhere = status in (408, 429, _FLEX_IS_FULL) or status >= 500 or is_out_of_money
        self.is_denial = status in _DENIALS or (status == 400 and bool(_DENIED.search(body[:_REASON_BYTES])))
        denies_only_this = self.is_denial and status != 401 and not is_out_of_money
        self.is_about_request = denies_only_this or b"Request too large for" in body  # Other calls may be served.
        self.is_about_everyone = is_out_of_money or status == 401 or (answered and status in _OUTAGES)
        # A timeout has had its wait, and a spending cap does not lift.
        hopeless = is_out_of_money or headers.get("x-should-retry") == "false" or any(sign in body for sign in _LASTING)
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


def _says_account_is_empty(body: bytes) -> bool:
    return bool(_EMPTY_ACCOUNT.search(body[:_REASON_BYTES].decode(errors="replace")))
