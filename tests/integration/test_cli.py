"""The command line, with the real local engine and workers."""

import json
import os
import pty
import signal
import subprocess

import psutil
import pytest
import yaml
from tests.integration.shell import ROOT, TOWLINE, Shell, survivors
from tests.waiting import wait_until

SQUARES = ROOT / "examples/squares.yaml"
ODD_NAME = "[red]odd[/] & ?name"
BREAKS = """
def fine():
    print("\\x1b]0;title\\x07[bold]all fine")
    return {"b": 1.0, "a": [None]}

def divide(by):
    print("dividing by", by)
    return 1 / by
"""
FOREVER = [
    {"name": "quick", "command": ["sh", "-c", "echo done >&2"]},
    {"name": "hold", "command": ["sh", "-c", "echo holding >&2; exec sleep 600"], "dependsOn": ["quick"]},
    {"name": "next", "command": ["true"], "dependsOn": ["hold"]},
]


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """A shell whose latest run has failed, and what that run printed."""
    shell = Shell(tmp_path_factory.mktemp("failed"))
    tasks = [
        {"name": ODD_NAME, "call": "fine"},
        {
            "name": "divide",
            "call": "divide",
            "forEach": [0],
            "args": [{"$item": "value"}],
            "dependsOn": [ODD_NAME],
        },
        {"name": "total", "call": "builtins:sum", "args": [{"$from": "divide"}]},
    ]
    return shell, shell.towline("run", shell.manifest("breaks", source=BREAKS, tasks=tasks), status=1)


def read_until(stream, text):
    assert any(text in line for line in stream), f"it ended without {text!r}"


def test_run_prints_the_result_alone_and_delete_frees_everything(shell):
    done = shell.towline("run", "-", "-p", "count=5", "--workers", 1, "--slots", 2, input=SQUARES.read_text())
    assert done.stdout == "30\n"
    assert all(f"squares[{index}] | running as squares-" in done.stderr for index in range(5))
    assert shell.towline("result", "--local", "@latest").stdout == "30\n"

    shell.towline("delete", "--local", "@latest")
    assert shell.towline("list", "--local", "-o", "json").stdout == "[]\n"
    assert [
        path for top in ("store", "runs") for path in (shell.home / top).rglob("*") if path.is_file()
    ] == []


def test_a_failed_run_shows_the_task_and_its_traceback(failed):
    _, done = failed
    assert done.stdout == ""
    assert "return 1 / by" in done.stderr
    assert "Failed: task 'divide', item 0 (0): ZeroDivisionError" in done.stderr
    assert "\x1b" not in done.stderr


def test_list_and_get_show_phases_and_errors(failed):
    shell, _ = failed
    name, phase, *_ = shell.towline("list", "--local").stdout.splitlines()[1].split()
    assert name.startswith("breaks-") and phase == "Failed"
    tree = shell.towline("get", "--local", name).stdout
    assert f"✔ {ODD_NAME}  Succeeded" in tree
    assert "└─✘ divide" in tree and "item 0 (0): ZeroDivisionError" in tree
    data = yaml.safe_load(shell.towline("get", "--local", name, "-o", "yaml").stdout)
    assert [task["status"]["phase"] for task in data["tasks"]] == ["Succeeded", "Failed", "Skipped"]
    assert "access" not in data["status"]


def test_logs_results_and_stories_outlast_the_run(failed):
    shell, _ = failed
    assert "divide[0] | dividing by 0\n" in shell.towline("logs", "--local", "@latest").stdout
    assert shell.towline("logs", "--local", "@latest", ODD_NAME).stdout == "\x1b]0;title\x07[bold]all fine\n"
    assert shell.towline("result", "--local", "@latest", ODD_NAME).stdout == '{"b": 1.0, "a": [null]}\n'
    assert shell.towline("result", "--local", "@latest", status=1).stdout == ""
    story = shell.towline("explain", "--local", "@latest", ODD_NAME).stdout
    assert story.index("Queued") < story.index("Assigned") < story.index("Started")
    assert "did you mean 'divide'" in shell.towline("logs", "--local", "@latest", "divid", status=2).stderr


def test_the_shell_completes_runs_and_tasks(failed):
    shell, _ = failed

    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_TOWLINE_COMPLETE": "complete_bash"}
        return shell.towline(env=words).stdout.split()

    assert complete("towline get --local br")[0].startswith("breaks-")
    assert complete("towline logs --local @latest to") == ["total"]


def test_another_shell_follows_explains_and_cancels_a_run(shell):
    with shell.started("run", shell.manifest("forever", tasks=FOREVER)) as run:
        read_until(run.stderr, "hold | holding")
        with shell.started("logs", "-f", "--local", "@latest", "hold") as logs:
            read_until(logs.stdout, "holding")
            answer = shell.towline("explain", "--local", "@latest", "next", "-o", "json")
            assert "hold" in json.loads(answer.stdout)["waitingFor"][0]
            assert answer.stderr == ""  # so it came from the scheduler
            assert "still Running" in shell.towline("result", "--local", "@latest", status=2).stderr
            assert shell.towline("logs", "-f", "--local", "@latest", "quick").stdout == "done\n"
            shell.towline("cancel", "--local", "@latest")
            assert (logs.wait(60), run.wait(60)) == (0, 1)
    assert "Cancelled" in shell.towline("watch", "--local", "@latest", status=1).stderr


def test_ctrl_c_cancels_the_run_and_leaves_no_process(shell):
    with shell.started("run", shell.manifest("forever", tasks=FOREVER)) as run:
        read_until(run.stderr, "hold | holding")
        descendants = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) == 130
    assert len(descendants) >= 3
    assert survivors(descendants) == []
    assert "Cancelled" in shell.towline("list", "--local").stdout


