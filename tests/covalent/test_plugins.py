"""Real Covalent plugins, run through `towline run`. Start these tests with tests/covalent/run."""

import json
import textwrap

SOURCE = """
import importlib.util, os

async def square(value, task_metadata):
    print("squaring", value)
    assert "SSH_CONNECTION" in os.environ and importlib.util.find_spec("towline") is None
    if value == 3 and task_metadata["attempt"] == 1:
        raise OSError("once more")
    return value * value

def fail():
    raise LookupError("not there")
"""


def test_items_run_over_ssh_and_each_attempt_has_its_own_ids(run, ssh, home):
    squares = {"call": "square", "forEach": [1, 2, 3], "args": [{"$item": "value"}]}
    script = 'test -n "$SSH_CONNECTION" && echo "$TOWLINE_TASK_NAME $0"'
    done = run(
        "ssh",
        ssh | {"remote_workdir": str(home / "items")},
        source=SOURCE,
        tasks=[
            {"name": "squares", **squares, "retries": {"onError": 1, "backoff": "10ms"}},
            {"name": "report", "command": ["sh", "-c", script, {"$from": "squares"}]},
        ],
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == "report [1, 4, 9]"
    assert "squaring 2" in done.stderr
    assert len(list((home / "items").glob("*/node_0"))) == 4  # the plugin names these by the two ids


def test_a_remote_exception_comes_with_its_traceback(run, ssh):
    done = run("ssh", ssh, source=SOURCE, tasks=[{"name": "fail", "call": "fail"}])
    assert done.returncode == 1
    assert "LookupError: not there" in done.stderr
    assert "in fail" in done.stderr


def test_a_workflows_own_modules_reach_the_remote_machine(towline, ssh, tmp_path):
    executor = {"use": "covalent", "options": {"plugin": "ssh", "arguments": ssh}}
    (tmp_path / "arithmetic.py").write_text("def double(x): return 2 * x")
    (tmp_path / "flow.py").write_text(
        textwrap.dedent(f"""
            import towline
            from arithmetic import double

            @towline.task(executor={executor!r})
            def answer(x):
                return double(x)

            @towline.workflow
            def main():
                return answer(21)
        """)
    )
    done = towline("run", "flow.py:main")
    assert (done.returncode, done.stdout.strip()) == (0, "42"), done.stderr


def test_a_timeout_cancels_the_plugins_job_by_its_handle(run):
    warm_up = {"name": "import", "call": "builtins:exec", "args": ["import covalent"]}
    warm_up |= {"executor": {"use": "default"}, "forEach": {"range": 2}}
    wait = {"name": "wait", "call": "builtins:int", "timeout": "8s", "dependsOn": ["import"]}
    done = run("waiting", {}, tasks=[warm_up, wait])
    assert done.returncode == 1
    assert 0 <= done.stderr.find("cancelled {'job': 17}") < done.stderr.find("torn down"), done.stderr


def test_an_unknown_plugin_is_named(run):
    done = run("shh", {}, tasks=[{"name": "any", "call": "builtins:int"}])
    assert done.returncode == 1
    assert "no Covalent plugin is named 'shh' (did you mean 'ssh'?)" in done.stderr
