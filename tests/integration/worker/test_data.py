"""Large values, the cache, and output."""

import asyncio

import pytest
from tests.integration.worker.scripted import DISPATCH
from tests.waiting import until

from towline.data import encoded
from towline.protocol import limits, wire
from towline.store import layout


def digest_in(text):
    (digest,) = encoded.stored_objects(text)
    return digest


def downloads(operator):
    return [name.removeprefix("objects/") for method, _, name in operator.transfers if method == "GET"]


async def length_of(operator, text):
    return await operator.run("builtins:len", {"$from": "up"}, inputs={"up": text})


async def test_a_large_result_is_stored_for_each_dispatch_and_kept_in_the_cache(linked):
    size = 3 * limits.MIB
    await linked.define()
    await linked.define(dispatch="other")
    text = (await linked.outcome(await linked.assign("builtins:bytes", size))).result
    assert linked.decode(text) == bytes(size)
    assert linked.seen(wire.Cached, added=[digest_in(text)])
    assert await length_of(linked, text) == size
    assert await linked.run("builtins:bytes", size, dispatch="other") == bytes(size)
    assert downloads(linked) == []


async def test_an_item_fetches_only_its_own_part(linked):
    await linked.define()
    items = linked.store([bytes([n]) * 10_000 for n in range(5)], split=True)
    assert await linked.run("builtins:max", {"$item": "value"}, items=items, assign={"index": 3}) == 3
    assert len(downloads(linked)) == 1


async def test_the_objects_of_a_fan_in_are_fetched_side_by_side(linked):
    await linked.define()
    linked.rendezvous = asyncio.Barrier(3)
    items = linked.store([letter * 10_000 for letter in "abc"], split=True)
    assert await length_of(linked, items) == 3
    inputs = {letter: linked.store(letter * 10_000) for letter in "xyz"}
    assert await linked.run("builtins:len", [{"$from": name} for name in inputs], inputs=inputs) == 3
    assert len(downloads(linked)) == 6


async def test_the_cache_drops_what_was_used_least_recently_but_nothing_in_use(operator):
    await operator.start_agent(TOWLINE_CACHE_BYTES=25_000)
    await operator.define()
    a, b, c = (operator.store(letter * 10_000) for letter in "abc")
    for text in (a, b, a, c, a):
        await length_of(operator, text)
    assert downloads(operator) == [digest_in(text) for text in (a, b, c)]
    assert [each for cached in operator.seen(wire.Cached) for each in cached.removed] == [digest_in(b)]
    assert await length_of(operator, operator.store("x" * 100_000)) == 100_000
    await operator.go_away()
    assert (await operator.come_back()).cached == []


async def test_a_damaged_or_missing_object_is_a_clear_failure(linked):
    await linked.define()
    text = linked.store("x" * 10_000)
    key = DISPATCH, layout.object_name(digest_in(text))
    linked.objects[key] = b'"other"'
    damaged = await linked.failure("builtins:len", {"$value": text})
    del linked.objects[key]
    missing = await linked.failure("builtins:len", {"$value": text})
    assert (damaged.reason, missing.reason) == ("BadInput", "BadInput")
    assert "does not match its digest" in damaged.message
    assert "404" in missing.message


async def test_a_full_store_delays_a_result_but_not_the_slot(linked):
    await linked.define()
    linked.store_status = 507
    large = await linked.assign("builtins:bytes", 100_000)
    assert "the store is full" in (await linked.expect(wire.Stalled, id=large)).reason
    assert await linked.run("builtins:abs", -1) == 1
    assert not linked.seen(wire.Finished)
    linked.store_status = None
    assert await linked.result(large) == bytes(100_000)
    assert linked.seen(wire.Stalled, id=large, reason=None)


async def test_an_input_is_waited_for_while_the_store_is_away(linked):
    await linked.define()
    linked.store_status = 503
    assignment = await linked.assign("builtins:len", {"$value": linked.store("x" * 10_000)})
    await linked.expect(wire.Stalled, id=assignment)
    linked.store_status = None
    assert await linked.result(assignment) == 10_000


