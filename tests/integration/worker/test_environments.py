"""A task's `env` holds for all that its process does, whatever ran before it on the worker."""

import json

import pytest
from tests.integration.worker.scripted import DISPATCH, invocation, is_alive
from tests.waiting import until

from towline.protocol import wire

SOURCE = """
    import os, time
    AT_IMPORT = os.environ.get("TARGET")

    def target():
        return AT_IMPORT

    def prepare():
        print("prepared for", AT_IMPORT)

    def hour(zone=None):
        if zone:
            os.environ["TZ"] = zone
            time.tzset()
        return time.localtime(0).tm_hour, time.tzname[0]
"""


@pytest.mark.parametrize("setup", [[], [wire.SetupStep(invocation=invocation("prepare"), per="process")]])
async def test_modules_are_imported_under_the_env_of_the_task(linked, setup):
    await linked.define(SOURCE, setup=setup, parameters={"stage": "given"})
    await linked.send(wire.Prepare(dispatch=DISPATCH))
    for value in ("live", "test", None, "live"):
        assert await linked.run("target", env={"TARGET": value} if value else {}) == value
    assert await linked.run("target", env={"TARGET": {"$param": "stage"}}) == "given"
    picked = {"TARGET": {"$from": "parent", "path": [0]}}
    for parent in (["plain"], ("pickled",), ["stored", "x" * 5000]):
        assert await linked.run("target", env=picked, inputs={"parent": linked.store(parent)}) == parent[0]
    failure = await linked.failure("target", env=picked, inputs={"parent": "[]"})
    assert failure.reason == "BadInput" and "leads nowhere" in failure.message


async def test_the_time_zone_is_that_of_the_task(operator):
    await operator.start_agent(TZ="UTC0")
    await operator.define(SOURCE)
    assert await operator.run("hour", env={"TZ": "JST-9"}) == (9, "JST")
    assert await operator.run("hour", env={"TZ": "EST5"}) == (19, "EST")
    assert await operator.run("hour", "CET-1") == (1, "CET")
    assert await operator.run("hour") == (0, "UTC")


async def test_a_renewed_secret_reaches_imports_and_is_masked_in_setup(operator, tmp_path):
    (secret := tmp_path / "secrets/db/password").parent.mkdir(parents=True)
    await operator.start_agent(**{wire.SECRETS_VARIABLE: tmp_path / "secrets"})
    await operator.define(SOURCE, setup=[wire.SetupStep(invocation=invocation("prepare"), per="process")])
    for value in ("first-word", "second-word"):
        secret.write_text(value)
        env = {"TARGET": {"$secret": {"name": "db", "key": "password"}}}
        assert await operator.run("target", env=env) == value
    assert operator.log() == "prepared for ***\n" * 2


@pytest.mark.parametrize("padding", ["", "x" * 100], ids=["inline", "stored"])
async def test_batchable_items_each_have_their_own_env(linked, padding):
    await linked.define(SOURCE)
    wanted = ["a"] * 60 + ["b"] * 60 + ["a", "b"] * 10
    items = linked.store([[each, padding] for each in wanted])
    env = {"TARGET": json.dumps({"$item": "value", "path": [0]})}
    await linked.send(
        wire.DefineTask(DISPATCH, 0, "items", invocation("target"), env=env, items=items),
        *(wire.Assign(str(index), DISPATCH, 0, 1, index, brief=True) for index in range(len(wanted))),
    )
    await until(lambda: len(linked.seen(wire.Finished)) == len(wanted))
    results = {int(each.id): json.loads(each.outcome.result) for each in linked.seen(wire.Finished)}
    assert results == dict(enumerate(wanted))


async def test_envs_that_take_turns_keep_their_processes_and_commands_need_none(linked):
    await linked.define()
    rounds = [[await linked.run("os:getpid", env={"N": str(n)}) for n in range(4)] for _ in range(5)]
    assert len(set(rounds[-1])) == 4 and rounds[2] == rounds[3] == rounds[4]
    command = ["sh", "-c", "echo $PPID $N"]
    said = [(await linked.run(command=command, env={"N": str(n)})).split() for n in range(3)]
    assert said == [[said[0][0], str(n)] for n in range(3)]


async def test_info_records_are_kept_unless_the_task_configures_logging_otherwise(linked):
    await linked.define("""
        import logging

        def talk(**options):
            if options:
                logging.basicConfig(**options)
            logging.getLogger("mine").info("named")
            logging.debug("detail")
            logging.info("root")
            logging.error("bad")
    """)
    await linked.run("talk")
    assert linked.log() == "named\nINFO:root:root\nERROR:root:bad\n"
    await linked.run("talk", kwargs={"level": "ERROR", "format": "<%(message)s>"}, node=1, fresh_process=True)
    assert linked.log(1) == "<bad>\n"


async def test_a_process_that_only_tried_out_the_setup_gives_way_to_one_with_the_env(linked, tmp_path):
    step = invocation(command=["sh", "-c", f"echo $PPID >> {tmp_path}/pids"])
    await linked.define(setup=[wire.SetupStep(invocation=step, per="process")])
    await linked.send(wire.Prepare(dispatch=DISPATCH))
    await linked.expect(wire.Prepared)
    used = await linked.run("os:getpid", env={"N": "1"})
    tried, second = map(int, (tmp_path / "pids").read_text().split())
    assert second == used
    await until(lambda: not is_alive(tried))
