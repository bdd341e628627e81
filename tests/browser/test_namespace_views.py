"""The list of runs, and the views of templates, schedules and approvals."""

import json
import re

import pytest
from playwright.sync_api import expect
from tests.browser.looking import confirm, expect_nothing_clipped, region, rows
from tests.integration.staged import Stage, ran, task

from towline.local.resources import ResourceTable

DEPLOYED = """
apiVersion: towline.dev/v1alpha1
kind: DispatchTemplate
metadata: {name: load}
spec:
  parameters: {day: "", count: 3, dry: true, columns: [a], note: "<b>as it is</b>"}
  requiredParameters: [day]
  tasks:
    - {name: ask, approval: {message: {$concat: ["Load ", {$param: day}, "?"]}}, when: {$param: dry}}
  result: [{$param: day}, {$param: count}, {$param: dry}, {$param: columns}, {$param: note}]
---
apiVersion: towline.dev/v1alpha1
kind: DispatchSchedule
metadata: {name: nightly}
spec:
  cron: "30 3 * * *"
  timezone: Asia/Tokyo
  timeParameters: {day: {format: "%Y"}}
  dispatch: {template: load, parameters: {dry: false}}
"""


@pytest.fixture(scope="module")
def deployed(browser, shell):
    shell.towline("deploy", "--local", shell.write("deployed.yaml", DEPLOYED))


def test_runs_are_found_by_each_filter_and_the_address_keeps_them(page, served, shell):
    stage, one = Stage(shell.home), task("a", ran(0, 1))
    for at in range(120):
        stage.add(f"bulk-{at}", one)
    risk = stage.add(
        "risk-daily", one, phase="Failed", labels={"team": "risk"}, parameters={"day": "tuesday"}
    )
    stage.update(risk, message="the disk is full")
    stage.add("by-clock", one, labels={"towline.dev/schedule": "hourly"})
    stage.update(stage.add("from-store", one), templates={"name": "stored", "digest": "0" * 64})
    page.goto(served.link)
    expect(page.get_by_text("100 of 123")).to_be_visible()
    page.get_by_role("button", name="Show more").click()
    expect(rows(page)).to_have_count(123)
    for label, text, found in [
        ("Search runs", "DISK full", ["risk-daily"]),
        ("Labels", "team in (risk,ops)", ["risk-daily"]),
        ("Name", "bulk-11?", [f"bulk-{at}" for at in range(119, 109, -1)]),
        ("Template", "stored", ["from-store"]),
        ("Schedule", "hourly", ["by-clock"]),
        ("Older than", "2027-01-14", []),
        ("Newer than", "2027-01-17", []),
    ]:
        with page.expect_response(lambda answer: answer.url.count("=") == 2):
            page.get_by_label(label, exact=True).fill(text)
        expect(rows(page).locator("a:not(.tag)")).to_have_text(found)
        expect(page.get_by_role("alert")).to_have_count(0)
        page.get_by_label(label, exact=True).clear()
        expect(rows(page)).to_have_count(123)
    page.get_by_label("Labels").fill("team=(")
    expect(page.get_by_role("alert")).to_contain_text("is not a label selector")
    page.get_by_label("Labels").clear()

    page.get_by_label("Phase").select_option("Failed")
    page.get_by_label("Search runs").fill("risk")
    page.get_by_label("Show parameters").check()
    expect(rows(page)).to_contain_text(["day=tuesday"])
    expect_nothing_clipped(page)
    page.get_by_role("link", name="risk-daily").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(rows(page)).to_contain_text(["day=tuesday"])
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_label("Search runs")).to_have_value("risk")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_an_unknown_address_says_so_and_those_of_the_first_release_lead_on(page, served, shell):
    Stage(shell.home).add("linked", task("a b", ran(0, 1)))
    page.goto(served.link)
    for address in (
        "/nothing",
        "/runs/a/b",
        "/#/runs/%E0%A4%A",
        "/pools/one",
        "/#//elsewhere/x",
        "/constructor",
    ):
        page.goto(served.origin + address)
        expect(page.get_by_text("There is no page at this address")).to_be_visible()
    for section, said in [
        ("templates", "no local DispatchTemplate"),
        ("schedules", "no local DispatchSchedule"),
    ]:
        page.goto(f"{served.origin}/{section}/absent")
        expect(page.get_by_text(said)).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
    for start in ("/#/", "//"):
        page.goto(f"{served.origin}{start}runs/linked?task=a+b")
        expect(page.get_by_role("heading", name="a b")).to_be_visible()
        expect(page).to_have_url(f"{served.origin}/runs/linked?task=a+b")


def test_a_template_is_started_from_its_form_and_approved_from_the_list(page, served, deployed):
    page.goto(served.link)
    page.get_by_role("link", name="Templates").click()
    expect(rows(page)).to_contain_text(["load"])
    expect_nothing_clipped(page)
    page.get_by_role("link", name="load").click()
    start = page.get_by_role("button", name="Start run")
    start.click()
    expect(page.get_by_label("day")).to_be_focused()  # it is required
    page.get_by_label("day").fill("a=b & 7")
    page.get_by_label("count").fill("many")
    page.get_by_label("columns").fill('["x", 2]')
    start.click()
    expect(page.get_by_role("alert")).to_contain_text("parameter 'count' takes an integer")
    expect_nothing_clipped(page)
    page.get_by_label("count").fill("5")
    start.click()
    expect(region(page, "Parameters")).to_contain_text("a=b & 7")

    page.get_by_role("link", name="Approvals").click()
    expect(rows(page)).to_contain_text(["Load a=b & 7?"])
    expect_nothing_clipped(page)
    confirm(page, "Approve", "Approve")
    expect(page.get_by_text("Nothing waits for approval")).to_be_visible()
    page.go_back()
    expect(region(page, "Result")).to_contain_text('["a=b & 7", 5, true, ["x", 2], "<b>as it is</b>"]')
    page.get_by_role("link", name="load", exact=True).click()
    expect(rows(page).first).to_contain_text("count=5")


def test_a_schedule_shows_its_instants_and_is_triggered_and_suspended(page, served, shell, deployed):
    with ResourceTable(shell.home)._editing("DispatchSchedule", "nightly") as stored:
        stored["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    page.goto(served.link)
    page.get_by_role("link", name="Schedules").click()
    expect(rows(page)).to_contain_text([re.compile(r"Active.*Asia/Tokyo.*03:30:00 \+09:00")])
    expect_nothing_clipped(page)
    page.get_by_role("link", name="nightly").click()
    previewed = shell.towline("schedule", "preview", "--local", "nightly", "--count", 5).stdout.split()
    upcoming, past = region(page, "Next instants").locator("time"), rows(region(page, "Past instants"))
    expect(upcoming).to_have_count(5)
    assert [each.get_attribute("datetime") for each in upcoming.all()] == previewed
    expect(past).to_contain_text(["No run"] * 20)
    page.get_by_role("button", name="Show earlier").click()
    expect(past).to_have_count(40)

    confirm(page, "Trigger", "Start run")
    expect(region(page, "Result")).to_contain_text(", 3, false,")
    page.get_by_role("link", name="nightly", exact=True).click()
    expect(past.first).to_contain_text(re.compile("nightly-.*triggered"))
    expect_nothing_clipped(page)
    confirm(page, "Suspend", "Suspend schedule")
    expect(region(page, "Next instants")).to_contain_text("it is suspended")
    assert json.loads(shell.towline("schedule", "list", "--local", "-o", "json").stdout)[0]["spec"]["suspend"]
    confirm(page, "Resume", "Resume schedule")
    expect(upcoming).to_have_count(5)
