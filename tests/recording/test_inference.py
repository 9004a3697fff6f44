"""Where turns and sessions begin and end, told to a recorder of the test's own, on a clock of its own."""

import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnmeter.budgets import Budget, BudgetExceeded
from turnmeter.hooks.libraries import load_all
from turnmeter.recorder import signs
from turnmeter.recorder.clock import Clock
from turnmeter.recorder.core import Recorder
from turnmeter.recorder.scopes import Caller
from turnmeter.wire.routes import find_route

ROUTE = find_route("POST", "/v1/messages")
BASH = "I will look.\n```bash\nls\n```"
_ids = count()


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


def calls(tool, id=None, **arguments):
    block = {"type": "tool_use", "id": id or f"toolu_{next(_ids):012}", "name": tool, "input": arguments}
    return {"role": "assistant", "content": [block]}


def result(call, text="found", **flags):
    return user([{"type": "tool_result", "tool_use_id": call["content"][0]["id"], "content": text, **flags}])


class Wire:
    """One thread's calls. With `proxied`, nothing but the requests is known."""

    def __init__(self, max_calls=None, proxied=False):
        self.now, self.calls, self.last, self.requester, self.proxied = 1000.0, [], None, None, proxied
        self.recorder = Recorder(Clock(lambda: self.now, lambda: self.now))
        self.recorder.libraries.add(*load_all())
        self.recorder.turns.set_budgets([Budget(max_calls=max_calls)] if max_calls else [])

    def send(self, messages, reply, pause=0.01, status=200, command_at=0, **fields):
        self.now += pause
        body = json.dumps({"model": "m", "max_tokens": 99, "messages": messages, **fields}).encode()
        caller = Caller() if self.proxied else Caller(None, "thread", self.requester, self.last, command_at)
        try:
            attempt = self.recorder.begin(ROUTE, "host", {}, body, caller)
        finally:
            self.last = caller.last
        self.now += 0.5
        attempt.respond(status, {}, None)
        attempt.feed(json.dumps({**reply, "type": "message", "stop_reason": "end_turn"}).encode())
        attempt.end()
        self.calls.append(attempt.call)
        return reply

    def grouped(self, field):
        keys = [getattr(call, field) for call in self.calls]
        return "".join(str(list(dict.fromkeys(keys)).index(key) + 1) for key in keys)

    def column(self, field):
        return [getattr(call, field) for call in self.calls]


def tool_loop(wire, history, steps, note=None, keep_note=True, id=None):
    for step in range(steps):
        notes = [user(note.format(step))] if note and (step or not keep_note) else []
        reply = wire.send(history + notes, calls("look", id, page=step))
        history += [*(notes if keep_note else []), reply, result(reply, f"page {step}")]


def test_a_recorder_knows_the_time_only_from_its_clock():
    tool_loop(wire := Wire(), [user("Find it")], 2)
    assert wire.column("started_at") == pytest.approx([1000.01, 1000.52])
    assert wire.column("duration_ms") == pytest.approx([500, 500], abs=0.2)
    assert wire.calls[1].wait_ms == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize("keep_note", [True, False])
@pytest.mark.parametrize("id", [None, "call_0"])
@pytest.mark.parametrize(
    "note", ["Answer in French.", "<system-reminder>{}</system-reminder>", "Step {} of 20.", "You have {} tries."]
)
def test_a_loop_with_a_note_after_each_result_is_one_turn(note, keep_note, id):
    with pytest.raises(BudgetExceeded):
        tool_loop(wire := Wire(max_calls=5), [user("Find it")], 20, note, keep_note, id)
    assert wire.grouped("turn_id") == "11111"


@pytest.mark.parametrize(
    ("questions", "pause"),
    [
        (["Where is order 1?", "Has it shipped?", "Who signed?", "When?"], 0),
        ([f"Show order {n}" for n in range(4)], 0),
        (["Show my order", "Now my invoices", "The last one", "Thanks"], 3),
    ],
)
def test_a_chat_that_answers_through_a_tool_has_a_turn_for_each_message(questions, pause):
    wire, history = Wire(max_calls=1), []
    for question in questions:
        reply = wire.send([*history, user(question)], calls("show"), pause)
        history += [user(question), reply, result(reply)]
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("1234", "1111")


