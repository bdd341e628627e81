import pytest

from towline.cli.progress import counts
from towline.resources.dispatch import DispatchStatus


@pytest.mark.parametrize(
    ("items", "line"),
    [
        ({"total": 9, "finished": 9, "failed": 0}, "9/9 items"),
        ({"total": 9, "finished": 9, "failed": 2}, "7/9 items (2 failed)"),
        ({"total": 9, "finished": 9}, "9/9 items ended"),  # as the first release stored it
    ],
)
def test_only_items_that_are_known_to_have_succeeded_count_as_such(items, line):
    assert counts(DispatchStatus.model_validate({"items": items})) == line
