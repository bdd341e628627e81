"""What a run starts beside its tasks: child Dispatches, and the pods of services."""

import json

from tests.e2e.kubectl import wait_until

DESCEND = """
def descend(levels):
    task = {"call": "descend", "args": [levels - 1]} if levels > 1 else {"call": "hold"}
    spec = {"tasks": [{"name": f"level{levels - 1}", **task}]}
    return {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": spec}
"""

SERVE = """
import http.server, socket

class Name(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(socket.gethostname().encode())

def serve(task_metadata):
    http.server.HTTPServer(("", task_metadata["service_port"]), Name).serve_forever()

def ask(address):
    return urllib.request.urlopen(f"http://{address}").read().decode()
"""


def start_three_levels(kubectl, witness):
    kubectl.pool(maxWorkers=1)  # one slot, so a parent that held it would wait for ever
    tasks = [{"name": "top", "call": "descend", "args": [2]}]
    kubectl.dispatch("root", source=witness.source + DESCEND, tasks=tasks)
    witness.wait_for(1)


def statuses(kubectl):
    return [each["status"] for each in kubectl.items("dispatches")]


def test_children_share_a_trace_outlive_the_operator_and_go_with_their_root(kubectl, witness, operator):
    start_three_levels(kubectl, witness)
    operator.restart()
    witness.open_gate()

    root = kubectl.finished("root")
    assert root["result"] == '"level0"'
    assert [(each["phase"], each["traceId"]) for each in statuses(kubectl)] == [
        ("Succeeded", root["traceId"])
    ] * 3
    assert len(witness.seen("starts")) == 1

    kubectl("delete", "dispatch", "root")
    wait_until(lambda: not kubectl.items("dispatches,dispatchnodes"), "the children to go")


def test_children_are_cancelled_with_their_root(kubectl, witness):
    start_three_levels(kubectl, witness)
    kubectl.patch("dispatch", "root", {"spec": {"cancel": True}})
    kubectl.finished("root")
    assert [each["phase"] for each in statuses(kubectl)] == ["Cancelled"] * 3


def test_a_service_that_loses_its_pod_is_found_in_the_next_and_stops_when_unneeded(kubectl, witness):
    ask = {"call": "ask", "args": [{"$from": "server"}]}
    tasks = [
        {"name": "server", "call": "serve", "service": {"readiness": {"httpPath": "/"}}},
        {"name": "before", **ask},
        {"name": "pause", "call": "hold", "dependsOn": ["before"]},
        {"name": "after", **ask, "dependsOn": ["pause"]},
    ]
    kubectl.pool(maxWorkers=1, template={"spec": {"terminationGracePeriodSeconds": 1}})
    kubectl.dispatch(
        "run", source=witness.source + SERVE, tasks=tasks, result=[{"$from": "before"}, {"$from": "after"}]
    )
    worker = witness.wait_for(1)[0]["worker"]
    first = kubectl.nodes("run")["server"]["worker"]

    kubectl("delete", "pod", first)
    witness.open_gate()

    status = kubectl.finished("run")
    assert status["phase"] == "Succeeded", status.get("message")
    second = kubectl.nodes("run")["server"]["worker"]
    assert json.loads(status["result"]) == [first, second]
    assert kubectl.nodes("run")["server"]["attempt"] == 2
    wait_until(lambda: kubectl.workers().keys() == {worker}, "the service's pod to go")
