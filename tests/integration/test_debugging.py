"""Items' addresses, `diff`, `debug`, `stack` and attempts' usage, with the real local engine and workers."""

import json
import os
import signal

import pytest
from tests.integration import debugged
from tests.integration.shell import Shell
from tests.waiting import wait_until
from typer.testing import CliRunner

import towline
from towline.cli.app import app
from towline.client import item_records
from towline.errors import TowlineError


class Session(Shell):
    """Commands that only read run in this process, which saves starting one for each."""

    def cli(self, *arguments):
        done = CliRunner().invoke(app, [*arguments, "--local"], env=self.env, catch_exceptions=False)
        return done.stdout

    def handle(self, name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TOWLINE_HOME", str(self.home))
            return towline.get_run(name, local=True)

    def stored(self):
        return {path: path.read_bytes() for path in (self.home / "store").rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def quotes(tmp_path_factory):
    """The run `first`, whose item 37 has failed. Its file has been edited since."""
    shell = Session(tmp_path_factory.mktemp("quotes"))
    shell.printed = shell.towline(
        "run", shell.write("quotes.py", debugged.QUOTES), "--name", "first", status=1
    )
    shell.write("quotes.py", debugged.QUOTES.replace("SCALE = 100", "SCALE = 101"))
    return shell


def test_a_failure_shows_the_items_argument_and_how_to_debug_it(quotes):
    for text in (quotes.printed.stderr, quotes.cli("get", "first"), quotes.cli("explain", "first", "price")):
        assert "item 37 ('S37', 0, 'xxx" in text
    assert "towline debug --local first 'price[37]'" in quotes.printed.stderr
    assert "S37" not in quotes.cli("report", "first", "-o", "json")
    with pytest.raises(ZeroDivisionError, match=r"item 37 \('S37'"):
        quotes.handle("first").result()


def test_a_failed_run_counts_the_tasks_that_succeeded(quotes):
    tasks = quotes.handle("first").status().tasks
    count = f"{tasks.succeeded}/{tasks.total}"
    assert quotes.cli("list", "--name", "first").splitlines()[1].split()[2] == count
    for verb in ("get", "report"):
        assert f"{count} tasks (1 failed" in quotes.cli(verb, "first")


def test_every_failed_item_can_be_listed_and_followed_into_a_child_run(tmp_path):
    shell = Session(tmp_path)
    flow = """
    import towline

    @towline.task(retries={"on_error": 1, "backoff": "1ms"})
    def check(name):
        raise ValueError(f"bad {name}")

    @towline.workflow
    def inner(count):
        return check.map([f"é{at}" for at in range(count)])

    @towline.task
    def parent(count):
        return inner(count)

    @towline.workflow
    def outer():
        return parent.map([34])
    """
    shell.write("flow.py", flow)
    printed = shell.towline("run", "flow.py:outer", "--name", "top", "--workers", "1", status=1).stderr
    (child,) = (each.name for each in shell.handle("top").children())
    assert f"towline debug --local {child} 'check[" in printed
    assert f"for that, debug '{child}/check[" in shell.towline("debug", "--local", "top", "parent").stderr

    assert f"towline get --local {child} --all" in shell.cli("get", child)
    assert all(f"item {at} ('é{at}'): ValueError" in shell.cli("get", child, "--all") for at in (0, 33))
    (task,) = json.loads(shell.cli("get", child, "--all", "-o", "json"))["tasks"]
    assert [each["index"] for each in task["failedItems"]] == list(range(34))
    assert shell.cli("report", "top", "--all").count(f"✘ {child}/check[") >= 34
    assert len(json.loads(shell.cli("report", child, "--all", "-o", "json"))["failures"]) == 34

    shown = shell.cli("explain", "top", f"{child}/check[33]")
    assert shown.startswith("check[33]: Failed, attempt 2") and 'raise ValueError(f"bad' in shown
    with pytest.raises(towline.RunFailed, match="Failed on 'é33'"):
        shell.cli("result", "top", f"{child}/check[33]")
    with pytest.raises(TowlineError, match="takes only a whole task"):
        shell.cli("cancel", child, "check[33]")


def test_an_item_has_an_address(quotes):
    assert quotes.cli("logs", "first", "price[37]", "-f") == "pricing S37\n"
    assert quotes.cli("result", "first", "price[38]") == "100\n"
    run = quotes.handle("first")
    assert (run.task_result("price[39]"), run.logs("price[3]")) == (50, "pricing S3\n")


@pytest.mark.parametrize("verb", ["logs", "result", "explain", "debug"])
@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("price[40]", "has 40 items, from 0 to 39"),
        ("price[-1]", "numbered from 0"),
        ("symbols[0]", "has no items"),
        ("prise[1]", "did you mean 'price'"),
    ],
)
def test_a_wrong_address_is_explained(quotes, verb, address, message):
    with pytest.raises(TowlineError, match=message):
        quotes.cli(verb, "first", address)


