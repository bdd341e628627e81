"""One Dispatch does not take the operator down, by a bug that it brings out or by its size."""

import asyncio
import threading
from contextlib import suppress
from unittest.mock import AsyncMock, Mock

import pytest

from towline.local.home import Home
from towline.protocol import wire
from towline.resources.dispatch import Access
from towline_operator.core.model import events
from towline_operator.core.runs import building, release
from towline_operator.engine import archiving
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Unavailable
from towline_operator.local.records import LocalRecords
from towline_operator.store.directory import DirectoryStore

LARGE = {"tasks": [{"name": f"t{number}", "call": "a:b", "when": False} for number in range(1001)]}


async def operate(home, epoch, names=("bad", "good")):
    """One life of an operator. The tasks are all left out, so it starts no worker."""
    records = LocalRecords(home, lambda event: engine.submit(event), lambda _: None)
    store, access = DirectoryStore(home.store), Access(url="", key="")
    engine = Engine(records, AsyncMock(), store, epoch=epoch, access=lambda _: access)
    for name in names:
        await records.start_reporting(name)
    running = asyncio.create_task(engine.run())
    while not running.done() and len(engine.core.state.finished) < len(names):
        await asyncio.sleep(0.005)
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


async def test_a_dispatch_that_stops_the_operator_twice_fails_and_the_others_finish(tmp_path, monkeypatch):
    real = release.release
    monkeypatch.setattr(
        release, "release", lambda state, node: 1 / (node.task.name != "bad") and real(state, node)
    )
    home = Home(tmp_path)
    for name in ("bad", "good"):
        home.add({"uid": name, "name": name}, {"tasks": [{"name": name, "call": "a:b", "when": False}]}, [])

    def status(name):
        return home.dispatches(name=name)[0]["status"]

    for epoch, phase in ((1, "Running"), (2, "Failed")):
        with pytest.raises(ZeroDivisionError):
            await operate(home, epoch)
        assert (status("bad")["phase"], status("bad")["operatorFaults"]) == (phase, epoch)
    await operate(home, 3)
    assert status("good")["phase"] == "Succeeded"
    assert status("bad")["error"]["reason"] == "OperatorFault"
    assert "ZeroDivisionError" in status("bad")["message"]


@pytest.mark.parametrize("request_name", ["read_nodes", "write_node"])
async def test_a_fault_in_a_request_counts_against_its_dispatch(tmp_path, monkeypatch, request_name):
    real = getattr(LocalRecords, request_name)

    async def broken(records, subject):
        return 1 / (getattr(subject, "dispatch", subject).name != "bad") and await real(records, subject)

    monkeypatch.setattr(LocalRecords, request_name, broken)
    home = Home(tmp_path)
    for name in ("bad", "good"):
        home.add({"uid": name, "name": name}, {"tasks": LARGE["tasks"][:1]}, [])
    for epoch in (1, 2):
        with pytest.raises(ZeroDivisionError):
            await operate(home, epoch)
    await operate(home, 3)
    bad, good = (home.dispatches(name=name)[0]["status"] for name in ("bad", "good"))
    assert (bad["error"]["reason"], good["phase"]) == ("OperatorFault", "Succeeded")


async def test_a_fault_in_archiving_does_not_stop_the_operator(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(archiving, "archive_nodes", AsyncMock(side_effect=ZeroDivisionError))
    engine = Engine(AsyncMock(), AsyncMock(), DirectoryStore(tmp_path), epoch=1, access=Mock())
    await engine._archive(Mock())
    assert "is not archived" in caplog.text


async def test_a_request_that_keeps_failing_shows_in_the_status_until_it_succeeds(tmp_path, monkeypatch):
    (home := Home(tmp_path)).add({"uid": "run", "name": "run"}, {"tasks": LARGE["tasks"][:1]}, [])
    real = LocalRecords.read_nodes

    def status():
        return home.dispatches(name="run")[0]["status"] or {}

    async def read_nodes(records, dispatch):
        if status().get("message") != "the operator cannot load run: dispatchnodes is forbidden":
            raise Unavailable("dispatchnodes is forbidden")
        return await real(records, dispatch)

    monkeypatch.setattr(LocalRecords, "read_nodes", read_nodes)
    async with asyncio.timeout(30):
        await operate(home, 1, ["run"])
    assert (status()["phase"], status().get("message")) == ("Succeeded", None)


@pytest.mark.parametrize("turn", [{}, {"concurrencyKey": "key"}], ids=["at once", "in its turn"])
async def test_the_operator_goes_on_answering_while_it_builds_a_large_graph(tmp_path, monkeypatch, turn):
    real, loop, answered = building.build, asyncio.get_running_loop(), threading.Event()

    def build(*arguments):
        loop.call_soon_threadsafe(answered.set)
        yield from real(*arguments)
        assert answered.wait(30), "the event loop stands still"

    monkeypatch.setattr(building, "build", build)
    (home := Home(tmp_path)).add({"uid": "large", "name": "large"}, LARGE | turn, [])
    await operate(home, 1, ["large"])
    assert home.dispatches(name="large")[0]["status"]["phase"] == "Succeeded"


async def test_a_worker_that_connects_again_during_a_build_gets_nothing_meant_for_its_old_link(
    tmp_path, monkeypatch
):
    """It would start tasks that its second Hello does not list, and so they would be assigned again."""
    worker, old, new = events.Key("local", "worker"), Mock(), Mock()
    loop, real_submit, real_build, engines = asyncio.get_running_loop(), Engine.submit, building.build, []

    def connect(link):
        engines[0].links[worker] = link
        engines[0].submit(events.WorkerSaid(worker, [wire.Hello(wire.PROTOCOL, slots=1)]))

    def submit(engine, event):
        real_submit(engine, event)
        if isinstance(event, events.DispatchLoaded):  # so that one step greets the worker and builds
            engines.append(engine)
            engine.submit(events.WorkerSeen(worker, "default", "", False, "host"))
            connect(old)

    def build(*arguments):
        loop.call_soon_threadsafe(connect, new)  # before the loop hears that the step is over
        return real_build(*arguments)

    monkeypatch.setattr(Engine, "submit", submit)
    monkeypatch.setattr(building, "build", build)
    (home := Home(tmp_path)).add({"uid": "large", "name": "large"}, LARGE, [])
    await operate(home, 1, ["large"])
    sent = [message for call in new.send.call_args_list for message in call.args[0]]
    assert sum(isinstance(message, wire.Welcome) for message in sent) == 1
