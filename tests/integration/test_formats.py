"""What a release has stored opens in every later one. The samples are never made again, only added to."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from tests.integration.shell import Shell

from towline.data import archives, values
from towline.errors import NewerFormat
from towline.protocol import open_items
from towline.resources.node import Node
from towline.store import archive

SAMPLE = Path(__file__).with_name("formats") / "v1"
RESULT = [0, [1, 4, 9]]


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shutil.copytree(SAMPLE / "store", shell.home / "store")
    with closing(sqlite3.connect(shell.home / "towline.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript((SAMPLE / "towline.sql").read_text())
    return shell


def reused(shell):
    run = json.loads(shell.towline("get", "--local", "@latest", "-o", "json").stdout)
    return run["status"]["tasks"]["reused"]


def test_a_stored_run_gives_its_result_logs_and_files(shell):
    assert json.loads(shell.towline("result", "--local", "@latest").stdout) == RESULT
    assert "square of 3" in shell.towline("logs", "--local", "@latest").stdout
    shell.towline("download", "--local", "@latest")
    assert [path.read_text() for path in shell.folder.glob("*/file/out")] == ["hello\n"]


def test_a_stored_run_is_reused_whole_by_a_retry(shell):
    assert json.loads(shell.towline("retry", "--local", "@latest").stdout) == RESULT
    assert reused(shell) == 4


def test_a_stored_cache_entry_is_found(shell):
    assert json.loads(shell.towline("run", SAMPLE / "sample.yaml").stdout) == RESULT
    assert reused(shell) == 1


def test_a_stored_archive_holds_its_nodes():
    nodes = map(Node.model_validate, archive.unpack((SAMPLE / "archive.gz").read_bytes()))
    assert {node.spec.task: node.status.phase for node in nodes} == dict.fromkeys(
        ("squares", "pair", "long", "file"), "Succeeded"
    )


def test_a_newer_database_is_refused_with_the_fix(shell):
    with closing(sqlite3.connect(shell.home / "towline.db")) as database:
        database.execute("PRAGMA user_version = 2")
    assert "upgrade it" in shell.towline("list", "--local", status=2).stderr


def test_a_stored_bundle_and_packed_graph_run(shell):
    _, dispatch, *_ = json.loads((SAMPLE / "upgrade/objects.json").read_text())
    gates = [shell.write(name, "") for name in ("between", "after")]
    done = shell.towline("run", shell.manifest("old", **dispatch["spec"]), env={"GATES": str(shell.folder)})
    assert json.loads(done.stdout) == [5, True, True, "twice", "[1, 4, 9]"]
    assert all((shell.folder / f"{gate}.reached").exists() for gate in gates)


def test_a_stored_directory_unpacks(tmp_path):
    archives.unpack(SAMPLE / "directory.tar", "directory", tmp_path / "out")
    assert (tmp_path / "out/link").read_text() == (tmp_path / "out/données/a.txt").read_text() == "a\n"


def fields(tree, at=""):
    for key, value in tree.items() if isinstance(tree, dict) else (("", each) for each in tree):
        yield f"{at}/{key}"
        if isinstance(value, dict | list):
            yield from fields(value, f"{at}/{key}")


def test_a_report_has_the_fields_that_it_had(shell):
    then = json.loads((SAMPLE / "report.json").read_text())
    now = json.loads(shell.towline("report", "--local", "@latest", "-o", "json").stdout)
    assert now["version"] == then["version"]
    assert set(fields(then)) <= set(fields(now))


def test_a_newer_cache_entry_is_a_miss_and_is_neither_replaced_nor_swept(shell):
    (entry,) = shell.home.glob("store/v1/local/cache/*/entry")
    entry.write_text('{"version": 2}')
    assert json.loads(shell.towline("run", SAMPLE / "sample.yaml").stdout) == RESULT
    assert reused(shell) == 0
    assert entry.read_text() == '{"version": 2}'


def test_a_newer_segment_is_refused_by_a_client(shell):
    for path in shell.home.glob("store/v1/local/*/objects/*"):
        if b'"records"' in path.read_bytes():
            path.write_text('{"version": 2}')
    assert "records has format 2" in shell.towline("report", "--local", "@latest", status=2).stderr


def test_a_newer_store_is_refused(shell):
    (shell.home / "store/v2").mkdir()
    assert "the store has format 2" in shell.towline("list", "--local", status=2).stderr


def test_a_newer_archive_is_refused():
    with pytest.raises(NewerFormat, match="has format 2"):
        archive.unpack(gzip.compress(b'{"version": 2}\nnot JSON'))


@pytest.mark.parametrize("marker", ["$stored", "$pickle"])
def test_a_value_in_a_newer_format_is_not_taken_for_a_pickle(marker):
    text = json.dumps({marker: {"digest": "a" * 64, "size": 1, "format": "later"}})
    with pytest.raises(values.VersionMismatch, match="'later'"):
        values.decode(text, Path)


def test_a_stored_batch_holds_its_items_and_a_newer_one_is_refused():
    data = (SAMPLE / "batch.json").read_bytes()
    batch = open_items.read_batch(data)
    assert (batch.start, [(each.value, each.key) for each in batch.items]) == (2, [("1", ""), ("[2]", "a/1")])
    with pytest.raises(NewerFormat, match="has format 2"):
        open_items.read_batch(data.replace(b'"version":1', b'"version":2'))