def test_the_good_items_of_a_failed_map_can_be_read(quotes):
    expected = {index: 100 // (index - 37) for index in range(40) if index != 37}
    run = quotes.handle("first")
    assert run.item_results("price") == expected
    assert [(index, error.item[:6]) for index, error in run.item_errors("price").items()] == [(37, "('S37'")]
    assert json.loads(quotes.cli("result", "first", "price", "--partial")) == json.loads(json.dumps(expected))
    with pytest.raises(towline.RunFailed, match="price --partial"):
        quotes.cli("result", "first", "price")


def test_debug_opens_pdb_with_the_recorded_code_inputs_files_and_env(quotes):
    before = quotes.stored(), quotes.statuses("first")
    script = "!open('rates.txt', 'w').write('spoilt')\n" + debugged.PDB_INPUT
    done = quotes.towline("debug", "--local", "first", "price", input=script, status=1)
    assert "-> return SCALE // spread" in done.stdout and debugged.PDB_OUTPUT in done.stdout
    assert "returned 100" in quotes.towline("debug", "--local", "first", "price", "--index", "38").stderr
    assert (quotes.stored(), quotes.statuses("first")) == before


def test_diff_shows_parameters_code_and_the_items_that_differ(quotes):
    quotes.towline("run", "quotes.py", "--name", "second", "-p", "count=30")
    shown = quotes.cli("diff", "first", "second")
    for line in ("count: 40 -> 30", "-SCALE = 100", "+SCALE = 101", "price[12]: -4 -> -5"):
        assert f"  {line}\n" in shown
    price = json.loads(quotes.cli("diff", "first", "second", "-o", "json"))["tasks"][1]
    changed = [index for index in range(30) if 100 // (index - 37) != 101 // (index - 37)]
    assert [each["index"] for each in price["items"]] == [*changed, *range(30, 40)]
    assert "same parameters, code and results" in quotes.cli("diff", "first", "first")


def test_debug_takes_setup_steps_secrets_commands_and_every_kind_of_item(tmp_path):
    shell = Session(tmp_path)
    source = """
import asyncio, os, signal
def prepare():
    global prepared
    prepared = "yes"
def show(*values):
    raise ValueError(repr((values, prepared, len(os.environ["TOKEN"]))))
async def interrupted():
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
    await asyncio.get_running_loop().create_future()
def alarm(task_metadata):
    print([(each["task"], each["index"]) for each in task_metadata["failures"]])
"""
    item, secret = {"$item": "value"}, {"TOKEN": {"$secret": {"name": "api", "key": "API_KEY"}}}
    tasks = [
        {"name": "a[0]", "command": ["echo", item], "forEach": {"$param": "names"}},
        {"name": "each", "call": "show", "forEach": {"$each": "a[0]"}, "args": [item], "env": secret},
        {"name": "pairs", "call": "show", "forEach": {"product": [{"$from": "a[0]"}, {"range": 2}]}},
        {"name": "after", "call": "show", "args": [{"$from": "pairs"}]},
        {"name": "nap", "sleep": "1ms"},
        {"name": "interrupted", "call": "interrupted", "when": False},
        {"name": "alarm", "call": "alarm", "runIf": "failed", "dependsOn": ["each", "pairs"]},
    ]
    tasks[2] |= {"args": [item], "env": secret}
    spec = {"source": source, "setup": [{"call": "prepare"}], "parameters": {"names": ["x", "y"]}}
    key = {"API_KEY": "12345"}
    shell.towline("run", shell.manifest("m", tasks=tasks, **spec), "--name", "m", env=key, status=1)

    def debug(address, **options):
        return shell.towline("debug", "--local", "m", address, input="", **options).stderr

    assert "(('y',), 'yes', 5)" in debug("each[1]", env=key, status=1)
    assert "((('y', 0),), 'yes', 5)" in debug("pairs[2]", env=key, status=1)
    assert "set the variable API_KEY" in debug("each[1]", status=2)
    assert "returned 'y'" in debug("a[0][1]")
    assert shell.towline("debug", "--local", "m", "alarm").stdout == shell.cli("logs", "m", "alarm")
    assert (
        ")interrupted()" in shell.towline("debug", "--local", "m", "interrupted", input="", status=1).stdout
    )
    assert json.loads(shell.cli("result", "m", "a[0]")) == ["x", "y"]
    for task, message in {"after": "'pairs' is Failed", "nap": "no code", "a[0]": "choose one"}.items():
        with pytest.raises(TowlineError, match=message):
            shell.cli("debug", "m", task)


def test_stack_shows_where_tasks_hang_and_leaves_them_running(tmp_path):
    shell = Session(tmp_path)
    tasks = [
        *debugged.HANGING["tasks"],
        {"name": "secret", "command": ["sh", "-c", 'sh -c "sleep 600; : $T"']},
    ]
    tasks[-1]["env"] = {"T": {"$secret": {"name": "api", "key": "API_KEY"}}}
    shell.env["API_KEY"] = "hunter2"
    file = shell.manifest("hangs", source=debugged.HANGS, tasks=tasks)
    expected = [
        "price[1], running for",
        "time.sleep(0.05)  # waits for a quote",
        "C code holds the GIL",
        "ctypes.PyDLL(None).sleep(600)",
        "thread fetcher",
        "await asyncio.Event().wait()",
        "it runs a command, which has no Python stack",
        "sleep 600; : ***",
    ]

    def shows_all():
        try:
            shown = shell.cli("stack", "hangs")
        except TowlineError:
            return False
        assert "hunter2" not in shown
        return all(each in shown for each in expected) and "2/3 items" in shell.cli("get", "hangs")

    with shell.started("run", file, "--name", "hangs", "--workers", "1", "--slots", "6") as job:
        wait_until(shows_all)
        (native,) = json.loads(shell.cli("stack", "hangs", "native", "-o", "json"))
        assert [frame["function"] for frame in native["threads"][0]["frames"]] == ["native"]
        assert shell.cli("stack", "hangs", "price[1]").count("running for") == 1
        for arguments in (["get", "hangs"], ["explain", "hangs", "price"], ["explain", "hangs", "price[1]"]):
            assert "item 1 ('STUCK'): running for" in shell.cli(*arguments)
        for address, message in {"price[0]": "has ended .Succeeded", "later": "not running"}.items():
            with pytest.raises(TowlineError, match=message):
                shell.cli("stack", "hangs", address)
        assert shell.handle("hangs").status().tasks.running == 6
        os.kill(job.pid, signal.SIGINT)
        job.communicate(timeout=60)
    with pytest.raises(TowlineError, match=r"has ended \(Cancelled"):
        shell.cli("stack", "hangs")


def test_each_attempt_records_its_own_cpu_time_and_peak_memory(tmp_path):
    shell = Session(tmp_path)
    file = shell.manifest("uses", **debugged.USING)
    done = shell.towline("run", file, "--name", "uses", "--workers", "1", "--slots", "1", status=1)
    assert "item 0 ('ACME'): its process was killed" in done.stderr
    debugged.check_usage(shell.statuses("uses"))
    run = shell.handle("uses")
    with run.fetching() as fetch:
        items, tiny = (
            dict(item_records.records(run.task(name).status, fetch, pytest.fail))
            for name in ("items", "tiny")
        )
    assert items[0].usage.peak_memory > 90 << 20 > items[1].usage.peak_memory
    assert sum(each.usage is None for each in tiny.values()) > 200
    assert ", memory 2" in next(line for line in shell.cli("get", "uses").splitlines() if "large  " in line)
    assert "forks" in shell.cli("report", "uses").partition("CPU and memory")[2]
