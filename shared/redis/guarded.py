"""Commands that run together, and only if a script's check lets them."""

from collections.abc import Iterable

from shared.redis.link import Argument, Command
from shared.redis.store import Script

_RUN = """
local at = 2
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return 1
"""


def guarded_by(check: str) -> Script:
    """ARGV[1] is the check's own, and the rest are `as_arguments`. Unless the check returns, they run and give 1."""
    return Script(check + _RUN)


def as_arguments(commands: Iterable[Command]) -> list[Argument]:
    """Each after its length."""
    return [part for command in commands for part in (len(command), *command)]
