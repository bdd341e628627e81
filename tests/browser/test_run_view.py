"""What the page shows of one run, and what its buttons do to it."""

import json
import re
import tarfile

import pytest
from playwright.sync_api import expect
from tests.browser.looking import confirm, expect_nothing_clipped, panel, region, rows
from tests.integration.served import serving
from tests.integration.staged import Stage, ran, task
from tests.waiting import wait_until

from towline.text import byte_size

FLOW = """
import os, pathlib, towline

class Trap:
    def __reduce__(self):
        return os.mkdir, (os.path.join(os.environ["TOWLINE_HOME"], "unpickled"),)

@towline.task(outputs={"table": "table.csv", "plots": "plots"})
def write(day):
    pathlib.Path("table.csv").write_text(f"<script>{day}")
    pathlib.Path("plots").mkdir()
    pathlib.Path("plots/a.txt").write_text("a")
    return {"rows": list(range(3000))}

@towline.task
def trap():
    return [1, Trap()]

@towline.task
def square(number):
    return number * number

@towline.workflow
def below():
    return square.map([11, 12])

@towline.task
def decide():
    return below()

@towline.workflow
def main(day: str):
    write(day), trap()
    return {"day": day, "squares": decide()}
"""
SOURCE = """
import os, time

def wait_for(path):
    print("line one", flush=True)
    for step in ("more", "flood", "end"):
        while not os.path.exists(f"{path}-{step}"):
            time.sleep(0.02)
        print(*(range(2500) if step == "flood" else [step]), sep="\\n", flush=True)

def stall(path, index):
    while index == 0 and not os.path.exists(path):
        time.sleep(0.02)

def where(path):
    assert os.path.exists(path)
    return [os.environ.get(name) for name in ("TARGET", "ONLY_IN_THE_PAGE")]
"""


def failure(index):
    return {"phase": "Failed", "error": {"reason": "Exception", "message": f"ValueError: bad row {index}"}}


def open_run(page, served, name):
    page.goto(f"{served.origin}/runs/{name}#key={served.key}")
    expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()


def name_of(shell, stem):
    return wait_until(lambda: re.search(rf"{stem}-\w+", shell.towline("list", "--local").stdout))[0]


def test_a_finished_run_shows_its_parameters_results_files_and_children_and_unpickles_none(
    page, visit, shell
):
    shell.towline(
        "run", shell.write("flow.py", FLOW) + ":main", "-p", "day=tuesday", "--workers", 1, "--name", "whole"
    )
    visit("whole")
    expect(region(page, "Parameters")).to_contain_text("daytuesday")
    expect(region(page, "Result")).to_contain_text('{"day": "tuesday", "squares": [121, 144]}')
    with page.expect_download() as saving:
        region(page, "Files").get_by_role("button", name="table").click()
    assert (saving.value.suggested_filename, saving.value.path().read_text()) == (
        "table.csv",
        "<script>tuesday",
    )
    (listed,) = json.loads(
        shell.towline("list", "--local", "--name", "whole", "--show-size", "-o", "json").stdout
    )
    stored = byte_size(listed["storedBytes"])
    expect(page.get_by_text(f"Stored{stored}", exact=True)).to_be_visible()
    expect_nothing_clipped(page)
    page.go_back()
    page.get_by_label("Show sizes").check()
    expect(rows(page).filter(has_text="whole").get_by_role("cell", name=stored)).to_be_visible()
    page.go_forward()

    region(page, "Tasks").get_by_role("button", name="write").click()
    expect(region(panel(page), "Result")).to_contain_text("1234")  # from the store
    with page.expect_download() as saving:
        region(panel(page), "Files").get_by_role("button", name="plots").click()
    with tarfile.open(saving.value.path()) as archive:
        assert "a.txt" in archive.getnames()
    page.keyboard.press("Escape")
    region(page, "Tasks").get_by_role("button", name="trap").click()
    expect(region(panel(page), "Result")).to_contain_text(
        re.compile("<pickled.*towline result --local whole trap", re.S)
    )
    assert not (shell.home / "unpickled").exists()
    page.keyboard.press("Escape")

    region(page, "Child runs").get_by_role("link").click()
    expect(page.get_by_text("Child of whole")).to_be_visible()
    region(page, "Tasks").get_by_role("button", name="square").click()
    panel(page).get_by_label("Index of an item").fill("1")
    panel(page).get_by_role("button", name="Open item").click()
    expect(region(panel(page), "Result").locator("pre")).to_have_text("144")


