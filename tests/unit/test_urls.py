"""What `lint` says of URLs."""

import pytest

from towline.graph import compile_graph
from towline.resources.problems import Invalid


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"inputs": {"a": "http://ann:hidden@host/a?hidden"}}, "'http://host/a' does not begin with s3://"),
        ({"inputs": {"a": "https://?hidden"}}, "needs a valid host"),
        ({"inputs": {"a": "https://host:hidden/"}}, "needs a valid host"),
        ({"inputs": {"a": "https://host/a\nb"}}, "control character"),
        ({"inputs": {"a": "s3://key:hidden@bucket/a"}}, "no user, port or query"),
        ({"inputs": {"a": "az://container/a?sig=hidden"}}, "no user, port or query"),
        ({"inputs": {"a": "gs://bucket/a/../b"}}, "`..` in its key"),
        ({"inputs": {"../a": "gs://bucket/a"}}, "not a path inside"),
        ({"inputs": {"a": {"$param": "absent"}}}, "unknown parameter 'absent'"),
        ({"inputs": {"a": {"$from": "maker"}}}, "must be {$from: TASK, file: NAME}"),
        ({"publish": {"ouz": "s3://bucket/a"}}, "not among its outputs (did you mean 'out'?)"),
        ({"publish": {"out": "https://host/a?hidden"}}, "neither in a bucket"),
        ({"publish": {"out": ["s3://bucket/a"]}}, "a URL is text"),
    ],
)
def test_a_bad_url_is_refused_without_its_credentials(fields, problem):
    common = {"command": ["true"], "outputs": {"out": "out"}}
    with pytest.raises(Invalid) as refusal:
        compile_graph({"tasks": [common | {"name": "maker"}, common | fields | {"name": "t"}]})
    assert problem in str(refusal.value)
    assert "hidden" not in str(refusal.value)
