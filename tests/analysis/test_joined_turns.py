"""A turn that another service carries on."""

import json

import pytest
from support import sql
from support import turnmeter as command
from support.clients import ask, openai_client

import turnmeter


@pytest.fixture
def call(provider, recorded):
    client = openai_client(provider)
    return lambda: ask(client)


def turns():
    rows = sql("""
        SELECT own.turn_name, around.turn_name AS parent, own.calls
        FROM turns AS own LEFT JOIN turns AS around ON around.turn_id = own.parent_turn_id
    """)
    return sorted(tuple(row.values()) for row in rows)


def shown(*turn_id):
    [turn] = json.loads(command("show", "--json", *turn_id).stdout)["tables"]["turn"]["rows"]
    return turn["turn_name"], turn["calls"], turn["ending"]


def test_a_nested_turn_rolls_up_through_every_service_that_joins_it(call):
    with turnmeter.turn("answer") as outer, turnmeter.turn("research") as inner:
        call()
        outer_id, inner_id, link = outer.id, inner.id, inner.link
    with turnmeter.turn(join=link), turnmeter.turn("search") as remote:
        link = remote.link
    with turnmeter.turn(join=link):
        call()
    assert turns() == [("answer", None, 2), ("research", "answer", 2), ("search", "research", 1)]
    assert (shown(outer_id), shown(inner_id)) == (("answer", 2, "returned"), ("research", 2, "returned"))


def test_a_joined_turn_is_no_part_of_the_turn_that_is_open_but_keeps_to_its_budget(call):
    with turnmeter.turn("answer") as opened:
        call()
        link = opened.link
    with pytest.raises(turnmeter.BudgetExceeded), turnmeter.turn("request", max_calls=1), turnmeter.turn(join=link):
        call(), call()
    assert turns() == [("answer", None, 2), ("request", None, 0)]


def test_the_receipt_of_a_nested_turn_that_was_joined_by_its_id_is_whole(call):
    with turnmeter.turn("answer"), turnmeter.turn("research") as inner:
        call()
        inner_id = inner.id
    with turnmeter.turn(join=inner_id):
        call()
    assert shown() == shown(inner_id) == ("research", 2, "returned")


@pytest.mark.parametrize("link", ["a~a", "~a~", "a"])
def test_a_garbled_link_counts_a_call_once(call, link):
    with turnmeter.turn("answer", join=link):
        call()
    assert sql("SELECT turn_id, calls FROM turns") == [{"turn_id": "a", "calls": 1}]