def test_every_failure_can_be_listed_and_a_cut_list_says_so(page, served, shell):
    items = [ran(at / 10, at / 10 + 0.1, **(failure(at) if at % 3 == 0 else {})) for at in range(100)]
    others = [
        task("load", ran(0, 1)),
        task("broke", ran(1, 2, **failure("x"))),
        task("never", {"phase": "Cancelled"}),
    ]
    Stage(shell.home).add("many", task("price", items), *others, phase="Failed")
    page.goto(served.link)
    expect(rows(page).filter(has_text="many")).to_contain_text("2/4, 1 failed, 1 cancelled")
    page.get_by_role("link", name="many").click()
    failures = region(page, "What failed")
    expect(failures).to_contain_text("10 of 35")
    failures.get_by_role("button", name="Show more").click()
    expect(failures.get_by_role("listitem")).to_have_count(35)
    expect(failures.get_by_role("button", name="Show more")).to_have_count(0)

    caption = region(page, "Graph").locator(".box", has_text="price").locator(".caption")
    expect(caption).to_have_text("66/100 items, 34 failed, 10.0s")
    assert caption.evaluate(
        "it => it.getBBox().x + it.getBBox().width < it.parentNode.querySelector('.face').getBBox().width"
    )
    expect_nothing_clipped(page)

    page.get_by_role("searchbox", name="Filter tasks").fill("bad row x")
    page.reload()
    expect(rows(region(page, "Tasks"))).to_contain_text(["broke"])
    expect(rows(region(page, "Tasks"))).to_have_count(1)
    region(page, "Graph").get_by_role("button", name="price").click()
    expect(region(page, "Failed items")).to_contain_text("10 of 34")
    region(page, "Failed items").get_by_role("button", name="Show more").click()
    expect(region(page, "Failed items").get_by_role("listitem")).to_have_count(34)
    expect_nothing_clipped(page)


def test_a_failed_item_shows_its_argument_and_each_attempt_its_cpu_time_and_memory(page, served, shell):
    def usage(seconds, mebibytes):
        return {"usage": {"cpuSeconds": seconds, "peakMemory": mebibytes << 20}}

    raised = failure(1)
    raised["error"]["item"] = "'<i>recorded'"
    items = [ran(0, 1), ran(0, 1, **raised, **usage(0.25, 40)), ran(0, 1, **failure(2))]  # the last has none
    fit = ran(2, 4, failed=[(0, 1, "w1", "Exception")], **usage(2, 1536))
    fit["history"][0] |= usage(0.5, 100)
    price = task("price", items, forEach=["ACME", "BUST", "<i>CORP"])
    Stage(shell.home).add("measured", price, task("fit", fit), phase="Failed")
    open_run(page, served, "measured")
    arguments = ["'<i>recorded'", "'<i>CORP'"]
    expect(region(page, "What failed").get_by_role("listitem")).to_contain_text(arguments)
    expect(region(page, "CPU and memory")).to_contain_text("1.5GiSet resources.memory to 1920Mi")
    expect_nothing_clipped(page)
    region(page, "Tasks").get_by_role("button", name="fit").click()
    expect(region(page, "Attempts").get_by_role("listitem")).to_contain_text(
        ["CPU 500ms · peak memory 100Mi", "CPU 2.0s · peak memory 1.5Gi"]
    )
    page.keyboard.press("Escape")
    region(page, "Tasks").get_by_role("button", name="price").click()
    expect(region(page, "Failed items").get_by_role("listitem")).to_contain_text(arguments)
    region(page, "Failed items").get_by_role("button", name="Item 1").click()
    expect(region(page, "Argument")).to_contain_text(arguments[0])
    expect(region(page, "Attempts")).to_contain_text("CPU 250ms · peak memory 40Mi")


