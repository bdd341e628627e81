"""What the API server itself accepts and refuses."""

import json

import pytest
from tests.e2e.kubectl import fresh_namespace, resource

TASK = {"name": "a", "call": "builtins:print"}
IDLE = {"pool": "nowhere"}  # so that nothing here starts a pod


@pytest.fixture(scope="module")
def kubectl():
    with fresh_namespace() as shared:
        yield shared


def refusal(done):
    assert done.returncode != 0, f"it was accepted: {done.stdout}"
    return done.stderr


def try_patch(kubectl, kind, name, operations, *options):
    patch = json.dumps(operations)
    return kubectl.run("patch", kind, name, "--type", "json", "--patch", patch, "--dry-run=server", *options)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"name": "a"}, "exactly one of call and command"),
        (TASK | {"command": ["true"]}, "exactly one of call and command"),
        ({"name": "a", "command": ["true"], "args": [1]}, "args and kwargs go with call"),
        ({"name": "a", "command": ["true"], "kwargs": {"x": None}}, "args and kwargs go with call"),
        (TASK | {"parse": "json"}, f"task {TASK['name']}: parse goes with command"),
        (TASK | {"forEach": [1], "runOn": "everyHost"}, "at most one of forEach, runOn and gang"),
        (TASK | {"gang": {"size": 2}, "runOn": "everyHost"}, "at most one of forEach, runOn and gang"),
        (TASK | {"gang": {"size": 2}, "isolation": "pod"}, "cannot have isolation: pod"),
        (TASK | {"runOn": "everyHost", "image": "busybox"}, "cannot have isolation: pod or an image"),
        (TASK | {"stdout": "out.txt"}, "stdout goes with command"),
        (TASK | {"service": {}, "forEach": [1]}, "a service cannot have"),
        (TASK | {"approval": {}}, "approval cannot have call"),
        (TASK | {"throttle": {"key": "db"}}, "a throttle needs concurrency or rate"),
        (TASK | {"throttle": {"rate": "fast"}}, "spec.tasks[0].throttle.rate"),
        (TASK | {"throttle": {"rate": "1/s"}, "gang": {"size": 2}}, "throttle cannot go with"),
        (TASK | {"forEach": [1], "toleratedFailures": "101%"}, "spec.tasks[0].toleratedFailures"),
        (TASK | {"retries": {"onError": -1}}, "spec.tasks[0].retries.onError"),
        (TASK | {"timeout": "soon"}, "spec.tasks[0].timeout"),
        (TASK | {"name": "x" * 254}, "spec.tasks[0].name"),
        (TASK | {"dependOn": ["b"]}, 'unknown field "spec.tasks[0].dependOn"'),
    ],
)
def test_a_malformed_task_is_refused(kubectl, task, message):
    manifest = resource("Dispatch", "bad", {"tasks": [task]})
    assert message in refusal(kubectl.run("create", "-f", "-", stdin=manifest))


def test_a_dispatch_needs_a_task(kubectl):
    manifest = resource("Dispatch", "empty", {"tasks": []})
    assert "at least one task" in refusal(kubectl.run("create", "-f", "-", stdin=manifest))


def test_a_spec_is_stored_exactly_as_written(kubectl):
    task = TASK | {
        "args": [None, {"a": None, "b": [None, 0.5]}],
        "kwargs": {"nothing": None},
        "forEach": [None, 1],
        "timeout": 30,
        "resources": {"cpu": 0.5, "memory": "1Gi"},
    }
    spec = {"parameters": {"unset": None}, "defaults": IDLE, "tasks": [task], "result": {"x": None}}
    assert kubectl.dispatch("exact", **spec)["spec"] == spec


def test_ten_thousand_inline_tasks_are_accepted_and_one_more_is_not(kubectl):
    tasks = [{"name": f"t{n}", "call": "f", "args": [n], "dependsOn": ["t0"]} for n in range(10_001)]
    too_many = kubectl.run("create", "-f", "-", stdin=resource("Dispatch", "large", {"tasks": tasks}))
    assert "at most 10000 items" in refusal(too_many)

    kubectl("create", "-f", "-", stdin=resource("Dispatch", "large", {"tasks": tasks[:-1]}))
    kubectl.patch("dispatch", "large", {"spec": {"cancel": True}})
    deep = [{"op": "replace", "path": "/spec/tasks/9999/args/0", "value": 0}]
    assert "tasks cannot change" in refusal(try_patch(kubectl, "dispatch", "large", deep))
    kubectl("delete", "dispatch", "large")


