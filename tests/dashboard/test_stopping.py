"""`serve` stops when it is told to, whatever it is waiting for."""

import os
import socket

from support.events import call, turn, values, write
from support.serving import eventually, serving
from support.spans import chat, request


def test_sigterm_in_the_middle_of_packing_ends_it_and_loses_nothing(data_dir):
    write(call(), call(1), turn())
    # A pipe with no reader holds the packing for ever: after the calls are in Parquet, and before the turn is.
    (data_dir / "parquet/turn").mkdir(parents=True)
    os.mkfifo(draft := data_dir / "parquet/turn/draft")
    with serving() as client:
        eventually(lambda: list(data_dir.glob("parquet/call/*.parquet")))
        client.post("/v1/traces", json=request(chat())).raise_for_status()
    assert len(list(data_dir.glob("segments/*.jsonl"))) == 2
    draft.unlink()
    assert values("SELECT calls, ended FROM turns ORDER BY 1") == [(1, False), (2, True)]
    assert values("FROM stored_gap") == []


def test_a_sender_that_stalls_does_not_keep_it_running_and_is_not_acknowledged():
    head = b"POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n"
    with socket.socket() as sender:
        with serving() as client:
            sender.connect((client.base_url.host, client.base_url.port))
            sender.sendall(head + b"expect: 100-continue\r\n\r\n")
            assert b"100 Continue" in sender.recv(1024)
        assert sender.recv(1024) == b""
