"""Finding, labelling and deleting runs, through the command line and `list_runs`."""

import datetime
import json
import time
import uuid

import pytest
from tests.integration.shell import Shell
from typer.testing import CliRunner

import towline
from towline.cli.app import app
from towline.client.local import LocalBackend
from towline.client.selecting import Selector, select
from towline.errors import TowlineError
from towline.local.home import Home
from towline.manifest.literals import literal_of
from towline.manifest.submission import Submission
from towline.resources.fields import format_time

DAY = 86400
RUNS = {
    "etl-bcdfg": ("Failed", 9, {"team": "risk", "env": "prod"}, "load"),
    "etl-hjklm": ("Succeeded", 2, {"team": "risk", "towline.dev/schedule": "nightly"}, "load"),
    "train-npqrs": ("Succeeded", 0, {"team": "ml"}, None),
    "scratch": ("Cancelled", 0, {}, None),
}


class Loud:
    def __reduce__(self):
        return print, ("unpickled",)


def add_run(home, name, phase="Succeeded", days=0, labels=None, template=None, **spec):
    metadata = {"name": name, "uid": str(uuid.uuid4()), "labels": labels or {}}
    home.add(metadata | {"creationTimestamp": format_time(time.time() - days * DAY - 60)}, spec, [])
    versions = {"templates": {"digest": "0" * 64, "name": template}} if template else {}
    home.write_status(metadata["uid"], {"phase": phase} | versions)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path))
    monkeypatch.setenv("TOWLINE_LOCAL", "1")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    home = Home()
    for name, fields in RUNS.items():
        add_run(home, name, *fields)
    yield home
    home.close()


def cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def listed(*options):
    return [line.split()[0] for line in cli("list", *options).splitlines()[1:]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--phase", "failed,Cancelled"], ["etl-bcdfg", "scratch"]),
        (["-l", "team=risk"], ["etl-bcdfg", "etl-hjklm"]),
        (["-l", "team==risk, !env"], ["etl-hjklm"]),
        (["-l", "team!=risk"], ["train-npqrs", "scratch"]),
        (["-l", "team in (ml, risk),env notin (prod)"], ["etl-hjklm", "train-npqrs"]),
        (["-l", "team", "-l", "env"], ["etl-bcdfg"]),
        (["-l", "team="], []),
        (["--name", "etl"], ["etl-bcdfg", "etl-hjklm"]),
        (["--name", "t*", "--name", "scratch"], ["train-npqrs", "scratch"]),
        (["--name", "et"], []),
        (["--template", "load", "--phase", "Succeeded"], ["etl-hjklm"]),
        (["--schedule", "nightly"], ["etl-hjklm"]),
        (["--older-than", "1d", "--newer-than", "7d"], ["etl-hjklm"]),
        (["--older-than", str(datetime.date.today() - datetime.timedelta(5))], ["etl-bcdfg"]),
    ],
)
def test_list_and_delete_choose_the_same_runs(home, options, expected):
    assert listed(*options) == expected
    assert cli("delete", "--dry-run", *options) == "".join(f"{each} would be deleted\n" for each in expected)
    assert listed() == list(RUNS)
    cli("delete", *options)
    assert listed() == [each for each in RUNS if each not in expected]


@pytest.mark.parametrize("verb", ["cancel", "delete"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "name a run"),
        (["-l", ""], "is empty"),
        (["-l", "team=risk,"], "not a label selector"),
        (["-l", "=risk"], "not a label selector"),
        (["-l", "team risk"], "not a label selector"),
        (["-l", "team notin ()"], "not a label selector"),
        (["-l", "tema!=risk"], "excludes no run .did you mean 'team'"),
        (["-l", "team!=riks"], "excludes no run"),
        (["-l", "team!="], "excludes no run"),
        (["--phase", "Faild"], "did you mean 'Failed'"),
        (["--phase", ","], "is empty"),
        (["--name", ""], "is empty"),
        (["--name", "*"], "fits any run"),
        (["--template", " "], "is empty"),
        (["--schedule", ""], "is empty"),
        (["--older-than", ""], "an age is"),
        (["--older-than", "30"], "an age is"),
        (["--older-than", "d"], "an age is"),
        (["--older-than", "2999-01-01"], "in the future"),
        (["scratch", "--phase", "Failed"], "not both"),
    ],
)
def test_an_empty_or_mistyped_selector_is_refused(home, verb, options, message):
    with pytest.raises(TowlineError, match=message):
        cli(verb, *options)
    assert listed() == list(RUNS)


def test_cancel_changes_only_the_unfinished_runs_that_match(home):
    add_run(home, "going", "Running", labels={"team": "risk"})
    add_run(home, "other", "Running")
    going, other = (home.dispatches(name=name)[0]["metadata"]["uid"] for name in ("going", "other"))
    with home.lock_run(going), home.lock_run(other):
        assert cli("cancel", "-l", "team=risk", "--dry-run") == "going would be cancelled\n"
        assert cli("cancel", "other", "--dry-run") == "other would be cancelled\n"
        assert home.edits(0) == []
        assert cli("cancel", "-l", "team=risk") == "going cancelled\n"
    assert [edit[1:] for edit in home.edits(0)] == [(going, None, {"cancel": True})]


