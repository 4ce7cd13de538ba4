"""Programs that change their own prompts. Each yields the bodies of its calls, and `new` makes it a `Talk`."""

import itertools

from tests.gateway.talk import words

CALLS = 14
SYSTEM = words("system", 1200)


def loop(talk, calls=CALLS):
    for number in range(calls):
        yield number, talk.fork()
        talk.use_tool(words(f"{talk.tag}{number}", 200))


def plain(new):
    for _, talk in loop(new()):
        yield talk.body()


def clock(new, ticks=lambda number: number):
    for number, talk in loop(new()):
        talk.system += f"\nThe time is 09:{ticks(number):02}.\nBe brief."
        yield talk.body()


def clock_that_starts(new):
    return clock(new, lambda number: max(number, 6))


def clock_that_stops(new):
    return clock(new, lambda number: min(number, 4))


def clock_that_skips_a_beat(new):
    return clock(new, lambda number: number * 3 // 4)


def clock_in_short_conversations(new):
    for second in range(0, 21, 3):
        for number, talk in loop(new(), 3):
            talk.system = f"It is 09:00:{second + number:02}.\n{talk.system}"
            yield talk.body()


def counter_in_a_tool(new):
    for number, talk in loop(new()):
        body = talk.body()
        tool = body["tools"][0]
        tool.get("function", tool)["description"] = f"{50 - number} uses left."
        yield body


def shuffled_tools(new):
    orders = itertools.permutations(["query", "Read", "grep", "edit"])
    for _, talk in loop(new()):
        talk.tools = next(orders)
        yield talk.body()


def passing_note(new):
    for number, talk in loop(new()):
        talk.steps.append(("user", f"{words('note', 300)} Step {number}."))
        yield talk.body()


def reminder_in_a_chat(new):
    talk = new(tools=[], steps=[("user", words("files", 2000))])
    for number in range(CALLS):
        yield talk.fork().reply(f"{words(number, 150)} Answer in edit blocks.").body()
        talk.reply(words(number, 150))


def window(new):
    for _, talk in loop(new(steps=[("user", words("task", 1500))])):
        talk.steps[1:] = talk.steps[1:][-4:]
        yield talk.body()


def trimmed_results(new):
    for _, talk in loop(new()):
        talk.steps[1:-3] = [(*step[:3], "(removed)") for step in talk.steps[1:-3]]
        yield talk.body()


def summary_replaces_the_start(new):
    for number, talk in loop(new()):
        if start := number // 5 * 5:
            talk.steps[: start - 1] = [("user", words(f"summary {start}", 200))]
        yield talk.body()


def prompts_that_take_turns(new):
    for number, talk in loop(new()):
        talk.system = f"You are the {('planner', 'critic')[number % 2]}.\n{talk.system}"
        yield talk.body()


def one_offs(new, **fields):
    for number in range(CALLS):
        yield new(system="Extract the fields.", steps=[("user", words(number, 1500))], **fields).body()


def one_offs_without_tools(new):
    return one_offs(new, tools=[])


def document_in_the_system_prompt(new):
    for number in range(CALLS):
        yield new(system=f"Answer from this.\n{words(number, 1500)}", tools=[]).body()


def two_questions_on_each_document(new):
    for number in range(CALLS):
        steps = [("user", words(number // 2, 2000)), ("user", words(f"question {number}", 100))]
        yield new(system="Answer.", tools=[], steps=steps).body()


def one_search_and_an_answer(new):
    for number in range(CALLS):
        talk = new(system="Search, then answer.", steps=[("user", f"Question {number}?")])
        yield talk.body()
        yield talk.use_tool(words(number, 1500)).body()


def forks(new):
    trunk = new()
    yield trunk.body()
    for number in range(CALLS):
        yield trunk.fork().reply(words(number, 1500)).body()
