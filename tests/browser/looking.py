"""Finds the parts of the page, and what a person could not read in it."""

from playwright.sync_api import expect

PHONE = {"width": 375, "height": 720}
# What sticks out of the screen or its card, or is cut off. Code and the graph may scroll.
_CLIPPED = """() => [...document.querySelectorAll("body *")]
    .filter(each => each.checkVisibility() && !each.closest("pre, .graph, .stack, input, textarea"))
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (getComputedStyle(each).overflowX !== "visible" && each.scrollWidth > each.clientWidth + 1)
        || each.getBoundingClientRect().right > each.closest(".card")?.getBoundingClientRect().right + 1)
    .map(each => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 40)}`)"""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def panel(page):
    return page.get_by_role("complementary", name="Task")


def rows(within):
    return within.locator("tbody tr")


def confirm(page, first, second):
    """Presses a button, and then one of the dialog that it opens."""
    page.get_by_role("button", name=first, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=second, exact=True).click()


def expect_nothing_clipped(page):
    """On a phone, and on a small and a large laptop. The last size stays."""
    expect(page.get_by_text("Loading…")).to_have_count(0)
    for size in (PHONE, {"width": 1100, "height": 900}, {"width": 1360, "height": 900}):
        page.set_viewport_size(size)
        assert page.evaluate(_CLIPPED) == [], size
