"""The real ClickHouse engine (chdb) behind a loopback stand-in for its HTTP interface, which a test can break."""

import base64
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from tempfile import NamedTemporaryFile
from urllib.parse import parse_qsl, quote, urlsplit

import chdb

PASSWORD = "PLANTED/pass@word"

_OF_HTTP = re.compile("query|query_id|session_.*|wait_end_of_query|.*http.*|client_protocol_version")


class Front(ThreadingHTTPServer):
    def __init__(self, path, database):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.path, self.database = str(path), database
        self.address = f"127.0.0.1:{self.server_port}/{database}"
        self.url = f"http://shipper:{quote(PASSWORD, safe='')}@{self.address}"
        self.sessions = {}
        self.bytes_sent = 0
        self.on_query = lambda sql, done: None  # may raise ConnectionError, to hang up

    def run(self, sql, session=None, settings=()):
        if session not in self.sessions:
            self.sessions[session] = chdb.connect(self.path), set()
        connection, applied = self.sessions[session]
        for name, value in set(settings) - applied:
            connection.query(f"SET {name} = '{value}'")
        applied.update(settings)
        format = re.search(r"FORMAT (\w+)\s*$", sql)
        return connection.query(sql, format[1] if format else "TabSeparated").bytes()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(size := int(self.headers["content-length"]))
        if len(body) < size:
            raise ConnectionError
        login = base64.b64decode(self.headers["authorization"].split()[1]).decode()
        if login != f"shipper:{PASSWORD}":  # repeated, as a careless gateway might
            return self._reply(403, f"Code: 516. DB::Exception: Authentication failed for {login}".encode())
        options = dict(parse_qsl(urlsplit(self.path).query))
        settings = [pair for pair in options.items() if not _OF_HTTP.fullmatch(pair[0])]
        if (sql := options.get("query")) is None:
            text, found, body = body.partition(b" FORMAT Parquet\n") if body[:6] == b"INSERT" else (body, b"", b"")
            sql = (text + found).decode()
        self.server.on_query(sql, False)
        with NamedTemporaryFile() as data:
            data.write(body)
            data.flush()
            whole = sql.replace(" FORMAT ", f" FROM INFILE '{data.name}' FORMAT ") if body else sql
            try:
                reply = 200, self.server.run(whole, options.get("session_id"), settings)
            except RuntimeError as error:
                reply = 500, str(error).encode()
        self.server.on_query(sql, True)
        return self._reply(*reply)

    def _reply(self, status, body):
        self.server.bytes_sent += len(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status != 200:
            self.send_header("X-ClickHouse-Exception-Code", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def front(path, database):
    with Front(path, database) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for connection, _ in server.sessions.values():
                with suppress(RuntimeError):
                    connection.close()
