"""A conversation that compresses each result as a worker would, and checks it against the decoder."""

from shared.config.read_tools import DEFAULT_READ_TOOLS
from workers.pipeline.edits.compress import Source, SourceIndex, compress

from .decoder import decode


class History:
    def __init__(self, level="dedupe"):
        self.level, self.sources, self.shrunk = level, [], None

    def call(self, tool, arguments):
        self.sources.append(Source("input", f"call_{len(self.sources)}", tool, arguments, ()))
        return self.sources[-1]

    def answer(self, call, *texts):
        """Return the texts as sent. `decoded` holds what the decoder makes of them."""
        result = Source("result", call.call_id, call.tool, call.input, texts)
        self.shrunk = compress(result, SourceIndex(self.sources), self.level, DEFAULT_READ_TOOLS)
        sent = self.shrunk.texts if self.shrunk else texts
        self.decoded = tuple(decode(text, call, self.sources) for text in sent)
        self.sources.append(Source("result", call.call_id, call.tool, call.input, sent, texts if self.shrunk else ()))
        return sent

    def run(self, text, tool="Bash", **arguments):
        return self.answer(self.call(tool, arguments or {"command": "make"}), text)[0]

    def read(self, text, path="/repo/src/app.py"):
        return self.run(text, "Read", file_path=path)


def code(count, name="total"):
    return [f"{name}_{n} = compute_{name}(orders, region={n})" for n in range(count)]


def numbered(lines, first=1, gutter="{:6}→"):
    return "\n".join(gutter.format(n) + line for n, line in enumerate(lines, first))
