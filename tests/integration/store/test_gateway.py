"""Who may read and write what, and how data is freed: the real engine and gateway, on each kind of store."""

import asyncio
import json
import re
from contextlib import suppress
from unittest.mock import create_autospec

import pytest
from aiohttp.test_utils import TestClient, TestServer
from tests.waiting import until
from yarl import URL

from towline.data import encoded
from towline.protocol import limits, wire
from towline.resources.node import Record
from towline.store import cache, layout
from towline.version import VERSION
from towline_operator.core.model import events
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Records, Unavailable, Workers
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.app import make_app
from towline_operator.store import open_store
from towline_operator.store.base import NoSuchObject, StoreError, StoreFull, read_whole

DATA = b"listed in spec.uploads"
NAME = layout.object_name(encoded.digest_of(DATA))
KEYS = AccessKeys(b"secret")
OURS, SIBLING, THEIRS = (
    events.DispatchRef(namespace, uid, uid)
    for namespace, uid in [("a", "uid"), ("a", "uid-2"), ("b", "uid-3")]
)


def client_of(dispatch):
    return {layout.KEY_HEADER: KEYS.key_for(dispatch)}


def worker_in(namespace):
    return {"Authorization": f"Bearer token-{namespace}"}


def key_of(dispatch):
    return layout.prefix(dispatch.namespace, dispatch.uid) + NAME


async def authenticate(token):
    return events.Key(token.removeprefix("token-"), "worker") if token.startswith("token-") else None


@pytest.fixture
def store(backing):
    return open_store(backing.url)


@pytest.fixture
async def engine(store):
    records, workers = create_autospec(Records, instance=True), create_autospec(Workers, instance=True)
    records.read_nodes.return_value = []
    engine = Engine(records, workers, store, epoch=1, access=lambda _: None)
    spec = {"tasks": [{"name": "t", "command": ["true"]}], "uploads": [encoded.digest_of(DATA)]}
    for dispatch in (OURS, SIBLING, THEIRS):
        own = {} if dispatch is SIBLING else {"cacheToken": encoded.digest_of(dispatch.uid.encode())}
        engine.submit(events.DispatchSeen(dispatch, spec | own, {"phase": "Succeeded"}))
    running = asyncio.create_task(engine.run())
    await until(engine.accepting_workers.is_set)
    yield engine
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


@pytest.fixture
async def ask(engine, store):
    async with TestClient(TestServer(make_app(engine, store, authenticate, KEYS))) as client:

        async def ask(method, path, headers, **options):
            url = path if path.startswith("/v1/") else layout.route(OURS.namespace, OURS.uid) + path
            async with client.request(method, URL(url, encoded=True), headers=headers, **options) as response:
                return response.status, await response.read()

        yield ask


async def test_data_is_open_only_to_its_dispatchs_key_and_its_namespaces_workers(ask, backing):
    routes = [
        ("PUT", f"/data/{NAME}", {"data": DATA}),
        ("GET", f"/data/{NAME}", {}),
        ("GET", "/data?prefix=objects/", {}),
        ("POST", "/logs", {"json": [NAME]}),
    ]
    strangers = [
        ({}, 401),
        ({"Authorization": "Bearer forged"}, 401),
        ({layout.KEY_HEADER: "é"}, 403),
        ({layout.KEY_HEADER: ""}, 403),
        (client_of(SIBLING), 403),
        (worker_in("b"), 403),
    ]
    for headers, status in strangers:
        for method, path, options in [*routes, ("GET", "/explain?task=t", {})]:
            assert (await ask(method, path, headers, **options))[0] == status, (headers, path)
    assert backing.keys() == []
    for headers in (client_of(OURS), worker_in("a")):
        answers = [await ask(method, path, headers, **options) for method, path, options in routes]
        as_log = DATA + b"\n"  # the gateway ends each log chunk with a newline
        assert answers == [(204, b""), (200, DATA), (200, f'["{NAME}"]'.encode()), (200, as_log)]


def every_route(app):
    """Each with a path that names an object of a Dispatch that exists."""
    parts = {"namespace": OURS.namespace, "uid": OURS.uid}
    for route in app.router.routes():
        yield (
            route.method,
            re.sub(r"{(\w+)}", lambda part: parts.get(part[1], NAME), route.resource.canonical),
        )


