"""A manifest means the same here as through kubectl, and each problem has its file and line."""

import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from towline import InvalidWorkflow
from towline.data import values
from towline.graph import compile_graph
from towline.manifest import documents, parameters, reader, writer
from towline.manifest.literals import literal_of
from towline.manifest.submission import Submission
from towline.protocol import limits, references

SQUARES = (Path(__file__).parents[2] / "examples" / "squares.yaml").read_text()
HEAD = "apiVersion: towline.dev/v1alpha1\nkind: Dispatch\nmetadata: {name: test}\nspec:\n"
TASK = "  tasks:\n    - name: a\n      call: builtins:print\n"  # lines 5 to 7
POOL = "apiVersion: towline.dev/v1alpha1\nkind: WorkerPool\nmetadata: {name: big}\nspec: {slots: 2}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, **options):
        Path("m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader.read("m.yaml", **options)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SQUARES.encode(),
        SQUARES.replace("\n", "\r\n").encode(),
        SQUARES.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SQUARES.encode("utf-16-be"),
        SQUARES.rstrip().encode(),
        f"# a comment\n---\n{SQUARES}---\n# nothing\n".encode(),
    ],
    ids=["bom", "crlf", "utf-16", "utf-16-be", "no last newline", "empty documents"],
)
def test_a_file_means_the_same_however_it_was_saved(read, saved):
    manifest = read(saved)
    assert manifest.findings == []
    assert manifest.submission().dispatch == read(SQUARES).submission().dispatch


def test_json_may_have_tabs_surrogate_pairs_and_a_list_of_resources(read):
    dispatch = read(SQUARES).submission().dispatch
    dispatch["spec"]["parameters"]["text"] = "🚢 \x7f\x85\u2028 / \t"
    listed = {"apiVersion": "v1", "kind": "List", "items": [dispatch]}
    assert read(json.dumps(listed, indent="\t")).submission().dispatch == dispatch


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("y", True),
        ("no", False),
        ("On", True),
        ("3.10", 3.1),
        ("010", 8),
        ("0o10", 8),
        ("1_000", 1000),
        ("1e3", 1000),
        ("1.0", 1),
        ("123456789012345678901234567890", 1.2345678901234568e29),
        ("2024-01-31", "2024-01-31"),
    ],
)
def test_a_surprising_value_is_read_as_kubectl_reads_it_with_a_warning(read, text, value):
    manifest = read(f"{HEAD}{TASK}      args: [{text}]\n")
    assert repr(manifest.submission().spec["tasks"][0]["args"]) == repr([value])
    assert manifest.report().startswith(f"m.yaml:8: warning: {text} is read as")


def test_plain_values_and_typed_fields_need_no_warning(read):
    fields = (
        '      args: [12:30, "no", 0.5, 1e-7, -3, true]\n      stealable: no\n      resources: {cpu: 1.0}\n'
    )
    manifest = read(HEAD + TASK + fields)
    assert manifest.findings == []
    assert manifest.submission().spec["tasks"][0]["args"] == ["12:30", "no", 0.5, 1e-7, -3, True]


