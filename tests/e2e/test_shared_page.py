"""The page that the chart runs, in Chromium, for two users with different rights."""

import re

from playwright.sync_api import expect
from tests.browser.conftest import browser, page  # noqa: F401 (fixtures)
from tests.browser.looking import confirm, expect_nothing_clipped, region, rows
from tests.e2e.kubectl import fresh_namespace, resource
from tests.e2e.shared_page import forwarded, sign_in, token_for

TEMPLATE = {
    "parameters": {"day": "monday"},
    "tasks": [
        {"name": "ask", "approval": {"message": {"$concat": ["Load ", {"$param": "day"}, "?"]}}},
        {
            "name": "write",
            "command": ["sh", "-c", 'echo writing >&2; echo "$0" >day.txt', {"$param": "day"}],
            "outputs": {"day": "day.txt"},
            "dependsOn": ["ask"],
        },
        {
            "name": "hold",
            "command": ["sleep", {"$item": "value"}],
            "forEach": ["600"],
            "dependsOn": ["write"],
        },
    ],
}


def test_each_viewer_sees_and_does_what_their_roles_allow(page, browser, kubectl, operator, chart_values):  # noqa: F811
    team = kubectl.namespace
    kubectl.pool(minWorkers=1, maxWorkers=1)
    kubectl.create(resource("DispatchTemplate", "load", TEMPLATE))
    kubectl.create(
        resource("DispatchSchedule", "yearly", {"cron": "@yearly", "dispatch": {"template": "load"}})
    )
    tokens = {
        "ada": token_for(kubectl, "ada", "towline-edit"),
        "bob": token_for(kubectl, "bob", "towline-view"),
    }
    with (
        fresh_namespace() as private,
        chart_values({"ui": {"enabled": True}}),
        forwarded() as origin,
        browser.new_context() as bobs_browser,
    ):
        private.dispatch("secret", open=False, parameters={"salary": 12345})
        private("create", "rolebinding", "ada", "--clusterrole=towline-view", f"--serviceaccount={team}:ada")
        own = operator.kubectl.acting_as(f"{operator.user}-ui")
        assert own.run("auth", "can-i", "list", "dispatches", "-n", team).stdout.strip() == "no"
        assert (
            operator.kubectl.run(
                "exec", "service/towline-ui", "--", "test", "!", "-e", "/run/secrets/kubernetes.io"
            ).returncode
            == 0
        )

        ada, bob = page, bobs_browser.new_page()
        sign_in(ada, origin, "made-up")
        expect(ada.get_by_role("alert")).to_contain_text("does not accept this token")
        sign_in(ada, origin, tokens["ada"])
        ada.get_by_label("Namespace").fill(team)
        ada.get_by_role("button", name="Open").click()
        expect(ada.get_by_text("No runs yet")).to_be_visible()
        ada.get_by_role("link", name="Templates").click()
        ada.get_by_role("link", name="load").click()
        ada.get_by_label("day").fill("tuesday")
        ada.get_by_role("button", name="Start run").click()
        expect(region(ada, "Waiting for approval")).to_contain_text("Load tuesday?")
        link, name = ada.url, ada.get_by_role("heading", level=1).inner_text()
        assert link == f"{origin}/namespaces/{team}/runs/{name}"
        expect_nothing_clipped(ada)

        sign_in(bob, link, tokens["bob"])
        expect(region(bob, "Parameters")).to_contain_text("tuesday")
        confirm(bob, "Cancel", "Cancel run")
        expect(bob.get_by_role("dialog")).to_contain_text(re.compile("bob.* cannot patch"))
        for each in (bob, ada):
            each.goto(f"{origin}/namespaces/{team}/approvals")
            confirm(each, "Approve", "Approve")
        expect(bob.get_by_role("dialog")).to_contain_text(re.compile("bob.* cannot patch"))
        expect(ada.get_by_text("Nothing waits for approval")).to_be_visible()

        bob.goto(f"{link}?task=write")
        expect(region(bob, "Output")).to_contain_text("writing")
        bob.keyboard.press("Escape")
        with bob.expect_download() as saving:
            region(bob, "Files").get_by_role("button", name="day").click()
        assert saving.value.path().read_text() == "tuesday\n"
        expect(region(bob, "Now")).to_contain_text(f"hold[0]'600'on {next(iter(kubectl.workers()))}")
        expect(bob.get_by_text("Stored", exact=True)).to_be_visible()
        expect(region(bob, "Graph").get_by_role("button", name="ask, Succeeded")).to_be_visible()
        (asked,) = (each for each in kubectl.items("dnode") if each["spec"]["task"] == "ask")
        assert asked["spec"]["decision"]["by"] == f"system:serviceaccount:{team}:ada"

        ada.get_by_role("link", name="Runs").click()  # its list was empty when it was read
        ada.get_by_role("link", name=name).click()
        confirm(ada, "Cancel", "Cancel run")
        confirm(ada, "Retry", "Start retry")
        expect(ada.get_by_text(f"Retry of {name}")).to_be_visible()
        expect(bob.get_by_text("Retried as")).to_be_visible()
        for each in (bob, ada):
            each.goto(f"{origin}/namespaces/{team}/schedules/yearly")
            confirm(each, "Suspend", "Suspend schedule")
        expect(bob.get_by_role("dialog")).to_contain_text(re.compile("bob.* cannot patch"))
        expect(region(ada, "Next instants")).to_contain_text("it is suspended")

        for path in ("runs?parameters=true", "runs/secret"):
            for each in (ada, bob):
                each.goto(f"{origin}/namespaces/{private.namespace}/{path}")
            expect(ada.get_by_text("12345")).to_be_visible()
            expect(bob.get_by_text(re.compile("bob.* cannot (get|list)"))).to_be_visible()
            assert "12345" not in bob.content()

        bob.goto(f"{origin}/namespaces/{team}/runs")
        expect(rows(bob)).to_have_count(2)
        kubectl("delete", "rolebinding", "bob")
        expect(bob.get_by_role("alert")).to_contain_text("cannot list")
        expect(rows(bob)).to_have_count(0)
        ada.get_by_role("button", name="Sign out").click()
        expect(ada.get_by_label("Token")).to_be_visible()
        assert tokens["ada"] not in ada.evaluate("JSON.stringify(localStorage)")