def test_a_doubtful_message_is_not_refused():
    wire, history = Wire(max_calls=1), []
    for message in ("Show my order", "Now my invoices", "The last one"):
        reply = wire.send([*history, user(message)], calls("show"))
        history += [user(message), reply, result(reply)]
    assert wire.grouped("turn_id") == "123"


@pytest.mark.parametrize("message", ["Never mind", "continue", "Find it"])
@pytest.mark.parametrize("between", [[], [said("Sorry, that went wrong.")]])
def test_the_message_after_a_stop_is_answered_in_the_same_session(message, between):
    wire, history = Wire(max_calls=2), [user("Find it")]
    with pytest.raises(BudgetExceeded):
        tool_loop(wire, history, 9)
    with pytest.raises(BudgetExceeded):
        wire.send(history, said("again"))
    wire.send([*history, *between, user(message)], said("Hello."))
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("112", "111")


@pytest.mark.parametrize(
    ("reply", "output", "ran", "tool"),
    [
        ("Done.", "<returncode>1</returncode>", False, "command"),
        (BASH, '{"stdout": "a.txt"}', False, "bash"),
        (BASH, "Exit code 0", False, "bash"),
        (BASH, "a.txt\nb.txt", False, "bash"),
        (BASH, "there is nothing here", True, "bash"),
        ("```python\nprint(1)\n```", "1", True, "python"),
        ("Thought: hm\nAction: weather\nAction Input: {}", "Observation: sunny", False, "weather"),
        ('{"tool": "weather", "city": "Rome"}', "Result of weather: sunny", False, "weather"),
    ],
)
def test_output_sent_as_the_users_message_is_a_tools_result(reply, output, ran, tool):
    wire = Wire()
    wire.send([user("Fix it")], said(reply))
    wire.send([user("Fix it"), said(reply), user(output)], said("Done."), command_at=wire.now * ran)
    assert (wire.grouped("turn_id"), wire.column("cause")) == ("11", ["first", "tool_result"])
    assert [(each.tool, each.untimed) for each in wire.calls[1].tool_results] == [(tool, True)]


@pytest.mark.parametrize(
    ("first", "reply", "second", "new_requester"),
    [
        ("How do I list files?", BASH, "Thanks, now sort them by size", False),
        ("<question>One</question>", BASH, "<question>Two</question>", False),
        ('{"message": "One"}', "Hello.", '{"message": "Two"}', False),
        ("Write it", "```python\nprint(1)\n```", "42", False),
        ("How do I list files?", BASH, "Output: a.txt", True),
        ("Give JSON", "Hello.", "That is not valid JSON.", True),
    ],
)
def test_a_persons_message_is_new_input_whatever_it_looks_like(first, reply, second, new_requester):
    wire = Wire(max_calls=1)
    wire.send([user(first)], said(reply))
    wire.requester = new_requester or None
    wire.send([user(first), said(reply), user(second)], said("Done."))
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("12", "11")


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("prompt", ["{}", "Your task:\n{}\nBe brief."])
def test_a_sub_agent_that_is_given_a_tools_argument_is_in_its_turn(proxied, prompt):
    wire, task = Wire(max_calls=3, proxied=proxied), 'Find what "señor" Ruiz ordered in May'
    asked = wire.send([user("Help")], calls("delegate", task=task), system="lead", tools=[{"name": "delegate"}])
    inner = wire.send([user(prompt.format(task))], calls("look"), system="worker")
    wire.send([user(prompt.format(task)), inner, result(inner)], said("A hat."), system="worker")
    with pytest.raises(BudgetExceeded):
        wire.send([user("Help"), asked, result(asked)], said("A hat."), system="lead")
    assert (wire.grouped("turn_id"), wire.grouped("session_id"), wire.grouped("conversation_id")) == (
        "111",
        "111",
        "122",
    )


def test_the_same_question_to_the_same_agent_is_no_sub_agent():
    wire, question = Wire(proxied=True), "Where is the order that I placed in May?"
    for _ in range(3):
        wire.send([user(question)], calls("search", query=question), system="lead")
    assert wire.grouped("turn_id") == "123"