def test_anchors_merge_keys_and_empty_fields_work(read):
    tasks = (
        "  tasks:\n    - &a {name: a, call: builtins:print, priority: 2}\n    - {<<: *a, name: b, args: }\n"
    )
    second = read(HEAD + tasks).submission().spec["tasks"][1]
    assert list(second.items()) == [("call", "builtins:print"), ("name", "b"), ("priority", 2)]


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        (HEAD + TASK + "      kwargs: {x: 1, y: 2}\n", 8, 'reads the key y as "true"'),
        (HEAD + TASK + "      call: builtins:len\n", 8, "the key 'call' is also on line 7"),
        (HEAD + TASK + "      <<: {name: b}\n", 8, "put << first"),
        (HEAD + TASK + "      dependsOn: [b]\n", 8, "unknown task 'b'"),
        (HEAD + TASK + "      dependsOn: [a]\n", 8, "cycle"),
        (HEAD + TASK + "      retries:\n        onEror: 1\n", 9, "did you mean 'onError'"),
        (HEAD + TASK + "      timeout: 0.5\n", 8, "write 0.5s"),
        (HEAD + TASK + "      args: [.nan]\n", 8, "JSON has no such number"),
        (HEAD + TASK + "      args: [!!python/name:os.system x]\n", 8, "means nothing"),
        (HEAD + TASK + "      args: [{{ x }}]\n", 8, "no {{ templates }}"),
        (HEAD + TASK + "      args: &a [*a]\n", 8, "names no anchor"),
        (HEAD + TASK + "      args: " + "[" * 200, 8, "nested more than"),
        (HEAD + TASK + "\targs: []\n", 8, "spaces, not tabs"),
        (HEAD + TASK + "      args: [\0]\n", 8, "U+0000"),
        ((HEAD + TASK + "      args: [é]\n").encode("latin-1"), 8, "save the file as UTF-8"),
        (HEAD.replace("test", "My_Run") + TASK, 3, "such as 'my-run'"),
        (HEAD.replace("v1alpha1", "v1") + TASK, 1, "apiVersion must be"),
        (HEAD.replace("Dispatch", "Workflow"), 2, "kind must be"),
        (POOL.replace("2", "0"), 4, "slots"),
        (HEAD.replace("v1alpha1", "v2") + TASK, 1, "upgrade Towline"),
        (HEAD.replace("test", "test, lables: {}") + TASK, 3, "did you mean 'labels'"),
        (HEAD.replace("test", "test, labels: {team: a b}") + TASK, 3, "an annotation takes any text"),
        (HEAD.replace("test", "test, annotations: {a b: c}") + TASK, 3, "the key 'a b' takes"),
        (HEAD + TASK + "      group: no\n", 8, "not false (YAML reads an unquoted n, no or off as false)"),
        (HEAD + TASK + '      priority: "2"\n', 8, "not the text '2'"),
        (HEAD + TASK + "      args: [https://x/y?z]\n", 8, "kubectl refuses a ?"),
        (HEAD + TASK + "      kwargs: {3.14159265: a}\n", 8, 'as "3.1415927"'),
        ('{"kind": "Dispatch",\n "spec": NaN}', 2, "JSON has no number NaN"),
        ('{"kind": "Dispatch",\r\n "spec": "\\ud83d"}', 2, "half of a character"),
        ('{\n // a note\n "kind": "Dispatch",\n "spec": {"a": 1}}', 3, "JSON has no comments"),
        ("just words", 1, "not a resource"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_refused_with_its_line(read, content, line, message):
    manifest = read(content)
    assert f"m.yaml:{line}: error: " in manifest.report()
    assert message in manifest.report()
    with pytest.raises(InvalidWorkflow):
        manifest.submission()


def test_a_null_that_kubectl_apply_would_drop_gets_a_warning(read):
    manifest = read(f"{HEAD}{TASK}      kwargs: {{x: null}}\n      args: [null]\n      env:\n")
    assert [(each.line, each.severity) for each in manifest.findings] == [(8, "warning")]
    assert "drops the key 'x'" in manifest.report()


def test_a_syntax_error_in_the_source_has_its_line_in_the_file(read):
    broken = SQUARES.replace("value * value", "value *")
    assert read(broken, syntax="error").report().startswith("m.yaml:13: error: spec.source, line 6: Syntax")
    assert read(broken).is_valid  # the workers' Python has the last word


def test_a_run_takes_pools_and_one_dispatch_with_a_new_name(read):
    submission = read(f"{POOL}---\n{HEAD.replace('name: test', 'generateName: job-')}{TASK}").submission()
    assert [pool["metadata"]["name"] for pool in submission.pools] == ["big"]
    assert submission.new_name().startswith("job-")
    assert len({submission.new_name() for _ in range(5)}) > 1
    with pytest.raises(InvalidWorkflow, match="2 Dispatches"):
        read(f"{SQUARES}---\n{SQUARES}").submission()


@pytest.mark.slow
def test_a_graph_too_large_for_the_tasks_field_is_packed(read):
    count = limits.INLINE_TASKS + 1
    tasks = "".join(f"    - {{name: t{n}, command: [x]}}\n" for n in range(count))
    spec = read(f"{HEAD}  tasks:\n{tasks}").submission().sendable_spec()
    assert "tasks" not in spec
    assert len(compile_graph(spec).vertices) == count


def arriving(template, submission):
    """What a task gets, once the value has been through YAML as kubectl reads it."""
    (document,) = documents.parse(writer.dump({"it": template}).encode())
    assert document.remarks == []
    list(references.find(document.data["it"]))
    return references.substitute(
        document.data["it"], lambda r: values.decode(r.target, submission.uploads.get)
    )


DECLARED = '  parameters: {count: 4, rate: 1.0, label: "x", flag: false, list: [], any: null}\n'


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("count=007", 7),
        (f"count={10**30}", 10**30),
        ("rate=2", 2.0),
        ("label=3.10", "3.10"),
        ("label=a=b", "a=b"),
        ("flag=true", True),
        ('list=[{"$from": "a"}]', [{"$from": "a"}]),
        ('any={"b": 1, "a": 2}', {"b": 1, "a": 2}),
        ("any=words", "words"),
    ],
)
def test_a_parameter_takes_the_type_of_the_declared_value(read, assignment, value):
    manifest = read(HEAD + DECLARED + TASK)
    submission = manifest.submission()
    parameters.override(submission, [assignment], manifest.float_parameters())
    assert repr(arriving(submission.spec["parameters"][assignment.split("=")[0]], submission)) == repr(value)
    submission.close()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("cuont=1", "did you mean 'count'"),
        ("count", "NAME=VALUE"),
        ("count=2.5", "takes an integer"),
        ("flag=maybe", "true or false"),
        ("list=1,2", "a JSON list"),
    ],
)
def test_a_bad_parameter_is_refused(read, assignment, message):
    with pytest.raises(InvalidWorkflow, match=message):
        parameters.override(read(HEAD + DECLARED + TASK).submission(), [assignment])


