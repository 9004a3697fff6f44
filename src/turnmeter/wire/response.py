"""One HTTP response, from its status and chunks to a reply."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.json import decode

from turnmeter.wire.compression import Decompress, decompressor
from turnmeter.wire.framing import MAX_DOCUMENT_BYTES, UNREADABLE, Array, AwsFrames, Lines, Opaque, Whole
from turnmeter.wire.reply import Reply, error_type, identifier
from turnmeter.wire.request import Request
from turnmeter.wire.routes import reply_class

_BYTE_ORDER_MARK_AND_SPACE = b"\xef\xbb\xbf \t\r\n"
# How the events that neither end a reply nor start a tool begin.
_DELTAS = (b'data: {"id"', b"event: content_block_delta\n", b"event: response.output_text.delta\n")
_BATCH_CHUNKS = 64


class _ErrorReply(Reply):
    def read(self, document: bytes) -> None:
        self.error_type = error_type(decode(document))

    def end(self, request: Request, headers: Mapping[str, str]) -> None:
        self.error_type = identifier(headers.get("x-amzn-errortype", "").partition(":")[0]) or self.error_type


class Response(Struct, gc=False):
    """Make one with `open_response`."""

    reply: Reply
    stream: bool
    _request: Request
    _limit: int
    _headers: Mapping[str, str]
    _decompress: Decompress | None
    _framing: Whole | None = None
    _deltas: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        """Says whether a stream was read further. Lone deltas wait for a batch, which takes half the CPU."""
        if self.reply.has_output and chunk.startswith(_DELTAS) and chunk.find(b"\n\n") == len(chunk) - 2:
            self._deltas.append(chunk)
            if len(self._deltas) >= _BATCH_CHUNKS:
                self._read_deltas()
            return False
        if self._deltas:
            self._read_deltas()
        for piece in self._decompress(chunk) if self._decompress else (chunk,):
            if self._framing:
                self._framing.feed(piece)
            elif piece := piece.lstrip(_BYTE_ORDER_MARK_AND_SPACE):
                self._framing = self._choose_framing(piece)
                self._framing.feed(piece)
        return self.stream

    @property
    def opaque(self) -> bool:
        """Only the end of such a body says that the reply is complete."""
        return type(self._framing) is Opaque

    def _choose_framing(self, start: bytes) -> Whole:
        """By how the body starts, since content types are often wrong or missing."""
        reply = self.reply
        framing: type[Whole]
        if (first := start[:1]) == b"{":
            framing = Lines if reply.always_lines or (self.stream and reply.streams_lines) else Whole
        elif reply.may_be_opaque:
            framing = Lines if start.startswith((b"data:", b"event:")) else Opaque
        else:
            framing = AwsFrames if first == b"\0" else Array if first == b"[" else Lines
        if framing is Lines:
            self.stream = True
        elif framing is Opaque:
            reply.has_output = True
        return framing(reply.read, self._limit)

    def _read_deltas(self) -> None:
        deltas, self._deltas, read = self._deltas, [], self.reply.read
        for event in deltas[self.reply.read_plain_text(deltas) :]:
            try:
                read(event[event.find(b"{") :])
            except UNREADABLE:  # its data is on several lines, perhaps
                if self._framing:
                    self._framing.feed(event)

    def end(self) -> Reply:
        if self._deltas:
            self._read_deltas()
        reply = self.reply
        if self._framing:
            self._framing.end()
            if not reply.complete and type(self._framing) is Whole:  # whole, though it does not say why it stopped
                reply.complete = reply.usage is not None
        reply.end(self._request, self._headers)
        return reply


def open_response(
    request: Request, status: int, headers: Mapping[str, str], encoding: str | None, limit: int = MAX_DOCUMENT_BYTES
) -> Response:
    """`encoding` is that of the chunks to be fed: None if the HTTP library has already undone it."""
    reply = reply_class(request.api, request.dialect)() if status < 300 else _ErrorReply()
    return Response(reply, request.stream, request, limit, headers, decompressor(encoding) if encoding else None)
