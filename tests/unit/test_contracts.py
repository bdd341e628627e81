"""Properties of what the operator, the worker and the SDK must agree on: messages, references and names."""

import json
import re
import types
import typing

import msgspec
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from towline.protocol import names, references, wire

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

_LEAVES = {int: st.integers(-(2**63), 2**63 - 1), float: st.floats(allow_nan=False), str: st.text(max_size=8)}


def instances(kind):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return st.one_of(*map(instances, arguments))
    if origin in (list, tuple):
        return st.lists(instances(arguments[0]), max_size=2).map(origin)
    if origin is dict:
        return st.dictionaries(*map(instances, arguments), max_size=2)
    if origin is None and issubclass(kind, msgspec.Struct):
        return st.builds(kind, **{each.name: instances(each.type) for each in msgspec.structs.fields(kind)})
    return _LEAVES[kind] if kind in _LEAVES else st.from_type(kind)


MESSAGES = [
    pytest.param(kind, decode, id=kind.__name__)
    for union, decode in [(wire.ToWorker, wire.decode_to_worker), (wire.FromWorker, wire.decode_from_worker)]
    for kind in typing.get_args(union)
]


def with_later_fields(value):
    """In every structure, however deep."""
    if isinstance(value, msgspec.Struct):
        tag = {"_": type(value).__name__} if isinstance(value, wire.Message) else {}
        fields = {name: with_later_fields(each) for name, each in msgspec.structs.asdict(value).items()}
        return tag | fields | {"later": [{}]}
    return list(map(with_later_fields, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(("kind", "decode"), MESSAGES)
@settings(seeded, max_examples=15)
@given(st.data())
@pytest.mark.slow
def test_a_message_arrives_as_it_was_sent_even_with_a_field_of_a_later_version(kind, decode, data):
    message = data.draw(instances(kind))
    frame = wire.encode([message])
    assert decode(frame) == [message]
    assert decode(wire.encode([with_later_fields(message)])) == [message]
    with pytest.raises(msgspec.DecodeError):
        decode(frame[: data.draw(st.integers(0, len(frame) - 1))])


def test_every_message_goes_in_exactly_one_direction():
    sent = [*typing.get_args(wire.ToWorker), *typing.get_args(wire.FromWorker)]
    assert sorted(map(repr, sent)) == sorted(map(repr, wire.Message.__subclasses__()))


def trees(keys):
    words = st.sampled_from(["value", "index", "a", ".."])
    leaves = st.none() | st.booleans() | st.integers(-2, 2) | words | st.text(max_size=3)
    return st.recursive(
        leaves,
        lambda each: st.lists(each, max_size=3) | st.dictionaries(keys, each, max_size=2),
        max_leaves=6,
    )


PLAIN = trees(st.text("ab/", max_size=2))
ANY = trees(st.sampled_from([*sorted(references.KEYS), "$form", "path", "name", "key", "a"]))


@settings(seeded, max_examples=500)
@given(ANY)
@pytest.mark.slow
def test_a_template_is_refused_or_resolves_exactly_the_references_that_were_found(tree):
    try:
        found = list(references.find(tree))
    except references.BadReference:
        return
    asked = []
    references.substitute(tree, asked.append)
    assert asked == found


@seeded
@given(ANY, PLAIN)
def test_literals_plain_data_and_resolved_values_are_never_read_as_references(data, plain):
    template = [{"$literal": data}, plain, {"$from": "task"}]
    assert list(references.find(template)) == [references.Reference("$from", "task")]
    assert references.substitute(template, lambda _: data) == [data, plain, data]


@seeded
@given(st.lists(st.text(max_size=3) | st.integers(0, 3), max_size=5), PLAIN)
def test_a_path_picks_its_part_and_has_a_key_of_its_own(path, part):
    whole = part
    for step in reversed(path):
        whole = {step: whole} if isinstance(step, str) else [*[None] * step, whole]
    assert references.pick(whole, tuple(path)) is part
    assert json.loads(references.path_key(tuple(path))) == path


@seeded
@given(st.text("./a-", max_size=3), st.text("./a-", max_size=3))
def test_a_secret_never_names_a_path_outside_its_directory(name, key):
    try:
        (found,) = references.find({"$secret": {"name": name, "key": key}})
    except references.BadReference:
        return
    assert found.target.split("/") == [name, key]
    assert not {name, key} & {"", ".", ".."}


LABEL = r"[a-z]([-a-z0-9]*[a-z0-9])?"
TEXT = (
    st.text(st.characters(), min_size=1)
    | st.text("a-. É9", min_size=1)
    | st.text("a-", min_size=60, max_size=253)
)
UID = st.uuids().map(str)
ASSIGNMENT = st.builds("{}-{}".format, st.integers(0, 10**9), st.integers(0, 10**12))


@seeded
@given(TEXT, UID, TEXT, ASSIGNMENT, st.none() | st.integers(0, 5_000_000))
def test_any_text_gives_names_that_kubernetes_accepts(dispatch, uid, task, assignment, index):
    for name, limit in [
        (names.node_name(dispatch, uid, task), 253),
        (names.resource_name(uid, task, assignment), 63),
        (names.child_name(uid, task, index, 1), 63),
        (names.private_pool_name(dispatch, uid), 40),
    ]:
        assert re.fullmatch(LABEL, name)
        assert len(name) <= limit


@seeded
@given(UID, UID, TEXT, st.sampled_from(["-", " ", "é", "a"]))
def test_tasks_that_look_alike_and_runs_of_one_name_get_different_names(uid, other, task, suffix):
    assume(uid != other)
    pairs = [(uid, task), (uid, task + suffix), (other, task)]
    assert len({names.node_name("run", *pair) for pair in pairs}) == 3
    assert len({names.child_name(*pair, i, n) for pair in pairs for i in (None, 0, 1) for n in (1, 2)}) == 18
    assert len({names.resource_name(each, task, n) for each in (uid, other) for n in ("1-11", "11-1")}) == 4


@seeded
@given(st.text("a-.", max_size=250))
def test_any_object_name_gives_a_label_value_of_its_own(middle):
    values = {names.label_value(f"a{middle}{last}") for last in "xy"}
    assert len(values) == 2
    assert all(re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,61}[a-z0-9]", value) for value in values)