def test_a_tool_that_calls_a_model_with_a_prompt_of_its_own_is_held_to_the_budget():
    def run():
        for _ in range(9):
            reply = wire.send(history, calls("read"), system="lead")
            wire.send([user("Shorten this page")], said("Short."))
            history.extend([reply, result(reply)])

    wire, history = Wire(max_calls=3), [user("Find it")]
    with pytest.raises(BudgetExceeded):
        run()
    assert wire.grouped("turn_id") == "111"


@pytest.mark.parametrize("tool", ["look", "final_answer", "Ticket"])
def test_questions_after_a_tool_call_that_nobody_answers_are_never_refused(tool):
    wire = Wire(max_calls=1)
    wire.send([user("File it")], calls(tool), system="clerk")
    for number in range(8):
        wire.send([user(f"Question {number}")], said("An answer."))
    assert wire.grouped("turn_id") == "123456789"


def test_a_stage_that_is_given_the_last_answer_is_in_its_turn():
    wire = Wire()
    for topic in ("tides", "ferries"):
        wire.send([user(f"Write about {topic}")], said(f"A draft on {topic}."), system="writer")
        wire.send([user(f"Judge this: A draft on {topic}.")], said("It will do."), system="critic")
    assert wire.grouped("turn_id") == "1122"


def test_a_chat_that_is_written_out_in_one_message_is_one_session_of_several_turns():
    wire, transcript = Wire(max_calls=1), ""
    for number in range(4):
        transcript += f"User: question {number}\nAssistant: "
        wire.send([user(transcript)], said(f"Answer number {number}."), system=f"It is 10:0{number}.")
        transcript += f"Answer number {number}.\n"
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("1234", "1111")


@pytest.mark.parametrize("proxied", [False, True])
def test_a_summary_in_mid_turn_keeps_the_turn_and_is_marked(proxied):
    wire, history = Wire(proxied=proxied), [user("Find it")]
    tool_loop(wire, history, 2)
    wire.send([*history, user("Summarise the conversation so far.")], said("We read two pages."))
    wire.send([user("Find it"), user("Earlier: We read two pages.")], said("Done."))
    assert (wire.grouped("turn_id"), wire.column("summariser")) == ("1111", [False, False, True, False])


@pytest.mark.parametrize("pause", [0, 30])
def test_a_summary_before_an_answer_belongs_to_that_answer(pause):
    wire = Wire()
    wire.send([user("Hello")], said("Hello, how can I help?"), system="chat")
    transcript = user("user: Hello\nassistant: Hello, how can I help?")
    wire.send([transcript], said("They greeted each other."), pause, system="Summarise this conversation.")
    wire.send([user("Where is it?")], said("Here."), system="chat. So far: They greeted each other.")
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("122", "111")
    assert wire.column("summariser") == [False, True, False]


@pytest.mark.parametrize(
    ("tool", "text", "cause"),
    [
        ("save", "age must be a number", "reask"),
        ("final_answer", "No.", "reask"),
        ("Read", "No such file", "tool_result"),
    ],
)
def test_an_error_flag_marks_a_reask_unless_the_tool_itself_failed(tool, text, cause):
    wire = Wire()
    reply = wire.send([user("Go")], calls(tool))
    wire.send([user("Go"), reply, result(reply, text, is_error=True)], said("Done."))
    assert wire.column("cause") == ["first", cause]


def test_the_same_request_for_json_after_an_answer_that_is_none_is_a_reask():
    def run():
        for _ in range(9):
            wire.send([user("Go")], said("Sure thing!"), output_config={"format": {"type": "json_schema"}})

    wire = Wire(max_calls=3)
    with pytest.raises(BudgetExceeded):
        run()
    assert wire.column("cause") == ["first", "reask", "reask"]


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(["ask", "runaway", "fail"])), max_size=12), st.booleans())
def test_whatever_came_before_each_input_gets_its_own_budget_and_keeps_its_session(inputs, proxied):
    wire, histories, truth = Wire(max_calls=3, proxied=proxied), {}, []
    for number, (who, kind) in enumerate(inputs):
        history, before = histories.setdefault(who, []), len(wire.calls)
        history.append(user(f"Message {number}"))
        if kind == "runaway":
            with pytest.raises(BudgetExceeded):
                tool_loop(wire, history, 9)
        elif kind == "fail":
            wire.send(history, {}, status=500)
        else:
            history.append(wire.send(history, said(f"Answer {number}")))
        assert len(wire.calls) - before == (3 if kind == "runaway" else 1)
        truth += [(number, who)] * (len(wire.calls) - before)
    for position, field in enumerate(["turn_id", "session_id"]):
        want = [each[position] for each in truth]
        assert len(set(zip(want, wire.column(field), strict=True))) == len(set(want)) == len(set(wire.column(field)))


