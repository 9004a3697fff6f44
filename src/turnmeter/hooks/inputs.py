"""Where new input reaches a program through the standard library: a prompt, a queue or a connection.

A call made after one of these is not taken for a sequel that the program wrote itself.
"""

import sys
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from io import BufferedReader, TextIOWrapper
from types import ModuleType
from typing import Any

from turnmeter.hooks.patches import Function, around, before, patch, undo
from turnmeter.recorder.context import current_scope, note_command, requester, scope_variable, this_task, this_thread
from turnmeter.recorder.frames import is_application
from turnmeter.recorder.recent import Recent
from turnmeter.recorder.regions import enclose
from turnmeter.recorder.scopes import Scope, Typed

_CONFIRMATIONS = ("", "y", "n", "yes", "no", "ok", "approve")  # they allow a command, and ask nothing
_MAX_QUEUED = 4096

_senders: Recent[tuple[int, int], tuple[Scope | None, Hashable]] = Recent(_MAX_QUEUED)  # by queue and item


def new_input(*args: Any, **kwargs: Any) -> None:
    requester.set(object())


def _typed(_: object, line: object) -> None:
    if str(line).strip().lower() not in _CONFIRMATIONS:
        requester.set(Typed())
        if scope := current_scope():
            scope.turn.renew()


def _reading(*args: Any, **kwargs: Any) -> AbstractContextManager[bool]:
    return nullcontext(True)


def hook_prompt(owner: Any, name: str) -> None:
    """For a function that returns what a person has typed."""
    around(owner, name, _reading, _typed)


def _put(original: Function) -> Function:
    def put(queue: object, item: object, *args: Any, **kwargs: Any) -> Any:
        if scope := scope_variable.get():
            _senders[id(queue), id(item)] = scope, requester.get()
        return original(queue, item, *args, **kwargs)

    return put


def _took(queue: object, item: object) -> None:
    """A worker keeps the context of whoever started it. The job is not theirs unless they sent it."""
    sender, sent_for = _senders.pop((id(queue), id(item)), (None, None))
    scope = scope_variable.get()
    if scope is None:
        new_input()
    elif scope.owner != (this_task() or this_thread()):
        if sender and sender.turn.root() is not scope.turn.root():
            scope_variable.set(sender)
            requester.set(sent_for)
        elif sender is None and scope.turn.closed_at is not None and not scope.answers:
            scope_variable.set(None)
            new_input()


def _get(original: Function) -> Function:
    def get(queue: object, *args: Any, **kwargs: Any) -> Any:
        item = original(queue, *args, **kwargs)
        if is_application(sys._getframe(1)):  # libraries pass their own work through queues in mid-turn
            _took(queue, item)
        return item

    return get


def _get_async(original: Function) -> Function:
    async def get(queue: object) -> Any:
        item = await original(queue)
        if is_application(sys._getframe(1)):
            _took(queue, item)
        return item

    return get


def hook_builtins(builtins: ModuleType) -> None:
    hook_prompt(builtins, "input")
    if type(stdin := sys.stdin) is TextIOWrapper:
        _shadow(stdin, "readline", enclose(stdin.readline, _reading, _typed))
        if type(stdin.buffer) is BufferedReader:
            _shadow(stdin.buffer, "read1", partial(_read_one_line, stdin.buffer))


def _shadow(owner: object, name: str, method: Function) -> None:
    vars(owner)[name] = method
    undo.append(partial(vars(owner).pop, name, None))


def _read_one_line(buffer: BufferedReader, size: int = -1, /) -> bytes:
    """`for line in sys.stdin` bypasses any patch of stdin. Given a line at a time, it must come back here for each."""
    waiting = buffer.peek() if size else b""
    end = waiting.find(b"\n") + 1 or len(waiting)
    if line := buffer.read(end if size < 0 else min(end, size)):
        _typed(None, line.decode("latin-1"))
    return line


def hook_queue(queue: ModuleType) -> None:
    if queue.Queue.__module__ == "queue":  # gevent puts a compiled class in its place
        patch(queue.Queue, "put", _put)
        patch(queue.Queue, "get", _get)


def hook_asyncio_queue(queues: ModuleType) -> None:
    patch(queues.Queue, "put_nowait", _put)
    patch(queues.Queue, "get", _get_async)


def hook_socket(socket: ModuleType) -> None:
    """Under a server that we do not know, each connection is at least someone else's."""
    before(socket.socket, "accept", new_input)


def hook_http_server(server: ModuleType) -> None:
    before(server.BaseHTTPRequestHandler, "parse_request", new_input)


def hook_subprocess(subprocess: ModuleType) -> None:
    before(subprocess.Popen, "__init__", lambda *args, **kwargs: note_command())
