"""What a simulated provider charges for a call, and the call that a client would have made without Kedge."""

from collections.abc import Iterable
from typing import NamedTuple

from kedge.simulator import Bill
from shared import wire
from shared.usage.export import UNKNOWN
from shared.usage.record import Record, Tokens
from shared.wire import Json
from workers.pipeline.cache import markers
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target
from workers.pipeline.translate import dialect_for, translate


class Charge(NamedTuple):
    tokens: Tokens
    cost: float | None  # None where the price is unknown.


def charge(target: Target, bill: Bill, output: int) -> Charge:
    tokens = Tokens(bill.fresh, bill.read, bill.written, bill.write_1h, output)
    return Charge(tokens, target.cost(tokens))


def total(charges: Iterable[Charge]) -> Charge:
    listed = list(charges)
    tokens = Tokens(*(sum(getattr(each.tokens, name) for each in listed) for name in Tokens.__struct_fields__))
    costs = [each.cost for each in listed if each.cost is not None]
    return Charge(tokens, sum(costs) if len(costs) == len(listed) else None)


def metered(records: Iterable[Record]) -> Charge:
    return total(Charge(record.tokens, record.cost_usd) for record in records)


def as_sent_directly(request: Request, target: Target) -> tuple[str, Json]:
    """Changed only so far as the target needs, to accept it. Raises `Ineligible` if it never would."""
    dialect = dialect_for(request.dialect, target.provider)
    translated = translate(request, target.provider, target.model, "", {}).request
    return dialect.name, wire.loads(markers.strip(translated, target.provider.markers.get(dialect.name)).encode())


def dollars(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"${amount:,.{4 if amount < 10 else 2}f}"


def comparison(with_kedge: float, without: float) -> str:
    """Such as "$0.0310 (24.1%) less"."""
    if dollars(with_kedge) == dollars(without):
        return "the same"
    share = f" ({abs(with_kedge / without - 1):.1%})" if without else ""
    return f"{dollars(abs(without - with_kedge))}{share} {'less' if with_kedge < without else 'more'}"
