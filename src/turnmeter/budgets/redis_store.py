"""Accounts in Redis or Valkey. Each is a hash of its balance and of what each holder has sent."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import msgpack

from turnmeter.budgets.store import LEASE_SECONDS, RECEIPT_SECONDS, TIMEOUT_SECONDS, Balance, Entry
from turnmeter.errors import TurnmeterError

_PREFIX = "turnmeter:budget:"
_INDEX = "turnmeter:budgets"  # the accounts, by when they expire

# Leases go by the server's clock, so machines need not agree on the time.
_NOW = "local clock = redis.call('TIME'); local now = clock[1] + clock[2] / 1e6"

# An entry adds the difference between its holder's total and the last one that arrived. So an entry that is sent twice
# counts once, and a server that comes back with old data, or with none, is told again what it has lost.
_POST = f"""{_NOW}
local function plus(a, b, sign)
    sign = sign or 1
    return {{a[1] + sign * b[1], a[2] + sign * b[2], a[3] + sign * b[3]}}
end
local function read(key, field)
    local packed = redis.call('HGET', key, field)
    return packed and cmsgpack.unpack(packed)
end
local function forget_old_holders(key)
    for _, field in ipairs(redis.call('HKEYS', key)) do
        if field ~= 'balance' and read(key, field)[2] < now - {RECEIPT_SECONDS} then redis.call('HDEL', key, field) end
    end
end

local entries, balances, granted = cmsgpack.unpack(ARGV[1]), {{}}, true
for n, entry in ipairs(entries) do
    local key, _, holder, budgets, _, began, _, total, held, ceilings = KEYS[n + 1], unpack(entry)
    local known, began, spent, holds = unpack(read(key, 'balance') or {{'', began, {{0, 0, 0}}, {{}}}})
    local receipt = read(key, holder)
    if not receipt then forget_old_holders(key) end
    spent = plus(spent, receipt and plus(total, receipt[1], -1) or total)
    local taken, others = plus(spent, held), {{}}
    for _, hold in ipairs(holds) do
        if hold[1] ~= holder and hold[3] > now then
            others[#others + 1], taken = hold, plus(taken, hold[2])
        end
    end
    granted = granted and taken[1] < ceilings[1] and taken[2] < ceilings[2] and taken[3] < ceilings[3]
    balances[n] = {{budgets ~= '' and budgets or known, began, spent, others}}
end
for n, entry in ipairs(entries) do
    local key, _, holder, _, keep, _, _, total, held, _, charge, hold = KEYS[n + 1], unpack(entry)
    local balance = balances[n]
    if granted then balance[3], total, held = plus(balance[3], charge), plus(total, charge), plus(held, hold) end
    if held[1] + held[2] + held[3] > 0 then table.insert(balance[4], {{holder, held, now + {LEASE_SECONDS}}}) end
    redis.call('HSET', key, 'balance', cmsgpack.pack(balance), holder, cmsgpack.pack({{total, now}}))
    if keep > 0 then redis.call('EXPIRE', key, keep) end
    redis.call('ZADD', KEYS[1], keep > 0 and now + keep or '+inf', key)
end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
return cmsgpack.pack({{granted, balances}})
"""
_RESET = f"""{_NOW}
local packed = redis.call('HGET', KEYS[1], 'balance')
if packed then
    local balance = cmsgpack.unpack(packed)
    balance[2], balance[3] = now, {{0, 0, 0}}
    redis.call('HSET', KEYS[1], 'balance', cmsgpack.pack(balance))
end
"""
_decode_answer = msgpack.Decoder(tuple[bool, list[Balance]]).decode
_decode_balance = msgpack.Decoder(Balance).decode


class RedisStore:
    is_remote = True

    def __init__(self, url: str) -> None:
        self._url, self.connections = url, 0

    @cached_property
    def _client(self) -> Any:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise TurnmeterError("a Redis budget store needs its client: pip install 'turnmeter[redis]'") from None
        timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), TIMEOUT_SECONDS)
        try:
            retry = Retry(NoBackoff(), 0)
            return redis.Redis.from_url(self._url, retry=retry, redis_connect_func=self._connected, **timeouts)
        except ValueError:  # its message may quote part of the password
            raise TurnmeterError(
                "the Redis URL is malformed: check its port, and percent-encode its password"
            ) from None

    def _connected(self, connection: Any) -> None:
        connection.on_connect()
        self.connections += 1

    @cached_property
    def _post(self) -> Any:
        return self._client.register_script(_POST)

    def post(self, entries: Sequence[Entry]) -> tuple[bool, list[Balance]]:
        keys = [_INDEX, *(_PREFIX + entry.key for entry in entries)]
        return _decode_answer(self._post(keys, [msgpack.encode(entries)]))

    def balances(self) -> dict[str, Balance]:
        keys, reading = self._client.zrange(_INDEX, 0, -1), self._client.pipeline(transaction=False)
        for key in keys:
            reading.hget(key, "balance")
        found = zip(keys, reading.execute(), strict=True)
        return {key.decode().removeprefix(_PREFIX): _decode_balance(packed) for key, packed in found if packed}

    def reset(self, key: str) -> None:
        self._client.eval(_RESET, 1, _PREFIX + key)

    def tidy(self) -> None:
        """The server expires accounts by itself."""

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()
