"""A worker of an earlier release finishes its tasks under this operator, which finds that release's records.

The worker is played from `conversation.jsonl`, in plain data, so nothing of today's protocol goes into it.
"""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import msgspec
import pytest
from tests.integration.upgrade import WORKER, MockApi, messages_and_fields, operator, plain
from tests.waiting import until

from towline.protocol import limits, wire
from towline.resources.dispatch import Dispatch
from towline.resources.node import Node
from towline.resources.pool import WorkerPool

SAMPLE = Path(__file__).with_name("formats") / "v1" / "upgrade"
LINES = [json.loads(line) for line in (SAMPLE / "conversation.jsonl").read_text().splitlines()]
HELLO, *SAID = [line["worker"] for line in LINES if "worker" in line]
HEARD = [line["operator"] for line in LINES if "operator" in line]
RESULT = [5, True, True, "twice", "[1, 4, 9]"]
LATER = {"addedLater": {"by": ["a later release"]}}


@pytest.fixture
def api():
    return MockApi(json.loads((SAMPLE / "objects.json").read_text()))


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(SAMPLE / "store", tmp_path / "store"))


@asynccontextmanager
async def linked(url):
    async with aiohttp.ClientSession() as session:
        headers = {"Authorization": "Bearer token"}
        async with session.ws_connect(url + "/v1/link", headers=headers) as link:
            yield link


def identity(message):
    return [message.get(key) for key in ("_", "node", "index", "attempt")]


async def replay(link, extra):
    """Answers each assignment as the recorded worker did. Gives what the operator has sent, up to the end."""

    async def say(*messages):
        await link.send_bytes(msgspec.msgpack.encode([each | extra for each in messages]))

    def about(id):
        return [each for each in SAID if each.get("id") == id]

    heard = []
    await say(HELLO | {"holdings": [each | extra for each in HELLO["holdings"]]})
    await say(*(each for each in SAID if "id" not in each))
    while ["Forget", None, None, None] not in map(identity, heard):
        for message in plain(await link.receive_bytes(timeout=30)):
            heard.append(message)
            if message["_"] == "Counted":  # the task that asked has waited for this
                await say(*(each for held in HELLO["holdings"] for each in about(held["id"])))
            if message["_"] == "Assign":
                (recorded,) = (each for each in HEARD if identity(each) == identity(message))
                await say(*(each | {"id": message["id"]} for each in about(recorded["id"])))
    return heard


def holds(now, then):
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in then)
    return now == then


@pytest.mark.parametrize("extra", [{}, LATER], ids=["as recorded", "with unknown fields"])
async def test_the_recorded_worker_finishes_the_recorded_run(api, store, extra):
    for body in api.objects.values():
        body["status"] |= extra
    async with operator(api, store, 2) as (_, url), linked(url) as link:
        heard = await replay(link, extra)
    assert json.loads(api.status["result"]) == RESULT
    assigned = [[identity(each) for each in sent if each["_"] == "Assign"] for sent in (heard, HEARD)]
    assert sorted(assigned[0]) == sorted(assigned[1]), "what the worker held was started again"
    for then in HEARD:
        if then["_"] in ("Welcome", "DefineDispatch", "DefineTask"):
            assert any(holds(now, then) for now in heard), then
    (counted,) = (each for each in heard if each["_"] == "Counted")
    assert counted["value"] >= 1000  # beyond the block that the earlier operator had reserved


def test_no_message_or_field_of_the_protocol_has_gone_or_changed_and_new_fields_are_optional():
    now = messages_and_fields()
    for name, fields in json.loads((SAMPLE / "protocol.json").read_text()).items():
        assert fields.items() <= now[name].items(), name
        assert [new for new in now[name].keys() - fields if now[name][new].startswith("required")] == []


def test_the_recorded_objects_are_read_as_they_were_written():
    models = {"Dispatch": Dispatch, "Node": Node, "WorkerPool": WorkerPool}
    for file in ("objects.json", "finished.json"):
        for body in json.loads((SAMPLE / file).read_text()):
            read = models[body["kind"]].model_validate(body)
            assert holds(read.status.to_json(), body["status"])