@pytest.mark.parametrize("backing", ["directory"], indirect=True)
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer forged"}, client_of(SIBLING)])
async def test_every_route_but_the_health_check_refuses_a_stranger(engine, store, headers):
    app = make_app(engine, store, authenticate, KEYS)
    async with TestClient(TestServer(app)) as client:
        answers = {
            route: (await client.request(*route, headers=headers)).status for route in every_route(app)
        }
        assert await (await client.get(wire.HEALTH_ROUTE)).json() == {"version": VERSION}
    del answers["GET", wire.HEALTH_ROUTE], answers["HEAD", wire.HEALTH_ROUTE]
    assert ("GET", wire.LINK_ROUTE) in answers
    assert {route: status for route, status in answers.items() if status not in (401, 403)} == {}


@pytest.mark.parametrize("backing", ["directory"], indirect=True)
async def test_an_operator_that_may_have_a_successor_tells_workers_nothing(engine, store):
    leading, worker = True, events.Key("a", "worker")
    engine.submit(events.WorkerSeen(worker, pool="pool", revision="", dedicated=False))
    app = make_app(engine, store, authenticate, KEYS, lambda: leading)
    async with TestClient(TestServer(app), headers=worker_in("a")) as client:
        socket = await client.ws_connect(wire.LINK_ROUTE)
        await socket.send_bytes(wire.encode([wire.Hello(protocol=wire.PROTOCOL, epoch=0, slots=1)]))
        assert isinstance(wire.decode_to_worker(await socket.receive_bytes())[0], wire.Welcome)

        leading = False
        engine.links[worker].send([wire.Assign("1-1", OURS.uid, 0, attempt=1)])
        assert [
            frame.data async for frame in socket if isinstance(frame.data, bytes) and b"Assign" in frame.data
        ] == []
        assert {(await client.request(*route)).status for route in every_route(app)} == {503}


async def test_a_worker_cannot_reach_another_namespace_by_a_dispatchs_uid(ask):
    locate = f"{wire.LOCATE_ROUTE}?dispatch={OURS.uid}&name={NAME}&method=PUT"
    assert (await ask("GET", locate, worker_in("a")))[0] == 200
    assert (await ask("GET", locate, worker_in("b")))[0] == 404
    assert (await ask("GET", locate, client_of(OURS)))[0] == 401
    assert (await ask("PUT", f"{layout.route('b', OURS.uid)}/data/{NAME}", worker_in("b"), data=DATA))[
        0
    ] == 404


async def test_a_client_uploads_only_what_the_spec_lists(ask, backing):
    for name in (layout.object_name(encoded.digest_of(b"other")), layout.log_name(0, 1, "worker")):
        status, text = await ask("PUT", f"/data/{name}", client_of(OURS), data=b"other")
        assert (status, b"spec.uploads" in text) == (403, True)
    assert backing.keys() == []


@pytest.mark.parametrize("size", [0, 12 * limits.MIB])  # the second goes to a bucket in parts
async def test_bytes_with_a_wrong_digest_are_not_stored(ask, backing, size):
    async def body():
        yield bytes(size)

    status, text = await ask("PUT", f"/data/{NAME}", client_of(OURS), data=body())
    assert (status, b"digest" in text, backing.keys()) == (400, True, [])
    assert (await ask("GET", f"/data/{NAME}", client_of(OURS)))[0] == 404


async def test_a_name_cannot_lead_to_another_dispatch(ask, store):
    await store.put(key_of(SIBLING), DATA)
    name = f"../{SIBLING.uid}/{NAME}"
    assert (await ask("GET", f"/data/{name.replace('/', '%2F')}", client_of(OURS)))[0] == 400
    assert (await ask("GET", "/data?prefix=../", client_of(OURS)))[0] == 400
    for body in ([name], [1], 1):
        assert (await ask("POST", "/logs", client_of(OURS), json=body))[0] == 400


async def test_deleting_a_dispatch_frees_its_data_and_no_others(engine, store, backing, ask):
    for dispatch in (OURS, SIBLING):
        await store.put(key_of(dispatch), DATA)
    engine.submit(events.DispatchDeleted(OURS.uid))
    await until(lambda: backing.keys() == [key_of(SIBLING)])
    assert (await ask("PUT", f"/data/{NAME}", worker_in("a"), data=DATA))[0] == 404


