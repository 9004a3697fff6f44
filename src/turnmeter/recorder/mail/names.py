"""Agents' names. A model that invents an agent may name it with a sentence, which is content."""

import os
import re
from functools import lru_cache

_MAX_CHARS, _MAX_WORDS, _MAX_PLAIN_WORDS = 64, 6, 3
_has_prose_marks = re.compile(r'[?!,;"\u3002\uff01\uff0c\uff1f]').search
_secret = os.urandom(16)


def is_name(name: str) -> bool:
    """`Tier 2 Support Agent` and `web_surfer` are names. `find out who owns it` is not."""
    if len(name) > _MAX_CHARS or not name.isprintable() or _has_prose_marks(name):
        return False
    words = re.findall(r"[^ _-]+", name)
    is_prose = " " in name and any(word[0].islower() for word in words)
    return len(words) <= (_MAX_PLAIN_WORDS if is_prose else _MAX_WORDS)


@lru_cache(maxsize=1024)
def agent_name(name: str) -> str:
    """The name, or a stand-in that holds for this process and its forks."""
    if is_name(name):
        return name
    from hashlib import blake2s

    return "agent-" + blake2s(name.encode(errors="replace"), digest_size=4, key=_secret).hexdigest()
