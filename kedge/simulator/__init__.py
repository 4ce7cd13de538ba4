"""A simulated provider, written from the providers' documents and sharing no logic with the gateway.

What is exported here does no I/O. `kedge.simulator.server` puts it behind HTTP.
"""

from kedge.simulator.forms import Tool, offered
from kedge.simulator.model import Bill, Model
from kedge.simulator.prompt import count_tokens, prefixes
from kedge.simulator.replies import Reply, ToolCall
from kedge.simulator.rules import Rejected

__all__ = ["Bill", "Model", "Rejected", "Reply", "Tool", "ToolCall", "count_tokens", "offered", "prefixes"]