async def test_a_sweep_frees_what_was_deleted_while_the_operator_was_away(engine, store, backing):
    async def unknown():
        raise Unavailable("the API server is away")

    async def live():
        return {SIBLING.uid}

    for dispatch in (OURS, SIBLING, THEIRS):
        await store.put(key_of(dispatch), DATA)
    await engine.sweep(unknown)
    assert len(backing.keys()) == 3
    await engine.sweep(live, only=[OURS.namespace])
    assert backing.keys() == [key_of(SIBLING), key_of(THEIRS)]
    await engine.sweep(live)
    assert backing.keys() == [key_of(SIBLING)]


async def test_a_copy_outlives_its_source(store):
    with pytest.raises(NoSuchObject):
        await store.copy(key_of(OURS), key_of(SIBLING))
    await store.put(key_of(OURS), DATA)
    await store.copy(key_of(OURS), key_of(SIBLING))
    await store.delete(layout.prefix(OURS.namespace, OURS.uid))
    assert await read_whole(store, key_of(SIBLING)) == DATA


async def test_a_store_that_is_away_is_not_taken_for_an_empty_one(store, backing, ask):
    backing.go_away()
    try:
        for method, path in [
            ("GET", f"/data/{NAME}"),
            ("PUT", f"/data/{NAME}"),
            ("GET", "/data?prefix=logs/"),
        ]:
            status, text = await ask(method, path, client_of(OURS), data=DATA if method == "PUT" else None)
            assert (status, b"cannot be" in text) == (503, True), (method, path, text)
    finally:
        backing.come_back()


@pytest.mark.parametrize("backing", ["bucket"], indirect=True)
async def test_a_bucket_at_its_quota_is_full(store, backing):
    backing.fill()
    with pytest.raises(StoreFull, match="is full"):
        await store.put(key_of(OURS), DATA)


@pytest.mark.parametrize("backing", ["bucket"], indirect=True)
async def test_a_misconfigured_bucket_is_explained(backing, monkeypatch):
    with pytest.raises(StoreError, match="bucket does not exist"):
        await open_store("s3://misspelt").put(key_of(OURS), DATA)
    with pytest.raises(StoreError, match="bucket does not exist"):
        await read_whole(open_store("s3://misspelt"), key_of(OURS))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="signature"):
        await open_store(backing.url).put(key_of(OURS), DATA)


async def test_a_reader_lists_its_namespaces_cache_and_only_a_dispatchs_creator_clears_it(ask, store):
    for namespace, task in (("a", "one"), ("a", "two"), ("b", "theirs")):
        entry = cache.Entry(at=1, expires=2**33, objects=[], record=Record(phase="Succeeded"), task=task)
        await store.put(layout.cache_prefix(namespace, task) + cache.ENTRY, entry.to_text().encode())

    async def listed(dispatch):
        _, body = await ask(
            "GET", layout.route(dispatch.namespace, dispatch.uid) + "/cache", client_of(dispatch)
        )
        return sorted(each["task"] for each in json.loads(body))

    async def clear(dispatch, headers, **body):
        return await ask(
            "POST", layout.route(dispatch.namespace, dispatch.uid) + "/cache/clear", headers, json=body
        )

    assert [(await ask("GET", "/cache", each))[0] for each in ({}, client_of(THEIRS), worker_in("b"))] == [
        401,
        403,
        403,
    ]
    refused = [
        await clear(
            OURS, client_of(OURS), token=encoded.digest_of(OURS.uid.encode())
        ),  # all that a reader sees
        await clear(OURS, client_of(OURS), token=THEIRS.uid),
        await clear(OURS, client_of(THEIRS), token=OURS.uid),
        await clear(SIBLING, client_of(SIBLING), token=""),
        await clear(OURS, client_of(OURS)),
    ]
    assert [status for status, _ in refused] == [403, 403, 403, 403, 400]
    assert await listed(SIBLING) == ["one", "two"]
    assert await clear(OURS, client_of(OURS), token=OURS.uid, task="one") == (200, b'{"removed": 1}')
    assert await listed(OURS) == ["two"]
    await clear(OURS, client_of(OURS), token=OURS.uid)
    assert (await listed(OURS), await listed(THEIRS)) == ([], ["theirs"])
