"""One HTTP response, from its status and chunks to a reply."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.json import decode

from turnmeter.wire.compression import Decompress, decompressor
from turnmeter.wire.framing import UNREADABLE, Lines, Whole, choose_framing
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

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self.error_type = identifier(headers.get("x-amzn-errortype", "").partition(":")[0]) or self.error_type


class Response(Struct, gc=False):
    """Make one with `open_response`."""

    reply: Reply
    stream: bool
    _api: str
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
                self._framing = choose_framing(piece, self.reply.read, self.stream and self._api == "ollama")
                self.stream = self.stream or type(self._framing) is Lines
                self._framing.feed(piece)
        return self.stream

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
        if self._framing:
            self._framing.end()
        self.reply.read_headers(self._headers)
        return self.reply


def open_response(request: Request, status: int, headers: Mapping[str, str], encoding: str | None) -> Response:
    """`encoding` is that of the chunks to be fed: None if the HTTP library has already undone it."""
    reply = reply_class(request.api, request.dialect)() if status < 300 else _ErrorReply()
    return Response(reply, request.stream, request.api, headers, decompressor(encoding) if encoding else None)
