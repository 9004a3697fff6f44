"""Everything that a reply bills is priced, or makes the cost a lower bound."""

import json

import httpx2
import msgspec
import pytest
from support.planted import assert_no_marker, stored_bytes, text
from support.replies import EXCHANGES, chat, converse, generated, interaction, message, ollama, plain, response

from turnmeter import billing
from turnmeter.events.calls import Call
from turnmeter.prices import PriceList
from turnmeter.prices.overrides import Override

# In thousandths of a dollar: 1 for the 1,000 tokens in, and 1 for the 100 out.
RATES = {"input": 1, "output": 10, "cache_write": 2, "cache_write_1h": 4, "web_searches": 10, "file_searches": 2}
PRICES = PriceList(
    [
        Override(model="*", **RATES, input_audio=5, output_image=100, cache_read_audio=3, cache_read=0),
        Override(model="dear", input=10, output=100),
    ]
)
HOUR = {"cache_creation_tokens": 500, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 500}}
HEARD = {"audio_tokens": 600, "cached_tokens": 500, "cached_tokens_details": {"audio_tokens": 400}}
DRAWN = {"image_gen": {"input_tokens": 0, "output_tokens": 100}, "web_search": {"num_requests": 0}}
SEARCHED = {"groundingMetadata": {"webSearchQueries": ["tides", "", "tides", "ferries"]}}
MAPS = {"groundingMetadata": {"webSearchQueries": ["cafes"], "groundingChunks": [{"maps": {}}]}}
REFUSED = {"content": [], "stop_reason": "refusal", "usage": {"output_tokens": 0}}


def searches(*actions):
    return [{"type": "web_search_call", "action": {"type": action}} for action in actions]


def fell_back(category, output_tokens):
    block = {"type": "fallback", "from": {"model": "dear"}, "to": {"model": "m"}, "trigger": {"category": category}}
    declined = {"type": "message", "model": "dear", "input_tokens": 1000, "output_tokens": output_tokens}
    answered = {"type": "fallback_message", "model": "m", "input_tokens": 1000, "output_tokens": 100}
    return message(block, model="m", usage={"iterations": [declined, answered]})


CASES = {
    "searches, not page visits": ("responses", response(*searches("search", "open_page", "find_in_page")), 12),
    "the provider's count of searches": (
        "responses",
        response(*searches("search", "search"), tool_usage={"web_search": {"num_requests": 1}}),
        12,
    ),
    "file searches": ("responses", response({"type": "file_search_call"}), 4),
    "a container": ("responses", response({"type": "code_interpreter_call"}), "code_container"),
    "an image tool that names its model": (
        "responses",
        response(
            {"type": "image_generation_call"}, tool_usage=DRAWN, tools=[{"type": "image_generation", "model": "i"}]
        ),
        12,
    ),
    "an image tool that does not": ("responses", response(tool_usage=DRAWN), "image_generation"),
    "cached audio": ("chat", chat(prompt_tokens_details=HEARD), 3.5),
    "cache writes at DashScope": ("chat", chat(prompt_tokens_details={"cache_creation_input_tokens": 500}), 2.5),
    "long cache writes at LiteLLM": ("chat", chat(prompt_tokens_details=HOUR), 3.5),
    "searches at Perplexity": ("chat", chat(num_search_queries=3), 32),
    "citations at Perplexity": ("chat", chat(citation_tokens=900), "citation_tokens"),
    "a model that always searches": ("chat", chat("gpt-5-search-api"), 12),
    "each distinct query of Gemini 3": ("gemini", generated(**SEARCHED), 22),
    "each grounded prompt of Gemini 2": ("gemini", generated("gemini-2.5-flash", **SEARCHED), 12),
    "not what a search retrieved": ("gemini", generated(usage={"toolUsePromptTokenCount": 5000}, **SEARCHED), 22),
    "what another tool retrieved": ("gemini", generated(usage={"toolUsePromptTokenCount": 5000}), 7),
    "Maps": ("gemini", generated(**MAPS), "maps_grounding"),
    "an image": ("gemini", generated(usage={"candidatesTokensDetails": [{"modality": 2, "tokenCount": 100}]}), 11),
    "an interaction's searches": (
        "interactions",
        interaction(grounding_tool_count=[{"type": "google_search", "count": 2}]),
        22,
    ),
    "an interaction's audio": (
        "interactions",
        interaction(input_tokens_by_modality=[{"modality": "audio", "tokens": 1000}]),
        6,
    ),
    "an attempt that was declined partway": ("anthropic", fell_back("cyber", 100), 22),
    "one declined at once, for a billed reason": ("anthropic", fell_back("bio", 0), 12),
    "one declined at once, for another": ("anthropic", fell_back("cyber", 0), 2),
    "a billed refusal": ("anthropic", message(**REFUSED, stop_details={"category": "bio"}), 1),
    "a free refusal": ("anthropic", message(**REFUSED), 0),
    "code execution": ("anthropic", message({"type": "server_tool_use", "name": "code_execution"}), "code_container"),
    "a prompt router's model": ("converse", converse(trace={"promptRouter": {"invokedModelId": "dear"}}), 20),
}


