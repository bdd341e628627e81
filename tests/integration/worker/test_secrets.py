"""Secrets reach the task's environment, and nothing that is recorded."""

import json

import pytest

VALUE = 'hunter2-"quoted"\\é\nsecond-line'
ENV = {"TOKEN": {"$secret": {"name": "api", "key": "token"}}}
SOURCE = """
    import json, os

    def leak():
        global kept
        kept = os.environ["TOKEN"]
        print(kept, repr(kept), json.dumps(kept), kept.encode(), flush=True)
        for byte in kept.encode():
            os.write(2, bytes([byte]))
        raise KeyError(kept)

    def leak_where_a_message_is_cut():
        raise ValueError("x" * 1000 + os.environ["TOKEN"])

    def give(kind):
        secret = os.environ["TOKEN"]
        child = {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": {"source": secret}}
        return {"list": [1, secret], "tuple": (1, secret), "child": child}[kind]

    def leak_later():
        print(kept, "hunt", end="")
        return "TOKEN" in os.environ
"""


@pytest.fixture
async def mounted(operator, tmp_path):
    (tmp_path / "secrets/api").mkdir(parents=True)
    (tmp_path / "secrets/api/token").write_text(VALUE, "utf-8")
    await operator.start_agent(TOWLINE_SECRETS=tmp_path / "secrets")
    await operator.define(SOURCE)
    return operator


async def test_a_secret_is_read_anew_for_each_attempt(mounted, tmp_path):
    env = {"HEADER": {"$concat": ["Bearer ", ENV["TOKEN"]]}}
    assert await mounted.run("os:getenv", "HEADER", env=env) == f"Bearer {VALUE}"
    (tmp_path / "secrets/api/token").write_text("renewed")
    assert await mounted.run(command=["printenv", "HEADER"], env=env) == "Bearer renewed"
    assert mounted.log() == "Bearer ***\n"


async def test_a_secret_is_masked_in_logs_and_failures_for_the_life_of_the_process(mounted):
    failure = await mounted.failure("leak", env=ENV)
    assert (failure.message, failure.exception) == ("KeyError: '***'", None)
    assert failure.traceback.endswith("KeyError: '***'\n")
    assert mounted.log() == "*** '***' \"***\" b'***'\n***"
    assert await mounted.run("leak_later", node=1, env=ENV) is True
    assert mounted.log(1) == "*** hunt"


async def test_no_part_of_a_secret_is_left_where_text_is_cut(mounted):
    assert "hunter" not in repr(await mounted.failure("leak_where_a_message_is_cut", env=ENV))
    command = ["sh", "-c", 'printf %190s%s x "$TOKEN"']
    failure = await mounted.failure(command=command, parse="json", env=ENV)
    assert "is not JSON" in failure.message
    assert "hunter" not in repr(failure)


async def test_an_exception_without_the_secret_can_still_be_raised_again(mounted):
    failure = await mounted.failure("builtins:int", "x", env=ENV)
    assert isinstance(mounted.decode(failure.exception), ValueError)


async def test_a_result_that_holds_a_secret_is_whole_but_in_the_store(mounted):
    for kind in (list, tuple):
        text = (await mounted.outcome(await mounted.assign("give", kind.__name__, env=ENV))).result
        assert list(json.loads(text)) == ["$stored"]
        assert mounted.decode(text) == kind((1, VALUE))
    assert "holds the value of a Secret" in (await mounted.failure("give", "child", env=ENV)).message


async def test_a_missing_secret_is_named(mounted):
    failure = await mounted.failure("os:getpid", env={"T": {"$secret": {"name": "api", "key": "PATH"}}})
    assert failure.reason == "BadInput"
    assert "env T needs the key 'PATH' of the Secret 'api'" in failure.message


async def test_locally_a_secret_comes_from_the_environment(operator):
    await operator.start_agent(token="from-the-shell")
    await operator.define()
    assert await operator.run("os:getenv", "TOKEN", env=ENV) == "from-the-shell"
    failure = await operator.failure("os:getpid", env={"T": {"$secret": {"name": "api", "key": "absent"}}})
    assert failure.reason == "BadInput"
    assert "set the variable absent" in failure.message
