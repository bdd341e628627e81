import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from towline import context
from towline.executors import Command, CommandFailed, Executor, ExecutorNotFound, TaskCancelled, load_executor
from towline.executors.base import interrupt


class Noting(Executor):
    """Notes each step in the metadata, and fails those that the metadata names."""

    def _note(self, step, task_metadata):
        assert context.task_metadata() is task_metadata
        task_metadata.setdefault("steps", []).append(step)
        if step in task_metadata.get("fail", ()):
            raise OSError(f"{step} failed")

    def setup(self, task_metadata):
        self._note("setup", task_metadata)

    def run(self, function, args, kwargs, task_metadata):
        self._note("run", task_metadata)
        return function(*args, **kwargs)

    def cancel(self, task_metadata):
        self._note("cancel", task_metadata)

    def teardown(self, task_metadata):
        self._note("teardown", task_metadata)


class AsyncNoting(Noting):
    async def setup(self, task_metadata):
        super().setup(task_metadata)

    async def run(self, function, args, kwargs, task_metadata):
        await asyncio.sleep(0)
        return super().run(function, args, kwargs, task_metadata)

    async def cancel(self, task_metadata):
        super().cancel(task_metadata)

    async def teardown(self, task_metadata):
        super().teardown(task_metadata)


@pytest.fixture(params=[Noting, AsyncNoting])
def executor(request):
    return request.param()


@pytest.fixture
def send_signal():
    """Cancels the attempt in the way that a worker does."""
    before = signal.signal(signal.SIGUSR1, lambda *_: interrupt())
    yield lambda: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def test_an_attempt_goes_through_setup_run_and_teardown(executor):
    metadata = {}
    assert executor.execute(round, [2.54], {"ndigits": 1}, metadata) == 2.5
    assert metadata["steps"] == ["setup", "run", "teardown"]


@pytest.mark.parametrize(
    ("fail", "steps"),
    [
        (["setup"], ["setup", "teardown"]),
        (["run"], ["setup", "run", "teardown"]),
        (["teardown"], ["setup", "run", "teardown"]),
        (["run", "teardown"], ["setup", "run", "teardown"]),
    ],
)
def test_teardown_follows_any_failure_and_the_first_error_is_raised(executor, fail, steps):
    metadata = {"fail": fail}
    with pytest.raises(OSError) as caught:
        executor.execute(int, [], {}, metadata)
    assert (str(caught.value), metadata["steps"]) == (f"{fail[0]} failed", steps)


@pytest.mark.parametrize("fail", [[], ["cancel"]])
def test_cancel_and_teardown_follow_an_interruption(executor, send_signal, fail):
    metadata = {"fail": fail}
    with pytest.raises(TaskCancelled):
        executor.execute(send_signal, [], {}, metadata)
    assert metadata["steps"] == ["setup", "run", "cancel", "teardown"]


def test_an_async_run_is_still_waiting_when_cancel_is_called(send_signal):
    class Waiting(AsyncNoting):
        async def run(self, function, args, kwargs, task_metadata):
            asyncio.get_running_loop().call_soon(send_signal)
            try:
                await asyncio.Event().wait()
            finally:
                self._note("run ends", task_metadata)

    metadata = {}
    with pytest.raises(TaskCancelled):
        Waiting().execute(int, [], {}, metadata)
    assert metadata["steps"] == ["setup", "cancel", "run ends", "teardown"]


def test_a_teardown_is_not_interrupted(send_signal):
    class Late(Noting):
        def teardown(self, task_metadata):
            send_signal()
            super().teardown(task_metadata)

    metadata = {}
    Late().execute(int, [], {}, metadata)
    assert metadata["steps"] == ["setup", "run", "teardown"]


def test_tasks_that_share_an_executor_at_the_same_time_see_only_their_own_metadata(executor):
    all_running = threading.Barrier(8, timeout=30)

    def task(task_metadata):
        all_running.wait()
        seen = task_metadata["index"], context.task_metadata()["index"]
        all_running.wait()
        return seen

    metadata = [{"index": index} for index in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda own: executor.execute(task, [], {}, own), metadata))
    assert results == [(index, index) for index in range(8)]
    assert all(own["steps"] == ["setup", "run", "teardown"] for own in metadata)
    assert vars(executor) == {}


