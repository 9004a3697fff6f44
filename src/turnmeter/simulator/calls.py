"""A recorded call, and the blocks that its prompt is made of."""

from typing import Any, NamedTuple

from msgspec import Struct

from turnmeter.billing.caching import CacheRules, cache_rules


class Prices(NamedTuple):
    """Dollars for a token, as `billing` gave them."""

    input: float
    read: float
    write: float
    long_write: float
    output: float

    def written(self, long_share: float) -> float:
        return self.write + long_share * (self.long_write - self.write)

    def prompt_usd(self, tokens: float, read: float, cached: float, long_share: float) -> float:
        """The first tokens are read, those up to `cached` are written, and the rest are plain input."""
        return read * self.read + (cached - read) * self.written(long_share) + (tokens - cached) * self.input


class Block(Struct, gc=False):
    """A message, or a tool's result."""

    origin: str
    chars: float
    tool: str | None = None
    turn: int = 0  # within its thread
    is_result: bool = False  # whether it counts in `tool_result_chars`; a command's output is a user's message
    repeat: str | None = None  # the fix without which it would not have been sent
    tokens: float = 0


class History(Struct, frozen=True, gc=False):
    """Messages to which calls only append, so that they can all share it."""

    blocks: list[Block]
    ends: list[float]  # the tokens before each block, and then those of all
    common: int = 0  # how many blocks it shares, from the first, with the history that it replaced


class Recorded(Struct, gc=False):
    """The columns of `cache_calls` that are needed."""

    session_id: str | None = None
    conversation_id: str | None = None
    turn_id: str | None = None
    started_s: float = 0
    agent: str | None = None
    api: str | None = None
    host: str | None = None
    model: str | None = None
    service_tier: str | None = None
    cause: str | None = None
    layer: str | None = None
    cache_asked: str | None = None
    cache_break: str | None = None
    rewritten_message: int | None = None
    stable_prefix_chars: int = 0
    catalog_id: str | None = None
    catalog_chars: int = 0
    system_chars: int = 0
    history_chars: int = 0
    tool_result_chars: int = 0
    new_input_chars: int = 0
    agent_message_chars: int = 0
    reply_chars: int = 0
    media_count: int = 0
    server_history: bool = False
    tool_calls: list[str] = []
    tool_results: list[dict[str, Any]] = []
    input_tokens: int = 0
    context_size: int = 0
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    read_tokens: int = 0
    written_tokens: int = 0
    long_share: float = 0
    reports_reads: bool = True
    cost_usd: float | None = None
    input_price: float | None = None
    read_price: float | None = None
    write_price: float | None = None
    write_1h_price: float | None = None
    output_price: float | None = None
    band_from_tokens: int = 0  # the sizes of input at which those prices hold
    band_to_tokens: int = 0
    odds: float = 1  # of being in a sample, beside those of a call in a short conversation


class Call(Recorded, gc=False):
    """With what is worked out about it. Positions are in tokens, from the start of its prompt."""

    weight: float = 1  # how many calls it stands for, if it is in a sample
    rules: CacheRules = CacheRules(0)
    prices: Prices | None = None
    rest_usd: float = 0  # of its cost: fees, media and the provider's own passes
    reports_writes: bool = False
    opens_turn: bool = False
    turn: int = 0
    new: list[Block] = []
    rewritten: bool = False  # earlier messages were dropped or edited
    repeat: str | None = None  # the fix under which it would stand in for the call before it
    catalog: float = 0
    opening: float = 0  # where the system prompt ends
    history: History = History([], [0])
    length: int = 0  # how many of those blocks it sent
    read: float = 0
    cached: float = 0  # where the part that it left in the cache ends
    idle_s: float = 0  # since any call last sent its opening
    uncached: bool = False  # its thread did not use the cache, or marked only its opening
    uncached_tokens: float = 0  # that it repeated, and so paid for in full
    miss: str | None = None  # why it read less than it could have
    missed_tokens: float = 0

    def __post_init__(self) -> None:
        self.tool_calls, self.tool_results = self.tool_calls or [], self.tool_results or []
        self.opens_turn = self.cause in ("first", None) and self.new_input_chars + self.agent_message_chars > 0
        self.rules = cache_rules(self.model, self.api)
        self.read = min(self.read_tokens, self.context_size)
        self.cached = min(self.read_tokens + self.written_tokens, self.context_size)
        bills_writes = (self.write_price or 0) > (self.input_price or 0)
        self.reports_writes = self.rules.needs_marks or self.written_tokens > 0 or bills_writes
        self.rest_usd = self.cost_usd or 0
        if self.cost_usd is not None and self.input_price is not None:
            listed = self.input_price, self.read_price, self.write_price, self.write_1h_price, self.output_price
            self.prices = prices = Prices(*[(price or 0) / 1e6 for price in listed])
            usd = prices.prompt_usd(self.context_size, self.read, self.cached, self.long_share)
            usd += (self.output_tokens or 0) * prices.output
            self.rest_usd -= usd
            if usd > self.cost_usd * 1.000001:  # a provider may report a cost below its list prices
                self.prices, self.rest_usd = Prices(*[price * self.cost_usd / usd for price in prices]), 0

    @property
    def text_chars(self) -> int:
        """Of its messages, apart from tool results."""
        return self.history_chars + self.new_input_chars + self.agent_message_chars

    @property
    def chars(self) -> int:
        return self.catalog_chars + self.system_chars + self.text_chars + self.tool_result_chars

    @property
    def repeats_opening(self) -> bool:
        """Whether an earlier call had its tools and system prompt, or would have but for a break."""
        return bool(self.cache_break) or self.stable_prefix_chars >= max(self.catalog_chars + self.system_chars, 1)

    @property
    def lasts_long(self) -> bool:
        return self.long_share > 0 or self.cache_asked == "long"

    @property
    def subject(self) -> str:
        return " on ".join(filter(None, [self.agent, self.model or "a model with no name"]))


Thread = list[Call]  # each call follows the one before it