@given(
    st.dictionaries(st.text(), st.text(st.characters(categories=["L", "P", "Zs"], max_codepoint=0xCFFF))),
    st.booleans(),
    st.data(),
)
def test_arguments_that_are_cut_anywhere_give_the_openings_of_their_strings(arguments, ascii, data):
    text = json.dumps(arguments, ensure_ascii=ascii)
    assert set(signs.phrases(text)) >= {value for value in arguments.values() if value.isprintable()}
    for phrase in signs.phrases(text[: data.draw(st.integers(0, len(text)))]):
        assert any(each.startswith(phrase) for each in (*arguments, *arguments.values()))


def test_a_chat_that_answers_through_a_tool_after_using_another_has_a_turn_for_each_message():
    wire, history = Wire(max_calls=2), []
    for message in ("Show my order", "Tell me about the lamp", "Cancel it"):
        history.append(user(message))
        tool_loop(wire, history, 2)
    assert wire.grouped("turn_id") == "112233"


def test_a_question_that_is_condensed_from_the_history_belongs_to_its_own_answer():
    wire, first = Wire(max_calls=2), [user("Where is it?")]
    reply = wire.send(first, said("It is in the depot."), system="chat")
    wire.send([user("user: Where is it?\nassistant: It is in the depot.\nFollow up: Why?")], said("Why is it there?"))
    wire.send([*first, reply, user("Why?")], said("It snowed."), system="chat")
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("122", "111")


@pytest.mark.parametrize(
    ("reply", "next_prompt", "cause"),
    [
        ("Action: look", lambda text: text + "\nAction: look\nObservation: a page", "tool_result"),
        ('{"age": "old"}', lambda text: "File it, please.\nYour last answer was invalid.", "reask"),
    ],
)
def test_a_loop_that_rewrites_its_one_message_is_held_to_its_budget(reply, next_prompt, cause):
    def run(text):
        wire.send([user(text)], said(reply))
        run(next_prompt(text))

    wire = Wire(max_calls=3)
    with pytest.raises(BudgetExceeded):
        run("File it, please.")
    wire.send([user("Something else")], said("Done."))
    assert (wire.grouped("turn_id"), wire.column("cause")) == ("1112", ["first", cause, cause, "first"])


def test_rounds_of_drafts_and_reviews_are_one_turn():
    wire, notes = Wire(), ""
    for number in range(3):
        wire.send([user(f"Write about tides.{notes}")], said(f"Draft number {number}."), system="writer")
        wire.send([user(f"Draft number {number}.")], said(f"Review number {number}."), system="critic")
        notes = f"\nFeedback: Review number {number}."
    assert wire.grouped("turn_id") == "111111"


def test_a_correction_of_an_answer_in_json_is_a_reask():
    wire = Wire()
    reply = wire.send([user("Go")], said('{"age": "old"}'))
    wire.send([user("Go"), reply, user("The age must be a number.")], said('{"age": 9}'))
    assert wire.column("cause") == ["first", "reask"]


def test_a_history_that_drops_its_tool_steps_is_still_one_session():
    wire, history = Wire(), [user("Find it")]
    tool_loop(wire, history, 2)
    reply = wire.send(history, said("Yes."))
    wire.send([user("Find it"), reply, user("Thanks")], said("Bye."))
    assert (wire.grouped("turn_id"), wire.grouped("session_id")) == ("1112", "1111")


@pytest.mark.parametrize(("tools", "repeats"), [("test test test", 2), ("a b a b a b", 2), ("test 1 test 2 test", 0)])
def test_the_same_result_is_a_loop_only_if_nothing_new_comes_between(tools, repeats):
    wire, history = Wire(), [user("Fix it")]
    for tool in [*tools.split(), "last"]:
        reply = wire.send(history, calls(tool))
        history += [reply, result(reply)]
    assert wire.calls[-1].tool_results[0].repeats == repeats
