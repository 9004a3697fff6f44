"""One HTTP response, from its status and chunks to a reply."""

from collections.abc import Mapping

from msgspec.json import decode

from turnmeter.wire.compression import decompressor
from turnmeter.wire.framing import Lines, Whole, choose_framing
from turnmeter.wire.reply import Reply, error_type, identifier
from turnmeter.wire.request import Request
from turnmeter.wire.routes import new_reply

_BYTE_ORDER_MARK_AND_SPACE = b"\xef\xbb\xbf \t\r\n"
# How the events that neither end a reply nor start a tool begin.
_DELTAS = (b'data: {"id"', b"event: content_block_delta\n", b"event: response.output_text.delta\n")
_BATCH_CHUNKS = 64


class _ErrorReply(Reply):
    def read(self, document: bytes) -> None:
        self.error_type = error_type(decode(document))

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self.error_type = identifier(headers.get("x-amzn-errortype", "").partition(":")[0]) or self.error_type


class Response:
    def __init__(self, request: Request, status: int, headers: Mapping[str, str], encoding: str | None) -> None:
        """`encoding` is that of the chunks to be fed: None if the HTTP library has already undone it."""
        self.reply = new_reply(request) if status < 300 else _ErrorReply()
        self.stream = request.stream
        self._headers = headers
        self._line_per_document = request.api == "ollama"
        self._decompress = decompressor(encoding) if encoding else None
        self._framing: Whole | None = None
        self._deltas: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        """Lone deltas are read in batches, which takes half the CPU. Only the first one's time matters."""
        if chunk.startswith(_DELTAS) and self.reply.has_output and chunk.find(b"\n\n") == len(chunk) - 2:
            self._deltas.append(chunk)
            if len(self._deltas) >= _BATCH_CHUNKS:
                self._read(b"")
        else:
            self._read(chunk)

    def _read(self, chunk: bytes) -> None:
        if self._deltas:
            chunk, self._deltas = b"".join([*self._deltas, chunk]), []
        for piece in self._decompress(chunk) if self._decompress else (chunk,):
            if self._framing is None:
                if not (piece := piece.lstrip(_BYTE_ORDER_MARK_AND_SPACE)):
                    continue
                self._framing = choose_framing(piece, self.reply.read, self.stream, self._line_per_document)
                self.stream = self.stream or isinstance(self._framing, Lines)
            self._framing.feed(piece)

    def end(self) -> Reply:
        if self._deltas:
            self._read(b"")
        if self._framing:
            self._framing.end()
        self.reply.read_headers(self._headers)
        return self.reply