def test_reuse_shows_and_links_lead_to_the_earlier_run_its_retry_and_a_straggler(page, visit, shell):
    stage = Stage(shell.home)
    times = [(at / 100, at / 100 + 0.01) for at in range(199)] + [(2, 30)]
    stage.add("first", task("price", [ran(*each) for each in times]), phase="Failed")
    again = [ran(0, 1, reusedFrom="first")] * 199 + [ran(0, 1)]
    stage.add("second", task("price", again), task("load", ran(0, 1, reusedFrom="first")), retryOf="first")
    visit("first")
    region(page, "What would have made it shorter").get_by_role("button", name="price[199]").click()
    expect(panel(page).get_by_role("heading", level=2)).to_have_text("price[199]")
    page.keyboard.press("Escape")
    page.get_by_text("Retried as").get_by_role("link", name="second").click()
    expect(page.get_by_text("199 of 200 items reused")).to_be_visible()
    expect(
        rows(region(page, "Tasks")).filter(has_text="load").get_by_role("link", name="first")
    ).to_be_visible()
    region(page, "Graph").get_by_role("button", name="199 reused").click()
    expect(region(page, "Items")).to_contain_text("199 reused")
    panel(page).get_by_role("link", name="first").click()
    expect(page.get_by_role("heading", name="first", level=1)).to_be_visible()


def test_a_suspended_run_is_resumed_and_its_output_grows_around_a_selection(page, served, shell):
    gate = shell.folder / "talk"
    tasks = [{"name": "talk", "call": "wait_for", "args": [str(gate)]}]
    with shell.started("run", shell.manifest("paused", source=SOURCE, tasks=tasks, suspend=True)) as job:
        open_run(page, served, name_of(shell, "paused"))
        confirm(page, "Resume", "Resume run")
        region(page, "Tasks").get_by_role("button", name="talk").click()
        output = region(page, "Output").locator("pre")
        expect(output).to_have_text("line one")
        output.dblclick(position={"x": 20, "y": 18})
        (shell.folder / "talk-more").touch()
        expect(output).to_contain_text("more")
        assert page.evaluate("getSelection().toString()") == "line"

        with page.expect_response(lambda answer: "/logs" in answer.url and answer.json()["omitted"] > 0):
            (shell.folder / "talk-flood").touch()
        with page.expect_request(re.compile("/logs")):  # so that answer has been drawn
            pass
        assert page.evaluate("getSelection().toString()") == "line"
        page.evaluate("getSelection().removeAllRanges()")
        expect(output).to_contain_text("2499")

        page.keyboard.press("Escape")
        confirm(page, "Suspend", "Suspend run")
        confirm(page, "Resume", "Resume run")
        (shell.folder / "talk-end").touch()
        assert job.wait(60) == 0


def test_the_items_that_run_are_shown_with_their_workers_and_count_as_slot_use(page, served, shell):
    gate = shell.folder / "unstuck"
    price = {
        "name": "price",
        "call": "stall",
        "forEach": ["<b>ACME", "BUST", "CORP"],
        "args": [str(gate), {"$item": "index"}],
    }
    manifest = shell.manifest("stuck", source=SOURCE, tasks=[price])
    with shell.started("run", manifest, "--workers", "1", "--slots", "1") as job:
        open_run(page, served, name := name_of(shell, "stuck"))
        expect(region(page, "Now").get_by_role("listitem")).to_contain_text(
            [re.compile(r"price\[0\]'<b>ACME'on default-")]
        )
        expect(page.get_by_text("Workers1", exact=True)).to_be_visible()  # though no item has ended
        expect(region(page, "Timeline").locator("canvas")).to_be_visible()
        report = json.loads(shell.towline("report", "--local", name, "-o", "json").stdout)
        (worker,) = report["workers"]
        started = served.call(f"runs/{name}/task", task="price", index=0)["attempts"][0]["start"]
        assert report["slots"]["busySeconds"] == pytest.approx(report["seconds"] - started, abs=1e-3)
        assert report["slots"]["availableSeconds"] == pytest.approx(
            report["seconds"] - worker["ready"], abs=1e-3
        )

        region(page, "Graph").get_by_role("button", name="price").click()
        expect(region(page, "Running items")).to_contain_text("'<b>ACME'")
        region(page, "Running items").get_by_role("button", name="Item 0").click()
        expect(region(page, "Argument")).to_contain_text("'<b>ACME'")
        expect(region(page, "Attempts")).to_contain_text(worker["name"])
        gate.touch()
        expect(region(panel(page), "Result")).to_contain_text("null")
        assert job.wait(60) == 0