TRAPS = st.sampled_from(
    ["y", "n", "on", "1e3", "0o10", "010", "~", "<<", "12:30", "$from", "$pickle", "a\n b "]
)
TEXT = TRAPS | st.text(max_size=8) | st.just("\udc80")
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(DATA)
def test_any_value_survives_the_yaml_that_we_write(value):
    submission = Submission({})
    assert repr(arriving(literal_of(value, submission), submission)) == repr(value)
    submission.close()


PIECES = [
    *"-:?#&*!|>'\"[]{},\n\t\r é\0",
    "\n---\n",
    "<<: ",
    "&a ",
    "*a",
    "null",
    "y",
    "1e3",
    "!!binary ",
    "$from",
    "\ufeff",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3
)
SAMPLES = [f"{POOL}---\n{SQUARES}", json.dumps(documents.parse(SQUARES.encode())[0].data, indent=1)]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.sampled_from(SAMPLES), EDITS)
@pytest.mark.slow
def test_a_mangled_file_is_read_or_refused_at_one_of_its_lines(tmp_path_factory, text, edits):
    for where, length, piece in edits:
        start = int(where * len(text))
        text = text[:start] + piece + text[start + length :]
    (path := tmp_path_factory.getbasetemp() / "mangled.yaml").write_bytes(text.encode())
    manifest = reader.read(str(path))
    assert all(0 <= each.line <= len(text.splitlines()) + 1 for each in manifest.findings)
    if manifest.is_valid and len(manifest.dispatches) == 1:
        assert compile_graph(manifest.submission().sendable_spec()).vertices


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.just(0.5) | TRAPS | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TRAPS | st.text(max_size=8), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    JSON, st.sampled_from([None, 2, "\t"]), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_any_json_is_read_as_json_however_it_was_saved(value, indent, escaped, encoding):
    text = json.dumps({"it": value}, indent=indent, ensure_ascii=escaped).replace("\n", "\r\n")
    (document,) = documents.parse(text.encode(encoding))
    assert json.dumps(document.data) == json.dumps({"it": value}, sort_keys=True)