@pytest.fixture(scope="module")
def applied(kubectl):
    task = TASK | {"args": [{"deep": [1, None]}], "kwargs": {"x": None}, "forEach": {"range": 2}}
    kubectl.dispatch(
        "applied", parameters={"p": {"q": 1}, "n": None}, defaults=IDLE, tasks=[task], result=[1], cancel=True
    )
    return "applied"


@pytest.mark.parametrize(
    "change",
    [
        {"op": "add", "path": "/spec/tasks/-", "value": TASK | {"name": "b"}},
        {"op": "add", "path": "/spec/tasks/0/priority", "value": 1},
        {"op": "replace", "path": "/spec/tasks/0/args/0/deep/0", "value": 2},
        {"op": "replace", "path": "/spec/tasks/0/args/0/deep/1", "value": 2},
        {"op": "move", "from": "/spec/tasks/0/args/0/deep", "path": "/spec/tasks/0/args/0/other"},
        {"op": "move", "from": "/spec/tasks/0/kwargs/x", "path": "/spec/tasks/0/kwargs/y"},
        {"op": "replace", "path": "/spec/tasks/0/kwargs/x", "value": 1},
        {"op": "replace", "path": "/spec/tasks/0/forEach/range", "value": 3},
        {"op": "replace", "path": "/spec/parameters/p/q", "value": 2},
        {"op": "replace", "path": "/spec/parameters/n", "value": 2},
        {"op": "move", "from": "/spec/parameters/p", "path": "/spec/parameters/r"},
        {"op": "replace", "path": "/spec/result/0", "value": 2},
        {"op": "remove", "path": "/spec/result"},
        {"op": "add", "path": "/spec/source", "value": "x = 1"},
        {"op": "add", "path": "/spec/failFast", "value": True},
        {"op": "add", "path": "/spec/concurrencyKey", "value": "nightly"},
        {"op": "add", "path": "/spec/retryOf", "value": "earlier"},
        {"op": "replace", "path": "/spec/defaults/pool", "value": "other"},
    ],
    ids=lambda change: f"{change['op']} {change['path']}",
)
def test_the_graph_cannot_change(kubectl, applied, change):
    assert "cannot change once" in refusal(try_patch(kubectl, "dispatch", applied, [change]))


def test_the_controls_and_labels_can_change(kubectl, applied):
    spec = {
        "parallelism": 3,
        "suspend": True,
        "timeout": "2h",
        "archiveAfter": "3h",
        "ttlAfterFinished": "7d",
    }
    kubectl.patch("dispatch", applied, {"metadata": {"labels": {"a": "b"}}, "spec": spec})
    assert kubectl.get("dispatch", applied)["spec"].items() >= spec.items()


def test_a_dispatch_can_be_closed_but_never_opened(kubectl, applied):
    def refused(name, op, **value):
        return refusal(try_patch(kubectl, "dispatch", name, [{"op": op, "path": "/spec/open", **value}]))

    kubectl.dispatch("open", open=True)
    assert "from true to false" in refused("open", "remove")
    kubectl.patch("dispatch", "open", {"spec": {"open": False}})
    assert "from true to false" in refused("open", "replace", value=True)
    assert "from true to false" in refused(applied, "add", value=True)


def test_a_private_pool_is_checked_like_a_pool_and_cannot_change(kubectl):
    manifest = resource("Dispatch", "private", {"tasks": [TASK], "workers": {"minWorkers": 11}})
    assert "must not exceed maxWorkers" in refusal(kubectl.run("create", "-f", "-", stdin=manifest))

    workers = {"maxWorkers": 0, "template": {"spec": {"priorityClassName": "low"}}}
    kubectl.dispatch("private", tasks=[TASK], workers=workers, cancel=True)
    change = {"op": "replace", "path": "/spec/workers/template/spec/priorityClassName", "value": "high"}
    assert "workers cannot change" in refusal(try_patch(kubectl, "dispatch", "private", [change]))


