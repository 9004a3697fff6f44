import gzip
import os

import pytest
from support import turnmeter
from support.events import call, query, write
from support.serving import serving

TOKEN = "a-token-for-this-test"
PATHS = ["/", "/cost", "/turn/t1", "/metrics", "/plotly.min.js", "/v1/traces", "/nowhere"]


def test_by_default_it_answers_only_on_loopback_and_to_its_own_names():
    write(call())
    with serving("--allow-host", "Meter.example") as client:
        assert client.base_url.host == "127.0.0.1"
        for host in ("localhost:9", "127.0.0.1", "[::1]:80", "meter.example:443"):
            assert client.get("/metrics", headers={"Host": host}).status_code == 200, host
        for host in ("other.example", "localhost.other.example", "localhost:1@other.example", "192.0.2.1", ""):
            assert {client.get(path, headers={"Host": host}).status_code for path in PATHS} == {400}, host
        assert client.post("/v1/traces", json={}, headers={"Origin": "https://other.example"}).status_code == 403
        assert client.post("/v1/traces", json={}).status_code == 200


def test_a_token_guards_every_route():
    write(call())
    with serving(TURNMETER_TOKEN=TOKEN) as client:
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !!!", TOKEN):
            assert {client.get(path, headers={"Authorization": wrong}).status_code for path in PATHS} == {401}, wrong
        assert client.post("/v1/traces", json={}).status_code == 401
        assert client.post("/v1/traces", json={}, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get("/", auth=("anyone", TOKEN)).status_code == 200


@pytest.mark.parametrize(("host", "token", "said"), [("0.0.0.0", "", "needs a token"), ("127.0.0.1", "short", "16")])
def test_it_will_not_start_without_a_sound_token(host, token, said):
    environment = os.environ | {"TURNMETER_TOKEN": token}
    assert said in turnmeter("serve", "--host", host, "--port", 0, status=2, env=environment).stderr


def test_a_port_in_use_is_explained():
    with serving() as client:
        assert "--port" in turnmeter("serve", "--port", client.base_url.port, status=2).stderr


def test_filters_are_values_and_never_sql():
    name = "o'brien' OR '1'='1 $x"
    write(call(agent=name, labels={name: "a"}), call(agent="other", turn_id="t2"), call(agent="other", turn_id="t3"))
    with serving() as client:
        assert "<dt>calls</dt><dd>1</dd>" in client.get("/", params={"agent": name}).text
        for field in ("model", "run"):
            assert "Nothing matches" in client.get("/", params={field: name}).text
        assert "Nothing matches" in client.get("/", params={"label": f"{name}={name}"}).text
        assert client.get("/cost", params={"by": f"label:{name}"}).status_code == 200
        assert client.get(f"/turn/{name}").status_code == 404
        assert client.get("/sql").status_code == 404
        for bad in ({"since": "yesterday-ish"}, {"by": "1; select 1"}, {"label": "no-equals"}):
            answer = client.get("/", params=bad)
            assert (answer.status_code, "cannot be used" in answer.text) == (400, True)


def test_a_body_that_unpacks_past_the_limit_is_refused_and_a_span_is_taken():
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "sent-by-otlp"}
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat"}
    span |= {"startTimeUnixNano": str(1780 * 10**15), "endTimeUnixNano": str(1780 * 10**15 + 10**9)}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    packed = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    with serving() as client:
        huge = gzip.compress(b" " * 200 * 2**20, 1)
        assert client.post("/v1/traces", content=huge, headers=packed).status_code == 413
        client.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).raise_for_status()
        client.get("/")
        assert "sent-by-otlp" in client.get("/cost").text
    assert query("SELECT count(*) AS calls FROM calls") == [{"calls": 1}]
