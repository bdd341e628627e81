"""What a caller is told of a local run: exceptions, conditions and counts."""

import pytest
from tests.integration.shell import Shell

SCRIPT = """
    import numpy, towline

    class Missing(Exception):
        def __init__(self, number, *, detail):
            super().__init__(f"no sample {number}")
            self.detail = detail

    @towline.task
    def fail(number):
        if number:
            raise Missing(number, detail="x" * 9000)

    @towline.workflow
    def mapped():
        return fail.map([0, 7])

    @towline.task
    def delegate():
        return mapped()

    @towline.workflow(workers=1)
    def parent():
        return delegate()

    @towline.task
    def check(number):
        return numpy.int64(number) > 1

    @towline.task
    def kind(value):
        return type(value).__module__

    @towline.workflow(workers=1)
    def conditions():
        yes, no = check(2), check(0)
        fail.with_options(tolerated_failures=2).map([0, 1, 0, 2])
        return [kind.with_options(when=each)(yes) for each in (yes, no, numpy.True_, numpy.False_)]

    @towline.task
    def measure():
        return {"score": numpy.float64(0.95), "loss": numpy.float32(0.5)}

    @towline.workflow(workers=1, defaults={"if_skipped": "skip"})
    def branches():
        found = measure()
        good = (found["score"] > 0.9) & ~(found["loss"] >= 1)
        return [kind(kind.with_options(when=each)(1)) for each in (good, ~good)]

    if __name__ == "__main__":
        try:
            parent.run()
        except Missing as error:
            print(error, len(error.detail), type(error.__cause__).__name__)
"""


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_a_large_exception_comes_back_through_a_map_and_a_child_workflow(shell):
    assert shell.python(shell.write("flow.py", SCRIPT)).stdout == "no sample 7 9000 RemoteTraceback\n"
    assert len(shell.towline("list", "--local", "--all").stdout.splitlines()) == 3


def test_numpy_booleans_are_conditions_and_tolerated_failures_show_in_every_view(shell):
    done = shell.towline("run", f"{shell.write('flow.py', SCRIPT)}:conditions")
    assert done.stdout == '["numpy", null, "numpy", null]\n'
    assert "2/4 items (2 failed)" in done.stderr
    assert "2/4 items (2 failed)" in shell.towline("get", "--local", "@latest").stdout
    assert "2 of 4 items failed" in shell.towline("list", "--local").stdout


def test_a_comparison_of_numpy_floats_picks_one_branch_and_skips_the_other(shell):
    done = shell.towline("run", f"{shell.write('flow.py', SCRIPT)}:branches")
    assert done.stdout == '["builtins", null]\n'
    assert "which was skipped" in shell.towline("get", "--local", "@latest").stdout


def test_a_node_that_is_added_needs_no_dispatch(shell):
    node = """
        apiVersion: towline.dev/v1alpha1
        kind: Node
        metadata: {name: late}
        spec: {task: late, definition: {call: "builtins:abs", args: [-3]}}
    """
    with shell.started("run", shell.manifest("open", open=True)) as job:
        assert "is open" in job.stderr.readline()
        shell.towline("add", "--local", "@latest", shell.write("node.yaml", node))
        shell.towline("close", "--local", "@latest")
        job.communicate(timeout=60)
    assert shell.towline("result", "--local", "@latest", "late").stdout == "3\n"
