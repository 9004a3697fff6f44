"""What a message's wording says of who wrote it: a person, or the program. Only a message's opening is read."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

from msgspec.json import decode

_OPENING_CHARS = 240
SUMMARY_CHARS = 600

_COMPLAINTS = (
    *("validation error", "validation fail", "failed to validate", "failed validation", "jsondecodeerror"),
    *("failed to parse", "could not parse", "could not be parse", "not match the schema", "not match the format"),
    *("invalid json", "invalid output", "invalid response", "invalid answer", "invalid format", "not conform to"),
    *("not valid", "not a valid", "n't valid", "n't a valid", "was invalid", "is invalid"),
    *("exactly one action", "no tool call", "must call a tool", "format error"),
)
_OUTPUT = (
    r"(?:(?:tool|function|command|code|shell|terminal|execution|action)[ _-]?)?"
    r"(?:observations?|outputs?|results?|stdout|stderr|(?:return|exit)[ _-]?(?:code|status))"
    r"|(?:tool|function)[ _-]?(?:response|error)"
)
_THREAD = "conversation|history|transcript|dialog|chat|messages|so far|compaction"
_PATTERNS = {
    # <returncode>, {"stdout": ...}, [tool result], Observation:, Exit code 1, Output of `ls`:
    "output": rf"(?i)\s*(?:[<\[]\s*(?:{_OUTPUT})\b|\{{\s*[\"'](?:{_OUTPUT})[\"']"
    rf"|[#* ]*(?:{_OUTPUT})(?: (?:of|from|for) .{{1,80}}?)?\**:|(?:return|exit) ?code:? -?\d)",
    "markup": r"\s*(<[\w-]+|\{\s*\"\w+\"|\[|```)",
    "aside": r"(?i)\s*[<\[(]\s*[\w -]{0,24}(?:system|reminder|environment|context|note|instruction|warning)",
    "nudge": r"(?i)\b(?:rem(?:ember|inder)|continue|proceed|keep going|carry on|go on|do(?: not|n't) forget|make sure"
    r"|you (?:must|have|should)|if you|based on|(?:next|each|this) (?:step|action|tool)|tool (?:result|output|call)s?"
    r"|(?:step|iteration|turn|round) \d|(?:steps?|calls?|turns?|iterations?|tokens?) (?:left|remaining))\b",
    "prose": r"\W{0,2}[^\W\d_][^\n:=<>{}|\\]*(?:$|[.?!\u3002]\s)|(?:[^\W\d_]+[,']? ){4}",
    "action": r"(?m)^\W{0,3}Action\W{0,3}:\W*([\w.-]+)|(Calling tools):|```(bash|sh|shell|zsh|\w*_command)\b"
    r"|<(tool_call|tool_use|function_call|function|invoke|execute\w*|command|bash)\b"
    r"|\"(?:tool|tool_name|action|command)\"\s*:\s*\"([\w.-]*)",
    "code": r"```(py|python|sql|js|javascript|code)\b|<(code)>",
    "bad_arguments": r"(?i)\b(?:in)?valid|schema|must (?:be|have|match)|should be|required|expected|missing"
    r"|unknown tool|no such tool",
    "bad_signature": r"(?i)validation errors? for|unexpected keyword argument|missing \d+ required|mandatory input"
    r"|(?:invalid|missing) (?:required )?(?:argument|parameter|input)|argument parsing",
    "answer_tool": r"(?i)final|answer|submit|respond|response|reply|finish|done|terminate|attempt_completion"
    r"|structured|output|json|extract|classify|route",
    "summary": rf"(?is)summar.{{0,80}}?\b(?:{_THREAD})|\b(?:{_THREAD}).{{0,80}}?summar",
    "speaker": r"(?im)^\W{0,3}(?:user|human|customer|q)\W{0,3}:",
    "answerer": r"(?im)^\W{0,3}(?:assistant|ai|bot|agent|a)\W{0,3}:\s*\Z",
    "correction": r"(?i)\b(?:must (?:be|have|call|use)|try again|fix|correct|retry|missing|required|error)\b",
}


@cache
def _pattern(name: str) -> re.Pattern[str]:
    """Compiled on first use: most programs never need most of them."""
    return re.compile(_PATTERNS[name])


def complains(text: str) -> bool:
    """That an answer was not valid."""
    return any(map(text[:_OPENING_CHARS].lower().__contains__, _COMPLAINTS))


def faults_arguments(text: str) -> bool:
    """Of a result that is flagged as an error: the call was rejected, as opposed to the tool failing."""
    return _pattern("bad_arguments").search(text, 0, _OPENING_CHARS) is not None


def faults_signature(text: str, tools: Sequence[str]) -> bool:
    """With no flag, only an error that names the tool is taken to be about its arguments."""
    opening = text[:_OPENING_CHARS]
    return any(map(opening.__contains__, tools)) and _pattern("bad_signature").search(opening) is not None


def is_output(text: str) -> bool:
    """It is labelled as what a command or a tool returned. smolagents adds a next run's task to the last of those."""
    return _pattern("output").match(text, 0, _OPENING_CHARS) is not None and "\nNew task:\n" not in text