async def test_an_upload_ends_when_it_is_cancelled_or_its_dispatch_is_gone(linked):
    await linked.define()
    linked.store_status = 507
    assignment = await linked.assign("builtins:bytes", 100_000)
    await linked.expect(wire.Stalled, id=assignment)
    await linked.send(wire.Cancel([assignment]))
    assert (await linked.outcome(assignment)).failure.reason == "Cancelled"
    linked.store_status = 404
    assert (await linked.failure("builtins:bytes", 100_000)).reason == "BadResult"


async def test_a_bucket_is_used_without_the_token(linked):
    linked.locate = lambda dispatch, name: f"{linked.url}/bucket/{dispatch}/{name}?signature=a%2Fb"
    await linked.define()
    assert await linked.run("builtins:str.upper", {"$value": linked.store("x" * 10_000)}) == "X" * 10_000


async def test_a_local_store_is_used_through_its_files(linked, tmp_path):
    store = tmp_path / "the store%20"
    linked.locate = lambda _, name: (store / name).as_uri()
    await linked.define("def shout(text):\n    print('working')\n    return text.upper()")
    given, data = encoded.store_if_large(encoded.dumps("x" * 10_000))
    (store / "objects").mkdir(parents=True)
    (store / "objects" / digest_in(given)).write_bytes(data)
    text = (await linked.outcome(await linked.assign("shout", {"$value": given}))).result
    assert (store / "objects" / digest_in(text)).read_text() == encoded.dumps("X" * 10_000)
    assert ["working" in path.read_text() for path in (store / "logs/0").iterdir()] == [True]


async def test_all_output_is_stored_in_order_before_the_outcome(linked):
    await linked.define("""
        import ctypes, os, subprocess, sys

        def talk():
            print("python é")
            print("error", file=sys.stderr)
            subprocess.run(["echo", "child"])
            ctypes.CDLL(None).puts(b"c")
            os.write(1, b"\\xff\\n")
            print("no newline", end="")
    """)
    await linked.run("builtins:int")
    assert linked.transfers == []
    await linked.run("talk", assign={"index": 4, "attempt": 2})
    assert linked.log() == "python é\nerror\nchild\nc\n\ufffd\nno newline"
    assert {(entry.task, entry.attempt, entry.index) for entry in linked.log_entries()} == {("My task", 2, 4)}


async def test_of_a_flood_of_output_the_beginning_and_the_end_are_kept(linked):
    await linked.define("def flood():\n    print('first', 'x' * 30_000_000, 'last')")
    await linked.run("flood")
    head, note, tail = linked.log().split("\n", 2)
    assert (head[:5], len(head)) == ("first", limits.LOG_HEAD_BYTES)
    assert (tail[-5:], len(tail)) == ("last\n", limits.LOG_TAIL_BYTES)
    assert f"{30_000_012 - len(head) - len(tail):,} bytes" in note


async def test_the_output_of_many_items_is_gathered_into_few_objects(linked):
    await linked.define()
    linked.store_status = 503
    ids = [await linked.assign("builtins:print", {"$item": "index"}, assign={"index": n}) for n in range(20)]
    await linked.run("builtins:int", node=1)
    linked.store_status = None
    for each in ids:
        await linked.outcome(each)
    assert {entry.index: entry.text for entry in linked.log_entries()} == {n: f"{n}\n" for n in range(20)}
    assert len(linked.transfers) <= 2


@pytest.mark.parametrize("status", [507, 404])
async def test_a_store_that_takes_no_output_does_not_cost_the_outcome(operator, status):
    await operator.start_agent(TOWLINE_GRACE_SECONDS=0.02)
    await operator.define()
    operator.store_status = status
    assert await operator.run(command=["echo", "hello"]) == "hello"
    operator.store_status = None
    await operator.assign(command=["sh", "-c", "echo later; sleep 600"])
    assert await until(operator.log) == "later\n"
