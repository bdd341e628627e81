"""A namespace in which to time workflows, and the references that they are compared with."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.rounds import check
from benchmarks.stage import Meanwhile, Memory, Spec, Stage, Timed, finish
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from tests.e2e.kubectl import Kubectl, Operator, resource, restricted_pod, wait_until
from tests.e2e.witness import Witness

from towline.client.connecting import connect
from towline.client.run import Run
from towline.manifest.submission import Submission

_WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(?:dispatches|dispatchnodes|workerpools|pods)"'
    r'.*verb="(?:POST|PUT|PATCH|APPLY)".*\} (\S+)$',
    re.MULTILINE,
)


class ClusterStage(Stage):
    def __init__(self, kubectl: Kubectl) -> None:
        self.kubectl, self.operator = kubectl, Operator()
        self._backend = connect(namespace=kubectl.namespace)
        self._operator_image, self._worker_image = self.operator.image(), self.operator.worker_image()

    @cached_property
    def _receiver(self) -> Witness:
        return Witness(self.kubectl, self._operator_image)

    @contextmanager
    def fresh_operator(self, traced: bool = False) -> Iterator[Callable[[], int]]:
        if not traced:
            self.operator.restart()
            yield lambda: 0
            return
        before = self._attempts_traced()
        self.operator.upgrade({"tracing": {"endpoint": self._receiver.url}})
        try:
            yield lambda: self._attempts_traced() - before
        finally:
            self.operator.upgrade({"tracing": {"endpoint": ""}})

    def _attempts_traced(self) -> int:
        requests = (
            ExportTraceServiceRequest.FromString(each.encode("latin-1"))
            for each in self._receiver.seen("exports")
        )
        groups = (group for request in requests for group in request.resource_spans)
        spans = (span for group in groups for scope in group.scope_spans for span in scope.spans)
        return sum(any(each.key == "towline.attempt" for each in span.attributes) for span in spans)

    @contextmanager
    def pool(self, workers: int, slots: int = 1, warm: bool = True) -> Iterator[None]:
        self.kubectl.pool(minWorkers=workers if warm else 0, maxWorkers=workers, slots=slots)
        if warm:
            wait_until(lambda: self.kubectl.status("wp", "default").get("ready") == workers, "the workers")
        yield
        self.kubectl("delete", "wp", "default")
        wait_until(lambda: not self.kubectl.workers(), "the workers to go")

    @contextmanager
    def timed(self, spec: Spec, meanwhile: Meanwhile | None = None) -> Iterator[Timed]:
        """Run a Dispatch as `towline submit` does, and remove all trace of it afterwards."""
        writes, started = self._writes(), time.perf_counter()
        run = self.start(spec)
        result = finish(run, meanwhile)
        yield Timed(run, result, time.perf_counter() - started, self._writes() - writes)
        self.remove_all()

    def start(self, spec: Spec) -> Run[Any]:
        return Run.start(self._backend, Submission(resource("Dispatch", "bench", spec)))

    def side_by_side(self, specs: list[Spec]) -> tuple[list[Any], float]:
        started = time.perf_counter()
        runs = [self.start(spec) for spec in specs]
        results, seconds = [run.result() for run in runs], time.perf_counter() - started
        self.remove_all()
        return results, seconds

    def remove_all(self) -> None:
        self._remove("dispatchnodes")  # first, or the garbage collector would ask after each for minutes
        self._remove("dispatches")

    def operator_memory(self) -> Memory:
        """With its process for large values, if that runs."""
        pod, every = self.operator.pod()["metadata"]["name"], "cat /proc/[0-9]*/status; true"
        statuses = re.split(
            r"^Name:\s*", self.operator.kubectl("exec", pod, "--", "sh", "-c", every), flags=re.M
        )
        found = [Memory.in_status(f"Name: {each}") for each in statuses if each.startswith("python")]
        return Memory(sum(each.now for each in found), sum(each.peak for each in found))

    def agent_memory(self) -> Memory:
        return max((_memory(self.kubectl, name) for name in self.kubectl.workers()), key=lambda m: m.now)

    def workers_memory(self) -> int:
        every = "cat /proc/[0-9]*/status"
        texts = (
            self.kubectl("exec", name, "--", "sh", "-c", f"{every}; true") for name in self.kubectl.workers()
        )
        return 1024 * sum(int(each) for text in texts for each in re.findall(r"VmRSS:\s*(\d+)", text))

    def grow(self, workers: int) -> None:
        bounds = json.dumps({"spec": {"minWorkers": workers, "maxWorkers": workers}})
        self.kubectl("patch", "wp", "default", "--type=merge", "--patch", bounds)

    def arrivals(self) -> dict[str, float]:
        """When each worker connected, by its own log."""
        lines = self.kubectl("logs", "--selector=towline.dev/pool", "--prefix", "--timestamps", "--tail=-1")
        found = re.findall(r"^\[pod/([^/]+)/\S+ (\S+) .*Linked to the operator", lines, re.MULTILINE)
        return {worker: datetime.fromisoformat(at).timestamp() for worker, at in reversed(found)}

    def write_seconds(self) -> float:
        return self.api_server(together=1, in_turn=300)["write_seconds"]

    def api_server(self, together: int, in_turn: int) -> dict[str, float]:
        """Its `rate` of creates, 32 at once, and the `write_seconds` of one after another."""
        figures = self.probe("time", together, in_turn)
        self._remove("dispatchnodes")
        return figures

    def probe(self, *arguments: object) -> dict[str, float]:
        program = Path(__file__).with_name("api_probe.py").read_text()
        token = self.operator.kubectl("create", "token", "towline").strip()  # only it may write a status
        command = ["python", "-c", program, token, self.kubectl.namespace, *map(str, arguments)]
        _, (output,) = self._job(restricted_pod(self._operator_image, command), 1, 1)
        return dict(json.loads(output))

    def pod_per_task(self, tasks: int, at_once: int) -> float:
        """Tasks a second of an Indexed Job whose pods each compute x + 1."""
        command = ["python", "-c", "import os; print(int(os.environ['JOB_COMPLETION_INDEX']) + 1)"]
        seconds, outputs = self._job(restricted_pod(self._worker_image, command), tasks, at_once)
        check(sorted(map(int, outputs)), list(range(1, tasks + 1)))
        return tasks / seconds

    def bare_pod(self) -> float:
        """Seconds until a pod of the worker's image has run `python -c pass`."""
        spec = restricted_pod(self._worker_image, ["python", "-c", "pass"])
        started = time.perf_counter()
        self.kubectl.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": spec})
        # The container's end shows a second or two before the pod's phase follows.
        ended = "jsonpath={.status.containerStatuses[0].state.terminated.reason}=Completed"
        self.kubectl("wait", "pod/bare", "--for", ended, "--timeout=5m")
        seconds = time.perf_counter() - started
        self.kubectl("delete", "pod/bare")
        return seconds

    def _job(self, pod: dict[str, Any], tasks: int, at_once: int) -> tuple[float, list[str]]:
        spec = {"completions": tasks, "parallelism": at_once, "completionMode": "Indexed", "backoffLimit": 0}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "reference"}}
        started = time.perf_counter()
        self.kubectl.create(job | {"spec": spec | {"template": {"spec": pod}}})
        self.kubectl("wait", "job/reference", "--for=condition=Complete", "--timeout=10m")
        seconds = time.perf_counter() - started
        outputs = self.kubectl("logs", "--selector=job-name=reference").splitlines()
        self.kubectl("delete", "job/reference", "--wait=false")
        self.kubectl(
            "delete", "--raw", f"/api/v1/namespaces/{self.kubectl.namespace}/pods?labelSelector=job-name"
        )
        wait_until(lambda: not self.kubectl.items("pods", "--selector=job-name"), "the Job's pods to go")
        return seconds, outputs

    def _remove(self, plural: str) -> None:
        path = f"/apis/towline.dev/v1alpha1/namespaces/{self.kubectl.namespace}/{plural}?limit=500"
        while json.loads(self.kubectl("delete", "--raw", path))["items"]:
            pass

    def _writes(self) -> int:
        return round(sum(map(float, _WRITES.findall(self.kubectl("get", "--raw", "/metrics")))))


def _memory(kubectl: Kubectl, pod: str) -> Memory:
    return Memory.in_status(kubectl("exec", pod, "--", "cat", "/proc/1/status"))