def test_a_selector_deletes_an_unfinished_run_only_if_it_names_the_phase(home):
    add_run(home, "going", "Running", days=40)
    with home.lock_run(home.dispatches(name="going")[0]["metadata"]["uid"]):
        done = CliRunner().invoke(app, ["delete", "--older-than", "7d", "--dry-run"])
        assert done.stdout == "etl-bcdfg would be deleted\n" and "going is kept" in done.stderr
        assert cli("delete", "--older-than", "7d") == "etl-bcdfg deleted\n"
        assert cli("delete", "--phase", "Running", "--dry-run") == "going would be deleted\n"


def test_the_name_of_one_run_does_not_delete_the_other_runs_of_its_workflow(home):
    add_run(home, "etl")
    with pytest.raises(TowlineError, match="name of one run"):
        cli("delete", "--name", "etl")
    assert cli("delete", "--name", "etl,etl-*", "--dry-run").count("would be deleted") == 3
    assert cli("delete", "--name", "etl-?????") == "etl-bcdfg deleted\netl-hjklm deleted\n"


def test_columns_line_up_after_wide_characters(home):
    add_run(home, "wide", parameters={"city": "東京"})
    home.write_status(home.dispatches(name="wide")[0]["metadata"]["uid"], {"phase": "Failed", "message": "M"})
    heading, row = cli("list", "--name", "wide", "--show-parameters").splitlines()
    assert heading.index("MESSAGE") == row.index("M") + 2


def test_list_runs_gives_handles(home):
    (run,) = towline.list_runs(local=True, labels={"team": "risk"}, older_than=datetime.timedelta(days=7))
    assert (run.name, run.labels["env"], run.status().phase) == ("etl-bcdfg", "prod", "Failed")
    assert len(towline.list_runs(local=True, newer_than=datetime.date.today() - datetime.timedelta(5))) == 3
    with pytest.raises(TowlineError, match="is empty"):
        towline.list_runs(local=True, labels={})


@pytest.mark.parametrize("option", [["--no-local"], ["-n", "team"], ["--context", "prod"]])
def test_an_option_overrides_the_variable_that_means_local(home, option):
    with pytest.raises(TowlineError, match="kubeconfig"):
        cli("list", *option)


def test_parameters_are_shown_without_being_unpickled(home):
    scratch = Submission({})
    values = {"day": datetime.date(2026, 3, 4), "loud": Loud(), "odd": {"$from": "\x1b[2J"}, "none": None}
    add_run(home, "typed", parameters={name: literal_of(each, scratch) for name, each in values.items()})
    scratch.close()
    table = cli("list", "--name", "typed", "--show-parameters")
    assert "unpickled" not in table and "\x1b" not in table
    (run,) = json.loads(cli("list", "--name", "typed", "--show-parameters", "-o", "json"))
    assert run["parameters"]["day"].startswith("<pickled datetime.date, ")
    assert (run["parameters"]["odd"], run["parameters"]["none"]) == (values["odd"], None)


def test_selecting_reads_no_spec_however_many_runs_there_are(home):
    backend, statements = LocalBackend(), []
    backend._home._db.set_trace_callback(statements.append)
    assert len(select(backend, Selector.parse(template="load", labels="team", newer_than="30d"))) == 2
    assert len(statements) <= 2 and not any("specs" in each for each in statements)


def test_a_named_run_shows_its_labels_arguments_and_size(tmp_path):
    shell = Shell(tmp_path)
    flow = """
    import datetime, towline

    @towline.task
    def fill(count):
        return "x" * count

    @towline.workflow
    def flow(day: datetime.date, count: int = 100_000, marker=object(), ids=list(range(9999))):
        fill(count)
    """
    start = "run", shell.write("flow.py", flow), "-p", "day=2026-03-04", "--name", "tuesday"
    shell.towline(*start, "-l", "team=risk,env=prod")
    shown = json.loads(shell.towline("get", "--local", "tuesday", "-o", "json").stdout)
    assert shown["metadata"]["labels"] == {"team": "risk", "env": "prod"}
    assert shown["parameters"] == {
        "day": "2026-03-04",
        "count": 100_000,
        "marker": "<object object>",
        "ids": "[0, 1, 2, 3, 4, 5, ...] (length 9,999)",
    }
    files = (each for each in (shell.home / "store").rglob("*") if each.is_file())
    assert shown["storedBytes"] == sum(each.stat().st_size for each in files) > 100_000
    assert "  day=2026-03-04\n" in shell.towline("get", "tuesday", env={"TOWLINE_LOCAL": "true"}).stdout
    assert "a run named 'tuesday' already" in shell.towline(*start, status=2).stderr
    assert "-l takes KEY=VALUE" in shell.towline(*start, "-l", "team", status=2).stderr
    assert "fill" in shell.towline("graph", *start[1:4], env={"TOWLINE_LOCAL": "1"}).stdout
