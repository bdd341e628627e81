"""The setup steps of pools and Dispatches."""

from tests.integration.worker.scripted import DISPATCH, code, invocation, is_alive
from tests.waiting import until

from towline.protocol import wire

NOTING = """
    import os, sys
    notes = []

    def note(path, word):
        with open(path, "a") as file:
            file.write(word + " ")
        notes.append(word)
        os.environ["NOTES"] = os.environ.get("NOTES", "") + word + " "
        sys.path.append(word)

    def look():
        return [notes, os.environ["NOTES"], sys.path[-1]]
"""


def steps(path, *kinds):
    return [wire.SetupStep(invocation("note", str(path), kind), kind) for kind in kinds]


async def test_steps_run_as_often_as_they_say_and_only_process_steps_reach_tasks(linked, tmp_path):
    notes = tmp_path / "notes"
    await linked.define(NOTING, setup=steps(notes, "process", "host", "worker"))
    await linked.send(wire.Prepare(DISPATCH, host_steps=True))
    await linked.expect(wire.Prepared, setup=DISPATCH, error=None)
    for _ in range(2):
        assert await linked.run("look") == [["process"], "process ", "process"]
    assert notes.read_text() == "host worker process "
    assert await linked.run("look", fresh_process=True) == [["process"], "process ", "process"]
    assert notes.read_text() == "host worker process process "


async def test_preparing_again_repeats_nothing_but_can_add_the_host_steps(linked, tmp_path):
    notes = tmp_path / "notes"
    prepare = wire.Prepare(code=code(NOTING), steps=steps(notes, "worker", "host"))
    await linked.send(prepare, prepare)
    await linked.expect(wire.Prepared, setup=wire.POOL_SETUP, error=None)
    await linked.go_away()
    assert (await linked.come_back()).prepared == {wire.POOL_SETUP: None}
    await linked.send(prepare)
    await linked.expect(wire.Prepared)
    assert notes.read_text() == "worker "
    prepare.host_steps = True
    await linked.send(prepare)
    await linked.expect(wire.Prepared)
    assert notes.read_text() == "worker host "


async def test_the_pools_steps_come_before_those_of_a_dispatch_in_the_process_that_tried_them(
    linked, tmp_path
):
    notes = tmp_path / "notes"
    pool_steps = [wire.SetupStep(invocation("note", str(notes), "pool"), "process")]
    await linked.send(wire.Prepare(code=code(NOTING + "\n    of_pool = True"), steps=pool_steps))
    await linked.expect(wire.Prepared)
    await linked.define(NOTING, setup=steps(notes, "process"))
    await linked.send(wire.Prepare(DISPATCH))
    await linked.expect(wire.Prepared)
    assert await linked.run("os:getenv", "NOTES") == notes.read_text() == "pool process "
    await linked.define(NOTING, dispatch="plain")
    assert await linked.run("os:getenv", "NOTES", dispatch="plain") == "pool "


async def test_a_failing_step_says_why_even_while_all_slots_are_busy(linked, gate):
    await linked.define()
    await linked.assign(command=gate.command)
    cases = {
        "raises": (invocation("math:sqrt", -1), "process", "'math:sqrt' failed: ValueError"),
        "crashes": (invocation("os:_exit", 9), "process", "exited with status 9"),
        "command": (invocation(command=["sh", "-c", "echo no $((1+1)) >&2; false"]), "worker", "no 2"),
    }
    for dispatch, (called, per, words) in cases.items():
        await linked.define(dispatch=dispatch, setup=[wire.SetupStep(called, per)])
        await linked.send(wire.Prepare(dispatch))
        assert words in (await linked.expect(wire.Prepared, setup=dispatch)).error


async def test_a_step_that_fails_in_a_later_process_fails_its_task(linked, tmp_path):
    await linked.define(setup=[wire.SetupStep(invocation("os:mkdir", str(tmp_path / "once")), "process")])
    await linked.send(wire.Prepare(DISPATCH))
    await linked.expect(wire.Prepared, error=None)
    await linked.run("builtins:int", fresh_process=True)
    failure = await linked.failure("builtins:int")
    assert (failure.reason, "FileExistsError" in failure.message) == ("SetupFailed", True)


async def test_what_a_setup_starts_lives_as_long_as_its_dispatch(linked, gate):
    background = ["sh", "-c", '"$@" >/dev/null &', "-", *gate.command]
    await linked.define(setup=[wire.SetupStep(invocation(command=background), "worker")])
    await linked.send(wire.Prepare(DISPATCH))
    await linked.expect(wire.Prepared, error=None)
    pid = await gate.reached()
    await linked.run("builtins:int", fresh_process=True)
    assert is_alive(pid)
    await linked.send(wire.Forget(DISPATCH))
    await until(lambda: not is_alive(pid))


async def test_a_setup_under_way_is_reported_and_ends_with_its_dispatch(linked, gate):
    await linked.define(setup=[wire.SetupStep(invocation(command=gate.command), "worker")])
    await linked.send(wire.Prepare(DISPATCH))
    pid = await gate.reached()
    await linked.go_away()
    assert (await linked.come_back()).preparing == [DISPATCH]
    await linked.send(wire.Forget(DISPATCH))
    await until(lambda: not is_alive(pid))