def test_a_retry_starts_as_its_run_did_and_first_says_what_will_differ(page, shell):
    gate, elsewhere = shell.folder / "mended", shell.folder / "elsewhere"
    elsewhere.mkdir()
    manifest = shell.manifest(
        "staging", source=SOURCE, tasks=[{"name": "a", "call": "where", "args": [str(gate)]}]
    )
    given = {"TARGET": "staging-s3cret", "REGION": "north"}
    for name, env in (("differs", given), ("alike", {"TARGET": "production"})):
        shell.towline("run", manifest, "--name", name, "--workers", 1, "--slots", 3, env=env, status=1)
    Stage(shell.home).add("earlier", task("a", ran(0, 1)), phase="Failed")
    assert not any(b"s3cret" in path.read_bytes() for path in shell.home.rglob("*") if path.is_file())
    gate.touch()

    env = shell.env | {"TARGET": "production", "ONLY_IN_THE_PAGE": "yes"}
    with serving("--local", env=env, cwd=elsewhere) as served:
        dialog = page.get_by_role("dialog")
        for name, warning in [
            ("earlier", "is not on record"),
            (
                "differs",
                "another value: TARGET.*not set: REGION.*towline retry --local differs --workers 1 --slots 3",
            ),
        ]:
            open_run(page, served, name)
            page.get_by_role("button", name="Retry").click()
            expect(dialog.get_by_role("alert")).to_contain_text(re.compile(warning))
            expect(dialog.get_by_role("button", name="Retry anyway")).to_be_visible()
        assert "production" not in dialog.inner_text()
        expect_nothing_clipped(page)

        open_run(page, served, "alike")
        page.get_by_role("button", name="Retry").click()
        expect(dialog).to_contain_text(
            re.compile(f"this run's code.*in {shell.folder} with --workers 1 --slots 3")
        )
        expect(dialog.get_by_role("alert")).to_have_count(0)
        dialog.get_by_role("button", name="Start retry").click()
        expect(region(page, "Result")).to_contain_text('["production", null]')
        retry = served.call("runs/alike/retries")[0]
        assert [each["slots"] for each in served.call(f"runs/{retry['name']}")["report"]["workers"]] == [3]
        assert served.call(f"runs/{retry['name']}/retry-plan", uid=retry["uid"])["directory"] == str(
            shell.folder
        )


def test_a_saved_report_holds_no_output_parameter_or_result(page, shell, run):
    def command(name, script, **more):
        return {"name": name, "command": ["sh", "-c", script, {"$param": "word"}], **more}

    tasks = [
        command("loud", 'echo "out $0"; echo "err $0" >&2; exit 3', retries={"onError": 1, "backoff": "1ms"}),
        command("garbled", 'echo "$0"', parse="json", forEach=[{"$param": "word"}]),
        command("good", 'echo "$0"'),
        command("unlisted", "true", forEach={"$from": "good"}),
        command("undecided", "true", when={"$from": "good"}),
    ]
    name = run("private", 1, parameters={"word": "hunter2"}, tasks=tasks)
    assert "hunter2" in json.dumps(shell.statuses(name)["loud"]["error"])
    shell.towline("report", "--local", name, "--html", "private.html")
    assert "hunter2" not in (shell.folder / "private.html").read_text()
    page.goto((shell.folder / "private.html").as_uri())
    expect(region(page, "What failed")).to_contain_text("is not JSON")
    expect(region(page, "What failed")).to_contain_text("it needs a list")
    region(page, "What failed").get_by_role("button", name="loud").click()
    expect(region(page, "Error")).to_contain_text("status 3")
    expect_nothing_clipped(page)