def bill_of(provider, recorded, api, reply, prices=PRICES, host="127.0.0.1"):
    provider.play(reply)
    httpx2.post(provider.url + EXCHANGES[api].path, json=EXCHANGES[api].request)
    [call] = recorded()
    return billing.bill(msgspec.convert(call | {"host": host}, Call), prices)


@pytest.mark.parametrize(("api", "reply", "expected"), CASES.values(), ids=CASES)
def test_it_is_priced_or_named(provider, recorded, api, reply, expected):
    bill = bill_of(provider, recorded, api, plain(reply))
    if isinstance(expected, str):
        assert (bill.cost_usd, bill.cost_missing, bill.unpriced_item) == (pytest.approx(0.002), True, expected)
    else:
        assert (bill.cost_usd, bill.cost_missing) == (pytest.approx(expected / 1000), False)


@pytest.mark.parametrize(
    ("headers", "usd"),
    [
        ({"cf_aig_cache_status": "HIT"}, 0),
        ({"cf_aig_cache_status": "MISS"}, 0.002),
        ({"X_Portkey_Cache_Status": "SEMANTIC HIT"}, 0),
        ({"x_litellm_response_cost": "0.75"}, 0.75),
        ({"x_litellm_response_cost": "None"}, 0.002),
        ({"x_litellm_response_cost": "0.75", "x_litellm_cache_key": "k"}, 0),
        ({"x_ms_served_model": "dear"}, 0.02),
    ],
)
def test_a_gateways_headers_set_the_cost(provider, recorded, headers, usd):
    assert bill_of(provider, recorded, "chat", plain(chat(), **headers)).cost_usd == pytest.approx(usd)


def test_bedrocks_meter_fills_in_a_count_that_the_body_lacks(provider, recorded):
    reply = plain(message(usage={"output_tokens": None}), x_amzn_bedrock_output_token_count="700")
    assert bill_of(provider, recorded, "invoke", reply).cost_usd == pytest.approx(0.008)


@pytest.mark.parametrize(
    ("api", "reply", "host", "usd"),
    [
        ("ollama", ollama(model="deepseek-r1"), "127.0.0.1", 0),
        ("ollama", ollama(), "gpu-box", 0),
        ("ollama", ollama(model="gpt-oss:120b-cloud"), "localhost", None),
        ("ollama", ollama(), "ollama.com", None),
        ("chat", chat("deepseek-r1") | {"system_fingerprint": "fp_ollama"}, "10.0.0.7", 0),
        ("chat", chat() | {"system_fingerprint": "b6123-0a1b2c3d"}, "localhost", 0),
        ("chat", chat() | {"system_fingerprint": "fp_44709d6fcb"}, "localhost", 0.0035),  # a gateway
    ],
)
def test_a_local_model_costs_nothing(provider, recorded, api, reply, host, usd):
    bill = bill_of(provider, recorded, api, plain(reply), PriceList(), host)
    assert (bill.cost_usd, bill.cost_missing) == (pytest.approx(usd), usd is None)


def test_inference_in_one_region_costs_a_tenth_more(provider, recorded):
    bill = bill_of(provider, recorded, "anthropic", plain(message(usage={"inference_geo": "us"})), PriceList())
    assert bill.cost_usd == pytest.approx(0.0075 * 1.1)


def test_no_text_gets_in_by_what_is_billed(provider, recorded, data_dir):
    said = text("anything")
    replies = [
        ("gemini", generated(groundingMetadata={"webSearchQueries": [said], "retrievalQueries": [said]})),
        ("gemini", generated(usage={"serviceTier": said, "trafficType": said})),
        ("anthropic", message(usage={"inference_geo": said}, stop_reason="refusal", stop_details={"category": said})),
        ("anthropic", message({"type": "server_tool_use", "name": said})),
        ("interactions", interaction(grounding_tool_count=[{"type": said, "count": 1}])),
        ("responses", response({"type": "web_search_call", "action": {"type": said, "query": said}})),
        ("chat", chat() | {"system_fingerprint": said}),
        ("cohere", json.loads(json.dumps(EXCHANGES["cohere"].reply).replace("Done.", said)) | {"finish_reason": said}),
    ]
    for api, reply in replies:
        provider.play(plain(reply, x_gemini_service_tier=said, x_litellm_cache_key=said, x_litellm_response_cost=said))
        httpx2.post(provider.url + EXCHANGES[api].path, json=EXCHANGES[api].request)
    assert len(recorded()) == len(replies)
    assert_no_marker(stored_bytes(data_dir))
