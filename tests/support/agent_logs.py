"""Writes logs as agents do. Every text, path and title in them holds the planted marker."""

import json
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from support.planted import MARKER, text
from turnmeter.cli import main

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
FOLDER = f"/home/{MARKER}_user/{MARKER}_project"


def command(*arguments, status=0):
    """The real command, in this process."""
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def imported(*arguments):
    [row] = json.loads(command("import", "--json", *arguments))["tables"]["agent_logs"]["rows"]
    return row


def rows(query):
    return [tuple(row.values()) for row in json.loads(command("sql", "--json", query))]


def calls(columns):
    return rows(f"SELECT {columns} FROM calls ORDER BY started_at")


def rules():
    return {finding["rule"] for finding in json.loads(command("report", "--json"))["findings"]}


class Log:
    """Each line is a second after the last, unless `step` says otherwise."""

    def __init__(self, after=0):
        self.lines, self.seconds, self.step = [], after, 1

    def now(self):
        self.seconds += self.step
        return (START + timedelta(seconds=self.seconds)).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def text(self):
        return "".join(json.dumps(line) + "\n" for line in self.lines)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text())
        return self


class Claude(Log):
    def __init__(self, session="s", agent=None, after=0):
        super().__init__(after)
        self.session, self.agent = session, agent

    def add(self, kind, **fields):
        line = {"parentUuid": self.lines[-1]["uuid"] if self.lines else None, "isSidechain": self.agent is not None}
        line |= {"cwd": FOLDER, "gitBranch": text("branch"), "sessionId": self.session, "agentId": self.agent}
        name = f"{self.session}-{self.agent}-{len(self.lines)}"
        self.lines.append(line | {"type": kind, "uuid": name, "timestamp": self.now()} | fields)
        return self

    def user(self, content=None, **fields):
        return self.add("user", message={"role": "user", "content": content or text("prompt")}, **fields)

    def reply(self, name, block=None, *, read=20_000, written=500, output=50, model="claude-sonnet-4-5"):
        usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        content = [block or {"type": "text", "text": text("reply")}]
        message = {"id": name, "model": model, "role": "assistant", "content": content}
        return self.add("assistant", message=message | {"usage": usage | {"output_tokens": output}})

    def use(self, name, tool="Bash", arguments=None, call=None, **counts):
        block = {"type": "tool_use", "id": call or f"toolu_{name}", "name": tool}
        return self.reply(name, block | {"input": arguments or {"command": text(name)}}, **counts)

    def result(self, name, content=None, failed=False, **fields):
        block = {"type": "tool_result", "tool_use_id": f"toolu_{name}", "is_error": failed}
        return self.user([block | {"content": content or text(f"result_{name}")}], **fields)


class Codex(Log):
    def __init__(self, thread="t", after=0, **meta):
        super().__init__(after)
        self.total = {"input_tokens": 0, "cached_input_tokens": 0, "output_tokens": 0}
        self.add("session_meta", id=thread, cwd=FOLDER, instructions=text("instructions"), **meta)

    def add(self, kind, **payload):
        self.lines.append({"timestamp": self.now(), "type": kind, "payload": payload})
        return self

    def user(self):
        content = [{"type": "input_text", "text": text("prompt")}]
        self.add("response_item", type="message", role="user", content=content)
        return self.add("event_msg", type="user_message", message=text("prompt")).add("turn_context", model="gpt-5")

    def say(self):
        content = [{"type": "output_text", "text": text("reply")}]
        return self.add("response_item", type="message", role="assistant", content=content)

    def use(self, name):
        return self.add("response_item", type="function_call", name="shell", arguments=text(name), call_id=name)

    def result(self, name):
        return self.add("response_item", type="function_call_output", call_id=name, output=text(name))

    def count(self, tokens):
        self.last = {"input_tokens": tokens, "cached_input_tokens": tokens // 2, "output_tokens": 10}
        self.total = {key: self.total[key] + count for key, count in self.last.items()}
        return self.repeat_count()

    def repeat_count(self):
        info = {"total_token_usage": self.total, "last_token_usage": self.last}
        return self.add("event_msg", type="token_count", info=info)

    def copy(self, parent):
        self.lines += [line | {"timestamp": self.lines[0]["timestamp"]} for line in parent.lines]
        self.total = parent.total
        return self


class Gemini(Log):
    def __init__(self, session="g", after=0, **header):
        super().__init__(after)
        self.lines.append({"sessionId": session, "projectHash": text("hash"), "summary": text("title"), **header})

    def add(self, name, kind, content, **fields):
        self.lines.append({"id": name, "timestamp": self.now(), "type": kind, "content": content, **fields})
        return self

    def user(self, name):
        return self.add(name, "user", [{"text": text("prompt")}])

    def reply(self, name, tokens):
        counts = {"input": tokens, "output": tokens and 10, "cached": 0, "thoughts": tokens and 5, "tool": 0}
        thoughts = [{"subject": text("thought")}]
        return self.add(name, "gemini", text("reply"), model="gemini-2.5-pro", tokens=counts, thoughts=thoughts)

    def use(self, tool="read_file", **fields):
        """It writes the last message again, with the call and its result."""
        result = [{"functionResponse": {"id": "c", "name": tool, "response": {"output": text("result")}}}]
        call = {"id": "c", "name": tool, "args": {"path": FOLDER}, "result": result, "timestamp": self.now()}
        self.lines.append(self.lines[-1] | {"toolCalls": [call | fields]})
        return self

    def save_whole(self, path):
        messages = list({line["id"]: line for line in self.lines[1:]}.values())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.lines[0] | {"messages": messages}, indent=2))


class Mini(Log):
    def __init__(self, task="a", after=0):
        super().__init__(after)
        self.task = task
        self.lines = [{"role": "system", "content": text("system")}, {"role": "user", "content": text("task")}]

    def time(self):
        self.now()
        return int(START.timestamp()) + self.seconds

    def response(self, message, tokens=1000):
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "cost": 0.25}
        choices = [{"finish_reason": "stop", "message": message}]
        name = f"gen-{self.task}-{len(self.lines):016}"
        return {"id": name, "model": "openai/gpt-5", "created": self.time(), "choices": choices, "usage": usage}

    def reply(self, *commands, tokens=1000):
        content = text("thought") + "".join(f"\n```bash\n{text(command)}\n```" for command in commands)
        message = {"role": "assistant", "content": content}
        self.lines.append(message | {"extra": {"response": self.response(message, tokens)}})
        return self

    def user(self, content):
        self.lines.append({"role": "user", "content": content})
        return self

    def output(self, name):
        return self.user(f"<returncode>0</returncode>\n<output>{text(name)}</output>")

    def text(self):
        info = {"exit_status": "Submitted", "submission": text("patch"), "model_stats": {}}
        return json.dumps({"info": info, "messages": self.lines, "instance_id": text("instance")})
