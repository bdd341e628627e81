"""The web page and the saved report, as a person uses them."""

import functools
import http.server
import re
import threading

import pytest
from playwright.sync_api import expect
from tests.browser.looking import panel, region
from tests.integration.served import serving
from tests.integration.shell import Shell
from tests.integration.staged import Stage, ran, task
from tests.waiting import wait_until

MARKUP = "</script><img src=x onerror=alert(1)>&lt;\"'"
SOURCE = """
import os, time

def fail(text):
    print(text)
    raise ValueError(text)

def wait_for(path):
    print("waiting", flush=True)
    while not os.path.exists(path):
        time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def failed(browser, run):
    """A run with markup in each thing that a user can write."""
    tasks = [
        {"name": f"good {MARKUP}", "call": "builtins:int", "group": f"group {MARKUP}"},
        {"name": "items", "call": "builtins:int", "forEach": ["1", MARKUP], "args": [{"$item": "value"}]}
        | {"toleratedFailures": 1},
        {"name": f"bad {MARKUP}", "call": "fail", "args": [MARKUP], "dependsOn": [f"group {MARKUP}", "items"]}
        | {"retries": {"onError": 1, "backoff": "10ms"}},
    ]
    return run("failing", 1, source=SOURCE, tasks=tasks)


def tab_to(page, locator):
    for _ in range(60):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("Tab never leads there")


def test_a_failure_shows_its_attempts_error_output_and_trace_all_as_text(page, visit, served, failed):
    visit(failed)
    expect(region(page, "What failed").get_by_role("listitem").first).to_contain_text(f"ValueError: {MARKUP}")
    expect(region(page, "Graph").get_by_role("button", name=f"good {MARKUP}")).to_be_visible()
    expect(region(page, "Timeline")).to_contain_text(f"bad {MARKUP}")
    region(page, "What failed").get_by_role("button", name=f"bad {MARKUP}").click()
    page.reload()  # the address names the task, and the key is remembered
    expect(panel(page).get_by_role("heading", level=2)).to_have_text(f"bad {MARKUP}")
    expect(region(page, "Attempts").get_by_role("listitem")).to_contain_text(["Attempt 1", "Attempt 2"])
    expect(region(page, "Error")).to_contain_text("Traceback")
    expect(region(page, "Output").locator("pre")).to_have_text(f"{MARKUP}\n(attempt 2) | {MARKUP}")
    expect(panel(page)).to_contain_text(f"group {MARKUP}")
    trace_id = served.call(f"runs/{failed}")["report"]["dispatch"]["traceId"]
    link = re.compile(rf"https://traces\.example/{trace_id}\?span=[0-9a-f]{{16}}$")
    expect(panel(page).get_by_role("link", name="Open trace")).to_have_attribute("href", link)
    assert page.locator("img, body script").count() == 0
    assert served.key not in page.url

    page.keyboard.press("Escape")
    region(page, "Tasks").get_by_role("button", name="items").click()
    region(page, "Failed items").get_by_role("button", name="Item 1").click()
    expect(region(page, "Error")).to_contain_text("invalid literal")


def test_the_keyboard_alone_leads_to_a_task_through_the_timeline_and_the_graph(page, served, failed):
    page.goto(served.link)
    tab_to(page, page.get_by_role("link", name=failed))
    page.keyboard.press("Enter")
    tab_to(page, timeline := page.get_by_role("application"))
    for key in ("ArrowRight", "End", "+"):
        page.keyboard.press(key)
    expect(region(page, "Timeline").get_by_role("status")).to_contain_text("attempt 2")
    page.keyboard.press("Enter")
    expect(panel(page)).to_be_focused()
    expect(panel(page).get_by_role("heading", level=2)).to_have_text(f"bad {MARKUP}")
    page.keyboard.press("Escape")
    expect(timeline).to_be_focused()

    tab_to(page, region(page, "Graph").get_by_role("button", name="good"))
    page.keyboard.press("ArrowRight")
    expect(region(page, "Graph").get_by_role("button", name="bad")).to_be_focused()
    page.keyboard.press("Enter")
    expect(region(page, "Error")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_chosen(page, visit, failed):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 64

    visit(failed)
    canvas = functools.partial(page.locator("canvas").evaluate, "canvas => canvas.toDataURL()")
    light = canvas()
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    wait_until(lambda: is_dark() and canvas() != light)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.get_by_role("heading", name=failed)).to_be_visible()
    assert not is_dark()


def test_approvals_are_decided_on_the_page(page, visit, shell):
    tasks = [
        {"name": "first", "approval": {"message": MARKUP}},
        {"name": "second", "approval": {"message": {"$from": "first", "path": ["value", "note"]}}},
    ]
    with shell.started("run", shell.manifest("asks", tasks=tasks)) as job:
        name = wait_until(lambda: re.search(r"asks-\w+", shell.towline("list", "--local").stdout))[0]
        visit(name)
        waiting, panel, dialog = (
            region(page, "Waiting for approval"),
            page.locator("aside"),
            page.get_by_role("dialog"),
        )
        waiting.get_by_role("button", name="first").click()
        panel.get_by_role("button", name="Approve").click()
        expect(dialog).to_contain_text(MARKUP)
        dialog.get_by_label("Value").fill("fine")
        dialog.get_by_role("button", name="Approve").click()
        expect(dialog).to_contain_text("the value is not JSON")
        dialog.get_by_label("Value").fill('{"note": "a&b=c"}')
        dialog.get_by_role("button", name="Approve").click()
        expect(panel).to_contain_text("approved by")
        expect(panel.get_by_role("button", name="Approve")).to_have_count(0)

        expect(waiting).to_contain_text("a&b=c")
        waiting.get_by_role("button", name="second").click()
        panel.get_by_role("button", name="Reject").click()
        dialog.get_by_label("Reason").fill("not today")
        dialog.get_by_role("button", name="Reject").click()
        expect(region(page, "Error")).to_contain_text(re.compile("rejected by .*: not today"))
        assert job.wait(60) == 1


def test_a_live_run_is_followed_cancelled_and_retried(page, served, shell):
    gates = [shell.folder / name for name in ("first", "second")]
    tasks = [
        {"name": "first", "call": "wait_for", "args": [str(gates[0])]},
        {"name": "second", "call": "wait_for", "args": [str(gates[1])], "dependsOn": ["first"]},
    ]
    page.goto(served.link)
    with shell.started("run", shell.manifest("live", source=SOURCE, tasks=tasks), "--workers", "1") as job:
        page.get_by_role("link", name="Pools").click()
        expect(region(page, "default")).to_contain_text(re.compile(r"Busy\s*1"))
        region(page, "default").get_by_role("link", name="live-").click()
        box = functools.partial(region(page, "Graph").get_by_role, "button")
        expect(box(name="second, Waiting")).to_be_visible()
        expect(region(page, "Now").get_by_role("listitem")).to_contain_text(["first"])
        box(name="first, Running").click()
        expect(region(page, "Output")).to_contain_text("waiting")
        page.keyboard.press("Escape")
        gates[0].touch()
        expect(box(name="second, Running")).to_be_visible()
        expect(box(name="first, Succeeded")).to_be_focused()

        posts = []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
        for answer in ("Go back", "Cancel run"):
            assert posts == []
            page.get_by_role("button", name="Cancel", exact=True).click()
            page.get_by_role("dialog").get_by_role("button", name=answer).click()
        assert job.wait(60) == 1
    expect(box(name="second, Cancelled")).to_be_visible()

    gates[1].touch()
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("dialog").get_by_role("button", name="Start retry").click()
    expect(box(name="first, Succeeded, reused")).to_be_visible()
    expect(box(name="second, Succeeded")).to_be_visible()


def test_two_thousand_tasks_are_a_few_boxes_that_unfold(page, visit, shell):
    parts = [task(f"part-{at}", ran(1 + at, 2 + at), "split") for at in range(2000)]
    parts[1234][1].update(phase="Failed", error={"reason": "Exception", "message": "no"})
    Stage(shell.home).add("wide", task("split", ran(0, 1)), *parts, phase="Failed")
    visit("wide")
    boxes = region(page, "Graph").get_by_role("group").get_by_role("button")
    expect(boxes).to_have_count(2)
    for count in (21, 30, 39):  # the failure leads the way
        boxes.filter(has_text="1 failed").click()
        expect(boxes).to_have_count(count)
    expect(boxes.filter(has_text="part-1234")).to_have_accessible_name(re.compile("Failed"))
    page.get_by_role("button", name="Fold part", exact=True).click()
    expect(boxes).to_have_count(2)
    page.get_by_role("searchbox", name="Filter tasks").fill("part-199")
    expect(region(page, "Tasks").locator("tbody tr")).to_have_count(11)


def test_the_timeline_shows_a_worker_arriving_and_what_it_stole(page, visit, shell):
    steal = {"at": "2027-01-15T08:00:05Z", "from": "early", "to": "late", "reason": f"since {MARKUP}"}
    moved = ran(5.5, 10, "late", came=(1, 5), steals=[steal])
    Stage(shell.home).add("theft", task("kept", ran(0, 10, "early", came=(-2, -1))), task("moved", moved))
    visit("theft")
    canvas, tip = page.locator("canvas"), region(page, "Timeline").get_by_role("status")
    size = canvas.bounding_box()
    for second, text in [
        (3, "lateAsked for at 1.0s, ready at 5.0s"),
        (5, f"moved was stolen at 5.0ssince {MARKUP}"),
        (8, "moved4.5s from 5.5s, on late"),
    ]:
        x, y = 210 + (size["width"] - 226) * second / 10, size["height"] - 34
        canvas.hover(position={"x": x, "y": y})
        expect(tip).to_contain_text(text)
        assert canvas.evaluate("(it, at) => it.getContext('2d').getImageData(...at, 1, 1).data[3]", [x, y])


def test_a_saved_report_needs_nothing_but_its_file(page, shell, failed):
    shell.towline("report", "--local", failed, "--html", "report.html")
    requests = []
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    page.goto(address := (shell.folder / "report.html").as_uri())
    expect(page.locator("canvas")).to_be_visible()
    expect(page.locator(".card").first).to_have_css("border-top-left-radius", "10px")
    region(page, "Graph").get_by_role("button", name=f"bad {MARKUP}").click()
    expect(region(page, "Error")).to_contain_text(f"ValueError: {MARKUP}")
    expect(panel(page).get_by_role("button", name="Copy the trace id")).to_be_visible()
    assert page.get_by_role("button", name="Retry").count() == page.locator("img").count() == 0
    assert requests == [address]


def test_another_origin_can_neither_call_the_page_nor_frame_it(page, visit, served, failed, tmp_path):
    visit(failed)  # so the browser has the key
    cookies, runs = [], served.call("runs")
    uid = next(each["uid"] for each in runs if each["name"] == failed)

    class Neighbour(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            cookies.append(self.headers["Cookie"])

    (tmp_path / "index.html").write_text(f'<iframe src="{served.link}"></iframe>')
    handler = functools.partial(Neighbour, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        neighbour.shutdown()
    assert set(cookies) == {None} and other.evaluate("localStorage.length") == 0
    assert not other.frames[1].url.startswith(served.origin)

    fetch = "([url, options]) => fetch(url, options).then(answer => answer.text(), () => '')"
    retry = f"{served.origin}/api/runs/{failed}/retry?uid={uid}"
    with_key = {"headers": {"Authorization": f"Bearer {served.key}"}}  # even if it had that
    assert failed in page.evaluate(fetch, [f"{served.origin}/api/runs", with_key])
    for options in ({}, with_key, {"mode": "no-cors", "credentials": "include"}):
        assert other.evaluate(fetch, [f"{served.origin}/api/runs", options]) == ""
        assert other.evaluate(fetch, [retry, options | {"method": "POST"}]) == ""
    assert len(served.call("runs")) == len(runs)


def test_the_page_says_when_it_has_no_key_no_runs_or_no_server(page, tmp_path):
    with serving("--local", env=Shell(tmp_path).env) as served:
        page.goto(served.origin)
        expect(page.get_by_text("This page needs its key")).to_be_visible()
        page.goto(served.link)
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.goto(f"{served.origin}/#/runs/absent")
        expect(page.get_by_text("there is no local run named 'absent'")).to_be_visible()
        page.get_by_role("link", name="Pools").click()
        expect(page.get_by_text("No pools")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
