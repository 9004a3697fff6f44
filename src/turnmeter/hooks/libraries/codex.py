"""Codex, through the proxy. A header of each request names its turn, its session and its agent."""

from collections.abc import Mapping

from msgspec import DecodeError, Struct
from msgspec.json import decode

from turnmeter.recorder.libraries import Layer, Library, Marks
from turnmeter.recorder.mail.names import agent_name
from turnmeter.recorder.process import derived_id


class _Metadata(Struct):
    turn_id: str | None = None
    root_turn_id: str | None = None  # a sub-agent's turn is part of its caller's
    session_id: str | None = None
    agent_name: str | None = None  # a path from /root
    request_kind: str | None = None


def _read_marks(headers: Mapping[str, str]) -> Marks | None:
    try:
        sent = decode(headers["x-codex-turn-metadata"], type=_Metadata)
    except (KeyError, DecodeError, UnicodeError):
        return None
    turn_id, agent = sent.root_turn_id or sent.turn_id, (sent.agent_name or "/root").rpartition("/")[2]
    return Marks(
        turn_id=turn_id and derived_id(turn_id),  # its ids begin with the time, so a few digits would name none
        agent="codex" if agent == "root" else agent_name(agent),
        session_id=sent.session_id and derived_id(sent.session_id),
        summariser=sent.request_kind == "compaction",
    )


_SETTING = "request_max_retries and stream_max_retries in Codex's model provider"
LIBRARY = Library(
    tried="0.177",
    user_agent=r"^codex[\w-]*/",
    layers=(Layer("codex", "resend", _SETTING, user_agent="codex"),),
    read_marks=_read_marks,
)