def test_only_the_archive_of_a_finished_dispatch_can_change(kubectl, applied):
    def attempt(path, value):
        change = {"op": "add", "path": path, "value": value}
        return try_patch(kubectl, "dispatch", applied, [change], "--subresource=status")

    kubectl.finished(applied)
    assert "terminal status is final" in refusal(attempt("/status/phase", "Running"))
    assert "terminal status is final" in refusal(attempt("/status/tasks/total", 7))
    assert attempt("/status/archive", {"digest": "0" * 64}).stderr == ""


@pytest.mark.parametrize("change", [{"op": "remove"}, {"op": "replace", "value": False}])
def test_cancel_cannot_be_unset(kubectl, applied, change):
    done = try_patch(kubectl, "dispatch", applied, [change | {"path": "/spec/cancel"}])
    assert "cancel cannot be unset" in refusal(done)


def test_a_node_keeps_its_identity_and_its_terminal_status(kubectl, operator):
    kubectl("create", "rolebinding", "edit", "--clusterrole=towline-edit", f"--user={operator.user}")
    kubectl = kubectl.acting_as(operator.user)  # no one else gets as far as these rules

    def refused(op, path, **value):
        return refusal(try_patch(kubectl, "dnode", "record", [{"op": op, "path": path, **value}]))

    node = resource("Node", "record", {"dispatch": "d", "task": "t", "nodeId": 0})
    kubectl.create(node | {"status": {"phase": "Running"}})
    assert "status cannot be removed" in refused("remove", "/status")
    assert "task cannot change" in refused("replace", "/spec/task", value="u")
    assert "dispatch cannot change" in refused("replace", "/spec/dispatch", value="e")
    assert "nodeId cannot change" in refused("replace", "/spec/nodeId", value=1)
    assert "nodeId cannot change" in refused("remove", "/spec/nodeId")
    assert "definition cannot change" in refused("add", "/spec/definition", value={"call": "f"})

    kubectl.patch("dnode", "record", {"spec": {"cancel": True, "priority": 5}})
    assert "cancel cannot be unset" in refused("remove", "/spec/cancel")

    kubectl.patch("dnode", "record", {"status": {"phase": "Succeeded", "result": "1"}})
    assert "terminal status is final" in refused("replace", "/status/phase", value="Failed")
    assert "terminal status is final" in refused("replace", "/status/result", value="2")


def test_an_applied_node_is_checked_like_a_task_and_keeps_its_definition(kubectl):
    def node(**definition):
        return resource("Node", "added", {"dispatch": "absent", "task": "t", "definition": definition})

    assert "exactly one of call and command" in refusal(
        kubectl.run("create", "-f", "-", stdin=node(args=[1]))
    )
    kubectl.create(node(call="f", args=[{"deep": [1, None]}]))
    kubectl.patch("dnode", "added", {"spec": {"priority": 1}})
    change = {"op": "replace", "path": "/spec/definition/args/0/deep/0", "value": 2}
    assert "definition cannot change" in refusal(try_patch(kubectl, "dnode", "added", [change]))


def test_an_empty_pool_gets_its_defaults_and_scales_within_its_bounds(kubectl):
    pool = kubectl.create(
        {"apiVersion": "towline.dev/v1alpha1", "kind": "WorkerPool", "metadata": {"name": "p"}}
    )
    assert (
        pool["spec"].items() >= {"slots": 1, "minWorkers": 0, "maxWorkers": 10, "idleTimeout": "60s"}.items()
    )
    assert "minWorkers must not exceed maxWorkers" in refusal(kubectl.run("scale", "wp/p", "--replicas=11"))


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("dispatch.spec.tasks.retries.onLoss", "at most once"),
        ("dispatch.spec.tasks.forEach", "list of the results"),
        ("dnode.status.steals.reason", "Why it moved"),
        ("workerpool.spec.idleTimeout", "stays idle"),
    ],
)
def test_kubectl_explains_fields(kubectl, field, text):
    assert text in " ".join(kubectl("explain", field).split())


def test_the_short_names_and_the_category_leave_hosts_alone(kubectl, applied):
    assert f"dispatch.towline.dev/{applied}" in kubectl("get", "towline", "-o", "name").split()
    assert kubectl("get", "dp").split()[:3] == ["NAME", "PHASE", "PROGRESS"]
    assert {host["apiVersion"] for host in kubectl.items("nodes")} == {"v1"}
