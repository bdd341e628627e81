import pytest
from tests.unit.kube.api_server import review_of

from towline.protocol import wire
from towline_operator.core.model.events import Key
from towline_operator.engine.platform import Unavailable
from towline_operator.kube import tokens
from towline_operator.kube.tokens import TokenReviewer


@pytest.fixture
def reachable():
    return []


@pytest.fixture
def reviewer(client, reachable):
    return TokenReviewer(client, reachable.append)


async def test_a_pods_token_is_reviewed_once_for_the_workers_audience(reviewer, api_server):
    api_server.reviews["t"] = review_of("w", "u")
    assert [await reviewer.review("t") for _ in range(2)] == [(Key("team", "w"), "u")] * 2
    assert api_server.requests == [("POST", {"spec": {"token": "t", "audiences": [wire.TOKEN_AUDIENCE]}})]


async def test_a_revoked_token_stops_working_when_its_review_expires(reviewer, api_server, monkeypatch):
    monkeypatch.setattr(tokens, "_CACHE_SECONDS", 0)
    api_server.reviews["t"] = review_of("w", "u")
    assert await reviewer.review("t")
    api_server.reviews.clear()
    assert await reviewer.review("t") is None


@pytest.mark.parametrize(
    "review",
    [
        review_of("w", "u") | {"authenticated": False},
        review_of("w", "u", audience="https://kubernetes.default.svc"),
        review_of("w", "u", user="alice"),
        review_of("w", "u") | {"user": {"username": "system:serviceaccount:team:default"}},
    ],
    ids=["invalid", "another audience", "a person", "bound to no pod"],
)
async def test_any_other_token_is_rejected_and_not_remembered(reviewer, api_server, review):
    api_server.reviews["t"] = review
    assert await reviewer.review("t") is None
    api_server.reviews["t"] = review_of("w", "u")
    assert await reviewer.review("t")


async def test_a_malformed_token_costs_no_request(reviewer, api_server):
    assert (await reviewer.review(""), await reviewer.review("é"), api_server.requests) == (None, None, [])


async def test_an_outage_is_reported_and_is_not_a_rejection(reviewer, api_server, reachable):
    api_server.failing = {"POST"}
    with pytest.raises(Unavailable, match="etcd is down"):
        await reviewer.review("t")
    assert reachable == [False]
