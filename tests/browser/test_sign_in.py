"""The shared page, in front of a stand-in for the API server."""

from playwright.sync_api import expect
from tests.browser.looking import expect_nothing_clipped
from tests.integration.test_shared_page import cluster, origin  # noqa: F401 (fixtures)


def test_a_link_can_neither_sign_a_viewer_in_nor_replace_their_token(page, origin):  # noqa: F811
    page.goto(f"{origin}/namespaces#key=eve")
    page.get_by_label("Token").fill("ada")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("banner")).to_contain_text("ada")
    page.goto(f"{origin}/namespaces/team/pools#key=eve")
    expect(page.get_by_role("banner")).to_contain_text("Namespace teamada")
    page.goto(f"{origin}/namespaces/{'long' * 15}/pools")
    expect(page.get_by_role("banner")).to_contain_text("Namespace longlong")
    expect_nothing_clipped(page)
