"""Holding work, giving it up, and outages of the operator."""

import signal

from tests.integration.worker.scripted import DISPATCH
from tests.waiting import until

from towline.protocol import wire

COUNTING = """
    from concurrent.futures import ThreadPoolExecutor
    from towline.context import counter

    def take(scope, times=1):
        return sorted(ThreadPoolExecutor(4).map(lambda _: counter("c", scope).next(), range(times)))
"""


async def test_hello_describes_the_worker(operator):
    hello = await operator.start_agent(TOWLINE_SLOTS=2, TOWLINE_ADDRESS="192.0.2.7")
    assert (hello.protocol, hello.slots, hello.address, hello.holdings) == (wire.PROTOCOL, 2, "192.0.2.7", [])
    assert hello.capacity["cpu"] > 0 and hello.capacity["memory"] > 0


async def test_only_what_has_not_started_is_given_up(linked, gate):
    await linked.define()
    running = await linked.assign(command=gate.command)
    revoked, cancelled, *left = [await linked.assign("builtins:abs", -n) for n in range(4)]
    await linked.send(wire.Revoke([running, revoked]), wire.Cancel([cancelled, "unknown"]))
    await linked.expect(wire.Kept, ids=[running])
    await linked.expect(wire.Released, ids=[revoked])
    await linked.expect(wire.Released, ids=[cancelled])
    gate.open()
    assert [await linked.result(each) for each in left] == [2, 3]
    assert [started.id for started in linked.seen(wire.Started)] == [running, *left]


async def test_a_task_that_races_with_its_revocation_either_runs_or_is_released(linked):
    await linked.define()
    await linked.send(wire.DefineTask(DISPATCH, 0, "t", wire.Invocation("builtins:int")))
    ids = [f"1-{index}" for index in range(300)]
    await linked.send(*(wire.Assign(each, DISPATCH, 0, 1, index) for index, each in enumerate(ids)))
    await linked.outcome(ids[0])
    for each in ids[1:]:
        await linked.send(wire.Revoke([each]))
    await linked.settle()
    released, kept = (
        [each for m in linked.seen(kind) for each in m.ids] for kind in (wire.Released, wire.Kept)
    )
    assert sorted(released + kept) == sorted(ids[1:])
    assert [started.id for started in linked.seen(wire.Started)] == [ids[0], *kept]


async def test_work_goes_on_through_an_outage_and_outcomes_are_kept_until_recorded(linked, gate, tmp_path):
    await linked.define()
    recorded = await linked.assign("builtins:int")
    await linked.outcome(recorded)
    await linked.send(wire.Recorded([recorded]))
    first = await linked.assign(command=gate.command)
    second = await linked.assign(command=["sh", "-c", 'touch "$0"; exec sleep 600', str(tmp_path / "second")])
    third = await linked.assign("builtins:int", node=3)
    await gate.reached()
    await linked.go_away()
    gate.open()
    await until((tmp_path / "second").exists)
    linked.epoch = 2
    hello = await linked.come_back()
    held = {holding.id: holding for holding in hello.holdings}
    assert (hello.epoch, held.keys()) == (1, {first, second, third})
    assert held[first].outcome.result == '""'
    assert held[second].started and held[second].outcome is None
    assert held[third] == wire.Holding(third, DISPATCH, 3, 1)


async def test_an_operator_of_an_earlier_epoch_is_disconnected(operator):
    operator.epoch = 5
    await operator.start_agent()
    await operator.settle()
    operator.epoch = 4
    await operator.socket.close()
    assert [(await operator.expect(wire.Hello)).epoch for _ in range(3)] == [5, 5, 5]


async def test_a_worker_whose_token_is_refused_for_long_exits(operator):
    operator.link_status = 403
    await operator.start_agent(connects=False, TOWLINE_GRACE_SECONDS=0.02)
    assert await operator.exit_status() == 1


async def test_bad_settings_are_named(operator, capfd):
    await operator.start_agent(connects=False, TOWLINE_SLOTS="many")
    assert await operator.exit_status() == 2
    assert "TOWLINE_SLOTS must be a number" in capfd.readouterr().err


async def test_a_cordoned_worker_is_empty_only_once_its_outcomes_are_recorded(linked, gate):
    await linked.define()
    running, queued = await linked.assign(command=gate.command), await linked.assign("builtins:int")
    await linked.send(wire.Cordon())
    await linked.expect(wire.Released, ids=[queued])
    await linked.expect(wire.Released, ids=[await linked.assign("builtins:int")])
    gate.open()
    await linked.outcome(running)
    await linked.settle()
    assert not linked.seen(wire.Empty)
    await linked.send(wire.Recorded([running]))
    await linked.expect(wire.Empty)
    await linked.go_away()
    assert (await linked.come_back()).draining
    await linked.expect(wire.Empty)


async def test_sigterm_hands_back_the_queue_and_lets_the_running_task_finish(linked, gate, tmp_path):
    await linked.define()
    running, queued = await linked.assign(command=gate.command), await linked.assign("builtins:int")
    await linked.settle()
    linked.agent.send_signal(signal.SIGTERM)
    await linked.expect(wire.Draining)
    await linked.expect(wire.Released, ids=[queued])
    gate.open()
    assert await linked.result(running) == ""
    await linked.send(wire.Recorded([running]))
    await linked.expect(wire.Empty)
    assert await linked.exit_status() == 0
    assert not list((tmp_path / "scratch").iterdir())


async def test_a_worker_counter_belongs_to_its_dispatch_and_survives_a_reconnection(linked):
    await linked.define(COUNTING)
    assert await linked.run("take", "worker", 20) == list(range(20))
    await linked.go_away()
    await linked.come_back()
    await linked.define(COUNTING)
    await linked.define(COUNTING, dispatch="other")
    assert await linked.run("take", "worker", fresh_process=True) == [20]
    assert await linked.run("take", "worker", dispatch="other") == [0]


async def test_a_request_for_a_count_is_repeated_until_it_is_answered(linked):
    await linked.define(COUNTING)
    assignment = await linked.assign("take", "host")
    request = await linked.expect(wire.Count, dispatch=DISPATCH, name="c", scope="host")
    await linked.go_away()
    await linked.come_back()
    assert await linked.expect(wire.Count) == request
    await linked.send(wire.Counted(request.request, 41))
    assert await linked.result(assignment) == [41]

    await linked.define(COUNTING)
    assignment = await linked.assign("take", "dispatch")
    await linked.send(wire.Counted((await linked.expect(wire.Count)).request, error="too many"))
    assert (await linked.outcome(assignment)).failure.message == "CounterError: too many"


async def test_a_worker_that_is_welcomed_in_another_protocol_exits_and_says_why(operator, monkeypatch, capfd):
    monkeypatch.setattr(wire, "PROTOCOL", 99)
    await operator.start_agent()
    assert await operator.exit_status() == 1
    assert "the operator speaks protocol 99" in capfd.readouterr().err