def test_an_async_task_runs_under_any_executor(executor):
    async def task(value):
        await asyncio.sleep(0)
        return value + context.task_metadata()["index"]

    assert executor.execute(task, [1], {}, {"index": 2}) == 3


def test_an_async_executor_keeps_its_event_loop_between_tasks():
    class Looking(Executor):
        async def run(self, function, args, kwargs, task_metadata):
            return asyncio.get_running_loop()

    assert Looking().execute(int, [], {}, {}) is Looking().execute(int, [], {}, {})


@pytest.mark.parametrize(
    "task",
    [
        lambda a, b, task_metadata: (a, b, task_metadata),
        lambda task_metadata, a, b: (a, b, task_metadata),
        lambda a, task_metadata, /, b: (a, b, task_metadata),
        lambda *args, task_metadata=None: (*args, task_metadata),
    ],
)
def test_the_metadata_parameter_may_stand_anywhere(task):
    assert Executor().execute(task, [1, 2], {}, {"index": 0}) == (1, 2, {"index": 0})


def test_a_function_that_does_not_ask_for_metadata_gets_none():
    assert Executor().execute(lambda **kwargs: kwargs, [], {}, {"index": 0}) == {}


def test_metadata_and_counters_explain_that_they_need_a_task():
    Executor().execute(int, [], {}, {})
    for use in (context.task_metadata, context.counter("c").next):
        with pytest.raises(context.NotInTask, match="only inside a task"):
            use()
    with pytest.raises(ValueError, match="not 'pod'"):
        context.counter("c", scope="pod")


@pytest.mark.parametrize(
    ("printed", "parse", "result"),
    [
        ("a $HOME;\n\n", None, "a $HOME;\n"),
        ('{"a": [1]}\n', "json", {"a": [1]}),
        ("a\n\nb\x0cc\n", "lines", ["a", "", "b\x0cc"]),
        ("", "lines", []),
    ],
)
def test_the_result_of_a_command_is_its_output(printed, parse, result):
    assert Executor().execute(Command(["printf", "%s", printed], {}, parse), [], {}, {}) == result


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["echo", "hello"], "is not JSON .* begins 'hello'"),
        (["sh", "-c", "kill -TERM $$"], "was killed by SIGTERM"),
        (["echo hello"], "runs with no shell"),
        (["/"], "could not start"),
        (["yes"], "printed more than"),
    ],
)
def test_a_command_that_fails_says_how(argv, words, monkeypatch):
    monkeypatch.setattr("towline.executors.command.STDOUT_BYTES", 1000)
    with pytest.raises(CommandFailed, match=words):
        Command(argv, {}, "json")()


def test_an_executor_is_found_by_entry_point_or_path_and_reused_for_the_same_options(tmp_path, monkeypatch):
    (tmp_path / "queues.py").write_text(
        "from towline.executors import Executor\n"
        "class Queue(Executor):\n"
        "    def __init__(self, name, depth=1): self.name = name\n"
    )
    (info := tmp_path / "queues-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: queues\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[towline.executors]\nqueue = queues:Queue\n")
    monkeypatch.syspath_prepend(tmp_path)

    first = load_executor("queue", {"name": "a", "depth": 2})
    assert load_executor("queues:Queue", {"depth": 2, "name": "a"}) is first
    assert (first.name, load_executor("queue", {"name": "b"}).name) == ("a", "b")
    with pytest.raises(ExecutorNotFound, match="did you mean 'queue'"):
        load_executor("qeue")


@pytest.mark.parametrize(("use", "words"), [("json:Nothing", "not found"), ("json:loads", "not a subclass")])
def test_a_path_that_leads_to_no_executor_is_refused(use, words):
    with pytest.raises(ExecutorNotFound, match=words):
        load_executor(use)
