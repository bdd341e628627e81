"""What a release has stored opens in every later one. The samples are never made again, only added to."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from tests.integration.shell import Shell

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