def test_a_run_whose_engine_dies_is_not_waited_for(shell):
    with shell.started("run", shell.manifest("forever", tasks=FOREVER)) as run:
        read_until(run.stderr, "hold | holding")
        descendants = psutil.Process(run.pid).children(recursive=True)
        psutil.Process(run.pid).children()[0].kill()
        assert run.wait(60) == 1
        assert "its engine stopped" in run.stderr.read()
    assert "its engine stopped" in shell.towline("list", "--local").stdout
    wait_until(lambda: not survivors(descendants))


def test_a_terminal_gets_a_live_display_and_standard_output_stays_clean(shell):
    screen, terminal = pty.openpty()
    options = {
        "stdout": subprocess.PIPE,
        "stderr": terminal,
        "env": shell.env | {"TERM": "xterm", "COLUMNS": "100"},
    }
    with (
        subprocess.Popen([*TOWLINE, "run", SQUARES], **options) as run,
        open(screen, "rb", buffering=0) as output,
    ):
        os.close(terminal)
        shown = b""
        while b"Succeeded in" not in shown:
            shown += output.read(4096)
        assert run.stdout.read() == b"14\n"
    assert all(part.encode() in shown for part in ("━", "└─", "4/4 items", "running as"))


def test_a_python_file_takes_typed_parameters_and_prints_a_result_that_is_not_json(shell):
    shell.write(
        "my-flow.py",
        """
        import towline
        print("importing")

        @towline.task
        def describe(*values):
            return values, {1}, float("nan")

        @towline.workflow
        def flow(count: int, rate=0.5, label: str | None = None):
            return describe(count, rate, label)
        """,
    )
    done = shell.towline("run", "my-flow.py:flow", "-p", "count=3", "-p", "rate=2", "-p", "label=7")
    assert done.stdout == '[[3, 2.0, "7"], [1], "nan"]\n'
    assert "local=True).result()" in done.stderr
    assert "add -p count=VALUE" in shell.towline("run", "my-flow.py", status=2).stderr
    assert "did you mean 'flow'" in shell.towline("run", "my-flow.py:flo", status=2).stderr


def test_lint_checks_every_file_and_names_the_lines(shell):
    shell.write("syntax.yaml", SQUARES.read_text().replace("value * value", "value *"))
    shell.write("warning.yaml", SQUARES.read_text().replace("count: 4", "count: 010"))
    shell.write(
        "branch.py", "import towline\n@towline.workflow\ndef flow():\n    if towline.task(len)([]): pass"
    )
    done = shell.towline("lint", "syntax.yaml", "missing.yaml", "branch.py", "warning.yaml", status=2)
    assert done.stdout == "warning.yaml: ok\n"
    for text in (
        "syntax.yaml:13: error",
        "missing.yaml: error",
        'branch.py", line 4',
        "warning.yaml:6: warning",
    ):
        assert text in done.stderr
    shell.towline("lint", "--strict", "warning.yaml", status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", SQUARES, "-p", "cuont=1"], "did you mean 'count'"),
        (["run", SQUARES, "--workers", "0"], "--workers"),
        (["submit", SQUARES], "there is no kubeconfig"),
        (["get", "--local", "@latest"], "there are no runs"),
        (["list", "--local", "-n", "lab"], "no namespace"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(shell, arguments, message):
    done = shell.towline(*arguments, status=2)
    assert done.stdout == ""
    assert message in done.stderr and "Traceback" not in done.stderr


def test_help_cuts_no_summary_short(shell):
    assert "...\n" not in shell.towline("--help", env={"COLUMNS": "80"}).stdout.partition("Commands:")[2]


def test_a_syntax_error_in_the_source_starts_no_local_run(shell):
    file = shell.manifest("typo", source="def f()\n    pass", tasks=[{"name": "f", "call": "f"}])
    assert "error: spec.source, line 1: SyntaxError" in shell.towline("run", file, status=2).stderr


def test_a_reference_without_its_dollar_and_a_command_as_text_get_their_fixes(shell):
    data = [{"from": "Paris"}, {"from": "a", "to": "b"}, {"$literal": {"from": "a"}}]
    tasks = [
        {"name": "a", "call": "builtins:print", "args": data, "kwargs": {"from": "a"}},
        {"name": "b", "call": "builtins:len", "args": [[{"from": "a", "path": [0]}]]},
    ]
    (warning,) = shell.towline("lint", shell.manifest("bare", tasks=tasks)).stderr.splitlines()
    assert warning.endswith("warning: {from: a} is plain data; for a reference, write $from")
    file = shell.manifest("text", tasks=[{"name": "a", "command": "echo hi"}])
    assert "[sh, -c" in shell.towline("lint", file, status=2).stderr


def test_a_run_whose_output_is_no_terminal_loads_neither_rich_nor_a_cluster_client(shell):
    done = shell.python("-X", "importtime", "-m", "towline", "run", SQUARES)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "pydantic" in loaded and not loaded & {"rich", "kubernetes", "aiohttp"}


def test_help_loads_nothing_slow(shell):
    done = shell.python("-X", "importtime", "-m", "towline", "--help")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "explain" in done.stdout and "typer" in loaded
    assert not loaded & {
        "pydantic",
        "rich",
        "yaml",
        "requests",
        "kubernetes",
        "aiohttp",
        "cloudpickle",
        "sqlite3",
    }
    assert shell.towline("--version").stdout.startswith("towline 0.")
