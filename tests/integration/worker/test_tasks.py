"""What a task is given, and what comes of it."""

import io
import json
import os
import zipfile

import pytest
from tests.integration.worker.scripted import DISPATCH, WORKER
from tests.waiting import until

from towline.data import encoded, values
from towline.protocol import names, wire
from towline.store import layout


def archive(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in files.items():
            bundle.writestr(name, content)
    return data.getvalue()


async def test_references_are_resolved_at_any_depth(linked):
    await linked.define("def echo(*args, **kwargs): return [args, kwargs]", parameters={"p": {"a": [1, 2]}})
    result = await linked.run(
        "echo",
        {"deep": [{"$from": "up", "path": [1]}]},
        {"$concat": ["n=", {"$param": "p", "path": ["a"]}]},
        {"$literal": {"$from": "nowhere"}},
        kwargs={"item": {"$item": "value"}, "at": {"$item": "index"}, "raw": {"$value": linked.store(b"x")}},
        inputs={"up": linked.store((0, {1, 2}))},
        items='["a","b"]',
        assign={"index": 1},
    )
    assert result == [
        ({"deep": [{1, 2}]}, "n=[1, 2]", {"$from": "nowhere"}),
        {"item": "b", "at": 1, "raw": b"x"},
    ]


async def test_a_task_gets_its_metadata_by_parameter_and_from_any_thread(linked):
    await linked.define("""
        import os
        from concurrent.futures import ThreadPoolExecutor
        from towline import context

        async def about(task_metadata):
            assert ThreadPoolExecutor().submit(context.task_metadata).result() is task_metadata
            assert os.getcwd() == task_metadata["results_dir"]
            return task_metadata
    """)
    assignment = await linked.assign("about", node=7, assign={"index": 3, "attempt": 2})
    metadata = await linked.result(assignment)
    await until(lambda: not os.path.exists(metadata["results_dir"]))
    assert metadata == {
        "dispatch_id": DISPATCH,
        "node_id": 7,
        "results_dir": metadata["results_dir"],
        "dispatch_name": "flow",
        "namespace": "ns",
        "task_name": "My task",
        "index": 3,
        "attempt": 2,
        "resource_name": names.resource_name(DISPATCH, "My task", assignment),
        "worker": WORKER,
        "host": "host-1",
        "rank": None,
        "local_rank": None,
        "size": None,
        "leader_address": None,
        "scheduled_time": None,
        "service_port": None,
        "failures": [],
        "traceparent": names.traceparent(DISPATCH, assignment),
    }


async def test_a_command_gets_its_metadata_as_variables_but_not_the_way_to_the_operator(linked):
    await linked.define(parameters={"n": [1]})
    rank = wire.Rank(2, 0, 4, "192.0.2.1:29500")
    lines = await linked.run(
        command=["env"], parse="lines", env={"N": {"$param": "n"}}, assign={"index": 2, "rank": rank}
    )
    env = dict(line.partition("=")[::2] for line in lines)
    assert (env["N"], env["TOWLINE_RANK"], env["TOWLINE_LOCAL_RANK"]) == ("[1]", "2", "0")
    assert env["TOWLINE_LEADER_ADDRESS"] == rank.leader
    assert env["TRACEPARENT"].startswith(f"00-{names.trace_id(DISPATCH)}-")
    assert not env.keys() & {"TOWLINE_INDEX", wire.TOKEN_FILE_VARIABLE, wire.URL_VARIABLE}


async def test_a_failed_command_reports_its_status_and_last_lines(linked):
    await linked.define()
    failure = await linked.failure(command=["sh", "-c", "echo out of luck >&2; exit 3"])
    assert failure == wire.Failure("CommandFailed", "'sh' exited with status 3", "out of luck\n")


async def test_a_traceback_shows_the_source_and_none_of_the_workers_frames(linked):
    await linked.define("""
        class Refusal(Exception):
            pass

        async def fail():
            raise Refusal("no " + "way")
    """)
    failure = await linked.failure("fail")
    assert (failure.reason, failure.message) == ("Exception", "Refusal: no way")
    assert failure.traceback.splitlines()[:3] == [
        "Traceback (most recent call last):",
        '  File "<spec.source>", line 6, in fail',
        '    raise Refusal("no " + "way")',
    ]
    assert repr(linked.decode(failure.exception)) == "Refusal('no way')"


async def test_each_kind_of_failure_has_its_reason_and_leaves_the_worker_usable(linked):
    old = json.loads(linked.store(lambda: 1))
    old["$pickle"]["python"] = "cpython-3.7"
    await linked.define("def square(x): return x * x", functions={"old": json.dumps(old)})
    cases = [
        (["sqare"], {}, "CodeError", "did you mean 'square'"),
        (["no_such_module:f"], {}, "CodeError", "no_such_module"),
        (["old"], {}, "CodeError", "cpython-3.7"),
        (["square", 1], {"executor": "nonesuch"}, "CodeError", "no executor is named 'nonesuch'"),
        (["square", {"$from": "a", "path": ["k"]}], {"inputs": {"a": "[1]"}}, "BadInput", "leads nowhere"),
        ([], {"command": ["echo", "a\0b"]}, "BadInput", "NUL"),
        (["square", 1], {"gpus": 1}, "BadInput", "needs 1 GPUs"),
        (["threading:Lock"], {}, "BadResult", "cannot be pickled"),
        (["sys:exit", 4], {}, "Exception", "SystemExit: 4"),
        (["builtins:exec", "raise ValueError('\\ud800' * 99999)"], {}, "Exception", "ValueError"),
        ([], {"command": ["no-such-program"]}, "CommandFailed", "was not found"),
    ]
    for args, fields, reason, words in cases:
        failure = await linked.failure(*args, **fields)
        assert (failure.reason, words in failure.message) == (reason, True), failure
    assert await linked.run("square", 3) == 9


async def test_a_reused_process_has_its_directory_and_environment_reset(linked):
    await linked.define("""
        import os
        os.environ["SET_ON_IMPORT"] = "kept"

        def meddle():
            os.environ["LEFT"] = "behind"
            del os.environ["PATH"]
            open("litter", "w").close()
            os.chdir("/")
            return os.getpid()

        def look():
            names = ["LEFT", "GIVEN", "SET_ON_IMPORT", "PATH"]
            return [os.getpid(), os.listdir(), [name for name in names if name in os.environ]]
    """)
    pid = await linked.run("meddle", env={"GIVEN": "once"})
    assert await linked.run("look", env={"GIVEN": "once"}) == [pid, [], ["GIVEN", "SET_ON_IMPORT", "PATH"]]
    pid = await linked.run("meddle")
    assert await linked.run("look") == [pid, [], ["SET_ON_IMPORT", "PATH"]]


async def test_a_process_serves_only_one_code_and_an_isolated_task_gets_a_new_one(linked):
    for dispatch, source in {"a": "", "same": "", "other": "x = 1"}.items():
        await linked.define(source, dispatch=dispatch)
    first = await linked.run("os:getpid", dispatch="a")
    assert await linked.run("os:getpid", dispatch="other") != first
    assert await linked.run("os:getpid", dispatch="same") == first
    isolated = [await linked.run("os:getpid", dispatch="a", fresh_process=True) for _ in range(2)]
    assert len({first, *isolated}) == 3
    assert await linked.run("os:getpid", dispatch="a") not in isolated


async def test_instances_of_a_class_in_the_source_keep_their_type_between_processes(linked):
    await linked.define("""
        from __future__ import annotations
        from dataclasses import dataclass

        @dataclass
        class Point:
            x: int

        def is_origin(point):
            return point == Point(0)
    """)
    made = (await linked.outcome(await linked.assign("Point", 0))).result
    assert linked.decode(made).x == 0
    assert await linked.run("is_origin", {"$from": "p"}, inputs={"p": made}, fresh_process=True) is True


async def test_functions_come_from_pickles_and_bundles(linked):
    module = "class Task:\n    __towline_function__ = staticmethod(lambda: 'inner')\ntask = Task()"
    data = archive({"this/__init__.py": "", "this/tasks.py": module})  # it shadows a standard module
    digest = encoded.digest_of(data)
    linked.objects[DISPATCH, layout.object_name(digest)] = data
    await linked.define(
        "def f(): return 'source'", bundle=digest, functions={"f": linked.store(lambda: "pickle")}
    )
    assert await linked.run("f") == "pickle"
    assert await linked.run("this.tasks:task") == "inner"
    assert await linked.run("this.tasks:task", fresh_process=True) == "inner"
    assert len(linked.transfers) == 1


@pytest.mark.parametrize("data", [archive({"../../outside.py": ""}), b"not a zip"], ids=["escape", "junk"])
async def test_a_bad_bundle_is_refused(linked, tmp_path, data):
    await linked.define(bundle=encoded.digest_of(data), bundle_data=data)
    failure = await linked.failure("os:getpid")
    assert (failure.reason, "bundle cannot be unpacked" in failure.message) == ("CodeError", True)
    assert not list(tmp_path.rglob("outside.py"))


async def test_the_parts_that_the_operator_asks_for_are_reported(linked):
    await linked.define("def make(): return {'n': 2, 'rows': [(1,), (2,)], 'other': None}")
    assignment = await linked.assign(
        "make", parts=[("rows",), ("missing",)], splits=[("rows",)], assign={"parts": [("n",)]}
    )
    parts = (await linked.outcome(assignment)).parts
    assert parts.keys() == {'["rows"]', '["n"]'}
    assert parts['["n"]'] == "2"
    assert [values.decode(json.dumps(row), None) for row in json.loads(parts['["rows"]'])] == [(1,), (2,)]


async def test_each_task_sees_only_its_own_gpus_and_waits_for_them(operator, gate):
    await operator.start_agent(TOWLINE_SLOTS=3, TOWLINE_GPUS=3, CUDA_VISIBLE_DEVICES="4,5,7")
    await operator.define()
    look = ("os:getenv", "CUDA_VISIBLE_DEVICES")
    await operator.assign(command=gate.command, gpus=2)
    assert await operator.run(*look, gpus=1) == "7"
    assert await operator.run(*look, env={"CUDA_VISIBLE_DEVICES": "4"}) == ""
    waiting = await operator.assign(*look, gpus=2)
    await operator.settle()
    assert not operator.seen(wire.Started, id=waiting)
    gate.open()
    assert await operator.result(waiting) == "4,5"
