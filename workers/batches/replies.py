"""A reply from a provider's batch, as its client should get it."""

from typing import NamedTuple

from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.wire import MALFORMED
from workers.batches.provider_api import Answer
from workers.pipeline.rewrite import Rewriter
from workers.pipeline.translate import translate_error


class Reply(NamedTuple):
    status: int
    body: bytes


def for_client(answer: Answer, rewriter: Rewriter, source: Dialect, client: Dialect) -> Reply:
    """This also gives the rewriter's reader the reply's usage."""
    if answer.status >= 300:
        return error_for_client(answer.status, answer.body, source, client)
    try:
        return Reply(answer.status, rewriter.whole(rewriter.reader.read_body(answer.body), answer.body))
    except MALFORMED:
        return Reply(502, Refusal(502, "The provider's reply is not valid in its dialect.").body(client))
    except Refusal as refusal:
        return Reply(refusal.status, refusal.body(client))


def error_for_client(status: int, body: bytes, source: Dialect, client: Dialect) -> Reply:
    return Reply(status, body) if source is client else Reply(*translate_error(status, body, source, client))
