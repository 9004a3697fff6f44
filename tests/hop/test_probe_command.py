from support import turnmeter
from support.catalogs import serving


def test_a_server_that_speaks_no_mcp_gets_one_line():
    with serving(lambda request: {"hello": "world"}) as server:
        done = turnmeter("probe", server.url, "ping", "-n", 1, status=2)
    assert done.stderr.startswith("Error: The probe failed")
    assert len(done.stderr.splitlines()) == 1
