"""For transports that take a request and return a response whose body is an iterator of chunks."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import Any

from turnmeter.hooks.budgeted import Changes, WatchedStream, clear, clear_async
from turnmeter.hooks.patches import Function, tolerant
from turnmeter.recorder.attempts import Attempt
from turnmeter.recorder.context import this_task, this_thread

Begin = Callable[[Any, Hashable], Attempt | None]
Amend = Callable[[Any, Changes], Any]  # makes the request that a budget wants sent
Attach = Callable[[Any, Attempt, "Tap"], None]  # puts a tap on a response


class Tap:
    __slots__ = ("attempt", "stream")
    attempt: Attempt
    stream: Any

    def __del__(self) -> None:
        self.attempt.cancel()


class SyncTap(Tap):
    def __iter__(self) -> Iterator[bytes]:
        attempt = self.attempt
        try:
            for chunk in self.stream:
                attempt.feed(chunk)
                yield chunk
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.end()

    def close(self) -> None:
        self.attempt.cancel()
        self.stream.close()


class AsyncTap(Tap):
    """An iterator rather than a generator, which would leave the event loop one more to finalise."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks: Any = self.stream.__aiter__()
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk: bytes = await self._chunks.__anext__()
        except StopAsyncIteration:
            self.attempt.end()
            raise
        except BaseException as error:
            self.attempt.fail(error)
            raise
        self.attempt.feed(chunk)
        return chunk

    async def aclose(self) -> None:
        self.attempt.cancel()
        await self.stream.aclose()


def tapping(begin: Begin, attach: Attach, tap: type[Tap], amend: Amend) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        amending = tolerant(amend, original.__module__)

        def send(transport: Any, request: Any) -> Any:
            if (attempt := begin(request, this_thread())) is None:
                return original(transport, request)
            if attempt.reservation:
                clear(attempt)
                if attempt.reservation.may_amend:
                    request = amending(request, Changes(attempt)) or request
            try:
                response = original(transport, request)
            except BaseException as error:
                attempt.fail(error)
                raise
            attach(response, attempt, tapped := tap())
            if attempt.reservation and attempt.reservation.holds:
                tapped.stream = WatchedStream(tapped.stream, attempt.reservation)
            return response

        return send

    return make


def tapping_async(begin: Begin, attach: Attach, tap: type[Tap], amend: Amend) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        amending = tolerant(amend, original.__module__)

        async def send(transport: Any, request: Any) -> Any:
            if (attempt := begin(request, this_task())) is None:
                return await original(transport, request)
            if attempt.reservation:
                await clear_async(attempt)
                if attempt.reservation.may_amend:
                    request = amending(request, Changes(attempt)) or request
            try:
                response = await original(transport, request)
            except BaseException as error:
                attempt.fail(error)
                raise
            attach(response, attempt, tapped := tap())
            if attempt.reservation and attempt.reservation.holds:
                tapped.stream = WatchedStream(tapped.stream, attempt.reservation)
            return response

        return send

    return make
