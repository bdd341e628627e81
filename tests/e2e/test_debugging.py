"""Finding and debugging runs on the cluster, in a namespace that allows no privileges."""

import json

from tests.e2e.kubectl import resource, wait_until
from tests.integration import debugged

import towline as sdk


def test_a_failed_run_is_found_compared_debugged_and_deleted(kubectl, towline, succeed, tmp_path):
    kubectl.pool(maxWorkers=1)
    (file := tmp_path / "quotes.py").write_text(debugged.QUOTES)
    failed = towline("submit", file, "--name", "first", "-l", "team=risk", "--watch")
    assert failed.returncode == 1 and "item 37 ('S37', 0" in failed.stderr
    assert "a run named 'first' already" in towline("submit", file, "--name", "first").stderr
    file.write_text(debugged.QUOTES.replace("SCALE = 100", "SCALE = 101"))
    succeed("submit", file, "--name", "second", "-l", "team=ml", "-p", "count=30", "--watch")

    options = "-l", "team in (risk,x)", "--show-parameters", "--show-size", "-o", "json"
    (listed,) = json.loads(succeed("list", *options))
    assert listed["parameters"] == {"count": 40} and listed["storedBytes"] > 8000
    (run,) = sdk.list_runs(phase="Failed", newer_than="1h")
    assert run.logs("price[37]") == "pricing S37\n" and len(run.item_results("price")) == 39
    assert "price[12]: -4 -> -5" in succeed("diff", "first", "second")
    assert "Failed items of price:\n  item 37 (" in succeed("get", "first", "--all")
    assert succeed("explain", "first", "price[37]").startswith("price[37]: Failed")

    before = kubectl.items("dispatches,dispatchnodes"), run.stored_bytes()
    assert debugged.PDB_OUTPUT in towline("debug", "first", "price[37]", input=debugged.PDB_INPUT).stdout
    assert succeed("delete", "-l", "team!=ml", "--dry-run") == "first would be deleted\n"
    assert (kubectl.items("dispatches,dispatchnodes"), run.stored_bytes()) == before
    succeed("delete", "-l", "team!=ml")
    assert [each.name for each in sdk.list_runs()] == ["second"]


def test_stack_shows_where_tasks_hang(kubectl, towline, succeed):
    kubectl.pool(maxWorkers=1, slots=6)
    kubectl.create(resource("Dispatch", "hangs", debugged.HANGING))
    expected = "price[1], running", "PyDLL(None).sleep(600)", "thread fetcher", "Event().wait()", "sleep 600"

    def shows_all():
        shown = towline("stack", "hangs").stdout
        return all(each in shown for each in expected)

    wait_until(shows_all, "every task's stack")
    assert "item 1 ('STUCK'): running for" in succeed("get", "hangs")
    assert "not running" in towline("stack", "hangs", "later").stderr
    assert kubectl.status("dispatch", "hangs")["tasks"]["running"] == 5
    assert succeed("cancel", "--phase", "Running") == "hangs cancelled\n"


def test_attempts_record_their_cpu_time_and_peak_memory(kubectl, succeed):
    kubectl.pool(maxWorkers=1, slots=1)
    kubectl.create(resource("Dispatch", "uses", debugged.USING))
    kubectl.finished("uses")
    debugged.check_usage({each["spec"]["task"]: each["status"] for each in kubectl.items("dispatchnodes")})
    assert "CPU and memory" in succeed("report", "uses")
