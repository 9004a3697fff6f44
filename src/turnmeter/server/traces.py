"""The OTLP/HTTP receiver. A batch is acknowledged only once its events are on disk."""

import asyncio
import gzip
import os
import threading
import time
import zlib
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from turnmeter import segments
from turnmeter.errors import TurnmeterError
from turnmeter.otlp import decoding
from turnmeter.otlp.decoding import LARGEST_REQUEST
from turnmeter.otlp.names import HEARTBEAT_SECONDS, SENDER_DONE_HEADER, SENDER_HEADER
from turnmeter.server.senders import Senders
from turnmeter.store.imports.otlp import in_spans

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# No type that a web page may post without asking first is among these.
_DECODERS = {_JSON: decoding.from_json, _PROTOBUF: decoding.from_protobuf}
_AT_ONCE = 2  # batches being decoded: one computes while another waits for the disk
_SEGMENT_SECONDS = 30  # only a closed segment is packed or pruned
_DAMAGED = "These spans lack a valid trace id, span id, start or end."


def routes(root: Path) -> list[Route]:
    return [Route("/v1/traces", _Receiver(root).receive, methods=["POST"])]


class _Refused(Exception):
    """With an HTTP status and a message."""


class _Receiver:
    def __init__(self, root: Path) -> None:
        self._segment = _Segment(root)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._senders = Senders(root, lambda gap: self._segment.append(segments.encode_line(gap)))
        threading.Thread(target=self._watch_senders, daemon=True).start()

    def _watch_senders(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with suppress(OSError), self._segment.lock:
                self._senders.note_silences()

    async def receive(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        try:
            if media_type not in _DECODERS or encoding not in ("identity", "gzip"):
                raise _Refused(415, f"Send {_PROTOBUF} or {_JSON}, plain or with gzip.")
            body = await _body(request)
            async with self._slots:
                damaged = await run_in_threadpool(self._store, body, media_type, encoding == "gzip", request.headers)
        except _Refused as refusal:
            return _refusal(media_type, *refusal.args)
        response = _acknowledgement(media_type, damaged)
        if SENDER_HEADER in request.headers:
            response.headers[SENDER_HEADER] = "tracked"
        return response

    def _store(self, body: bytes, media_type: str, gzipped: bool, headers: Headers) -> int:
        try:
            events = list(in_spans(_DECODERS[media_type](_gunzip(body) if gzipped else body)))
        except TurnmeterError as error:
            raise _Refused(400, str(error)) from None
        lines = [segments.encode_line(event) for event in events if event]
        try:
            if lines:
                self._segment.append(b"".join(lines))
            if sender := headers.get(SENDER_HEADER) or headers.get(SENDER_DONE_HEADER):
                run_id = next((event.run_id for event in reversed(events) if event), None)
                with self._segment.lock:
                    self._senders.heard(sender, run_id, done=SENDER_DONE_HEADER in headers)
        except OSError as error:  # on a 503, the sender keeps the batch and tries again
            raise _Refused(503, f"The batch could not be written: {error.strerror}.") from None
        return len(events) - len(lines)


class _Segment:
    """The segment that batches are appended to, opened when there is one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.lock = threading.RLock()
        self._open: tuple[int, threading.Timer] | None = None

    def append(self, lines: bytes) -> None:
        with self.lock:
            if self._open and os.fstat(self._open[0]).st_nlink == 0:  # the directory was deleted, to start afresh
                self.close()
            if self._open is None:
                self._open = segments.open_segment(self._root), threading.Timer(_SEGMENT_SECONDS, self.close)
                self._open[1].daemon = True
                self._open[1].start()
            descriptor = self._open[0]
            size = os.fstat(descriptor).st_size
            try:
                with open(descriptor, "ab", closefd=False) as file:
                    file.write(lines)
                os.fsync(descriptor)
            except OSError:
                os.ftruncate(descriptor, size)  # a torn line would be counted as lost, though it is sent again
                raise
            if size + len(lines) >= segments.SEGMENT_BYTES:
                self.close()

    def close(self) -> None:
        with self.lock:
            if self._open:
                (descriptor, timer), self._open = self._open, None
                timer.cancel()
                os.close(descriptor)


async def _body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise _Refused(400, "The body was cut short.") from None
    return bytes(body)


def _gunzip(body: bytes) -> bytes:
    try:
        plain = gzip.GzipFile(fileobj=BytesIO(body)).read(LARGEST_REQUEST + 1)
    except (OSError, EOFError, zlib.error):
        raise _Refused(400, "The body is not whole gzip.") from None
    _check_size(len(plain))
    return plain


def _check_size(size: int) -> None:
    if size > LARGEST_REQUEST:
        raise _Refused(413, f"A batch may hold {LARGEST_REQUEST >> 20} MiB, uncompressed. Send smaller ones.")


def _acknowledgement(media_type: str, damaged: int) -> Response:
    if media_type == _JSON:
        partial = {"partialSuccess": {"rejectedSpans": str(damaged), "errorMessage": _DAMAGED}}
        return JSONResponse(partial if damaged else {})
    from turnmeter.otlp import protobuf

    rejected = {"rejected_spans": damaged, "error_message": _DAMAGED} if damaged else None
    return Response(protobuf.Response(partial_success=rejected).SerializeToString(), media_type=_PROTOBUF)


def _refusal(media_type: str, status: int, message: str) -> Response:
    if media_type != _PROTOBUF:
        return JSONResponse({"message": message}, status)
    from turnmeter.otlp import protobuf

    return Response(protobuf.Status(message=message).SerializeToString(), status, media_type=_PROTOBUF)