def markup(text: str) -> str | None:
    """The tag, key or fence that it opens with."""
    found = _pattern("markup").match(text, 0, _OPENING_CHARS)
    return found[1] if found else None


def is_aside(text: str) -> bool:
    """A harness's note to the model, such as <system-reminder>."""
    return _pattern("aside").match(text) is not None


def nudges(text: str) -> bool:
    return _pattern("nudge").search(text, 0, _OPENING_CHARS) is not None


def is_question(text: str) -> bool:
    return text[-8:].rstrip().endswith(("?", "\uff1f"))


def is_prose(text: str) -> bool:
    return _pattern("prose").match(text[:_OPENING_CHARS].strip()) is not None


def is_final(reply: str) -> bool:
    """It is plain text that ends with a sentence, and so has no place for a command."""
    last = reply.rstrip().rpartition("\n")[2]
    return last.endswith((".", "!", "\u3002")) and is_prose(last) and not may_call(reply)


def template(text: str) -> str:
    """What is left of its opening without the numbers."""
    return re.sub(r"\d+", "", text[:_OPENING_CHARS])


def may_call(reply: str) -> bool:
    """Rules out most replies, many times faster than `called_in` would."""
    return "```" in reply or "Action" in reply or "<" in reply or '":' in reply or "Calling tools" in reply


def called_in(reply: str, kind: Literal["action", "code"]) -> str | None:
    """The tool that a reply calls in its text. Code is that only if something then runs it."""
    found = _pattern(kind).search(reply)
    return (found[found.lastindex or 0] or "command").replace("Calling tools", "command") if found else None


def call_in(reply: str) -> str:
    """A reply from its call of a tool on, without the reasoning before that."""
    found = _pattern("action").search(reply) or _pattern("code").search(reply)
    return reply[found.start() :] if found else reply


def last_exchange(scratchpad: str) -> tuple[str, str] | None:
    """The last call and output of a ReAct prompt, which holds all its steps in one message."""
    earlier, label, output = scratchpad.rpartition("\nObservation:")
    return (earlier.rpartition(label)[2], output) if label else None


def names_an_answer(tool: str) -> bool:
    """A tool through which a model gives its answer."""
    return _pattern("answer_tool").match(tool) is not None


def may_name_a_schema(tool: str) -> bool:
    """As `Ticket` does. So would `Bash`, so it is never enough alone."""
    return tool[:1].isupper() and tool.isalnum()


def asks_for_summary(text: str) -> bool:
    """Of a conversation, in the way of an instruction."""
    if text.find("ummar", 0, SUMMARY_CHARS) < 0 or is_question(text):
        return False
    return _pattern("summary").search(text, 0, SUMMARY_CHARS) is not None


def is_transcript(text: str, answer_at: int) -> bool:
    """The answer stands in a chat that is written out: its speaker is named, or the user's words follow."""
    named = _pattern("answerer").search(text, max(answer_at - 24, 0), answer_at)
    return bool(named or _pattern("speaker").search(text, answer_at))


def corrects(text: str) -> bool:
    """Too common in a person's words to count, except against an answer in JSON."""
    return _pattern("correction").search(text, 0, _OPENING_CHARS) is not None


def phrases(arguments: str) -> list[str]:
    """The openings of the strings in some JSON, which may be cut short."""
    found = re.findall(r'"((?:[^"\\]|\\["\\/nt]|\\u(?![dD])\w{4})*)(?:\\.(?:[^"\\]|\\.)*)?\\?(?:"\s*(:)?|$)', arguments)
    return [decode(f'"{text}"', type=str) for text, is_key in found if not is_key and text.isprintable()]