async def test_the_operator_speaks_each_protocol_of_its_range(api, store, monkeypatch):
    monkeypatch.setattr(wire, "PROTOCOL", HELLO["protocol"] + 1)
    async with operator(api, store, 2) as (_, url), linked(url) as link:
        welcome, *_ = await replay(link, {})
    assert (welcome["protocol"], api.status["phase"]) == (HELLO["protocol"], "Succeeded")


@pytest.mark.parametrize("protocol", [1, 4], ids=["older", "newer"])
async def test_a_worker_outside_the_range_is_told_why_and_given_nothing(api, store, monkeypatch, protocol):
    monkeypatch.setattr(wire, "OLDEST_PROTOCOL", 2)
    monkeypatch.setattr(wire, "PROTOCOL", 3)
    async with operator(api, store, 2) as (engine, url), linked(url) as link:
        await link.send_bytes(msgspec.msgpack.encode([{"_": "Hello", "protocol": protocol, "slots": "many"}]))
        assert plain(await link.receive_bytes()) == [{"_": "Welcome", "epoch": 2, "protocol": 3}]
        assert (
            await link.receive()
        ).extra == f"the worker speaks protocol {protocol}, and the operator 2 to 3"
        assert not engine.core.state.workers[WORKER].has_connected


@pytest.mark.parametrize(
    "frame",
    [
        b"",
        b"\xc1",
        b"\x91" * 5000,
        b"\x91\x81\xa1_\xa3New",
        b"\x91\x81\xa1_\xa5Empty",
        b"\0" * (limits.MIB + 1),
    ],
    ids=["empty", "no msgpack", "deep", "unknown", "no hello", "too large"],
)
async def test_a_bad_frame_ends_its_connection_and_nothing_else(api, store, monkeypatch, frame):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limits.MIB)
    async with operator(api, store, 2) as (_, url):
        async with linked(url) as link:
            await link.send_bytes(frame)
            assert (await link.receive()).type is not aiohttp.WSMsgType.BINARY
        async with linked(url) as link:
            await replay(link, {})
    assert api.status["phase"] == "Succeeded"


def raise_version(store, digest):
    (path,) = store.rglob(digest)
    path.write_text(json.dumps({"version": 2, "laidOut": "otherwise"}))


NEWER = {
    "the code bundle": lambda api, _: api.of_kind("Dispatch")[0]["spec"]["bundle"].update(version=2),
    "the packed graph": lambda api, _: api.of_kind("Dispatch")[0]["spec"]["packedTasks"].update(version=2),
    "a segment of items' records": lambda api, store: raise_version(
        store, api.node("squares")["items"]["segment"]
    ),
    "the record of counters": lambda api, store: raise_version(store, api.status["counters"]),
    "the store": lambda _, store: (store / "v1").rename(store / "v2"),
}


@pytest.mark.parametrize(("name", "change"), NEWER.items(), ids=NEWER)
async def test_a_newer_format_fails_its_dispatch_by_name_and_nothing_is_lost(api, store, name, change):
    def kept():
        files = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
        return files, json.dumps(api.of_kind("Node"))

    async def live():
        return {api.of_kind("Dispatch")[0]["metadata"]["uid"]}

    change(api, store)
    before = kept()
    async with operator(api, store, 2) as (engine, _):
        await until(lambda: api.status["phase"] == "Failed")
        await engine.sweep(live)
    assert api.status["message"] == f"{name} has format 2, and this Towline reads up to 1; upgrade it"
    assert kept() == before


async def test_a_finished_run_with_a_status_that_cannot_be_read_is_not_run_again(api, store):
    api.status.update(phase="Succeeded", progress={"of": "a later release"})
    async with operator(api, store, 2) as (engine, _):
        assert (list(engine.core.state.finished), engine.core.state.runs) == (["dispatch-uid"], {})
