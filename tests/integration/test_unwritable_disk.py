"""A local run whose records or data cannot be written ends, says why, and can be taken up again."""

import json
import sqlite3
import sys

import pytest
from tests.integration.shell import TOWLINE, Shell
from tests.waiting import wait_until

from towline.client import orphans
from towline.client.local import LocalBackend
from towline.local.home import Home

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a run's processes are found through /proc")


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def latest(shell):
    return json.loads(shell.towline("list", "--local", "-o", "json").stdout)[-1]


def test_a_run_whose_database_cannot_grow_fails_and_is_retried_and_deleted(shell):
    chain = [{"name": "t0", "call": "builtins:abs", "args": [7]}]
    chain += [
        {"name": f"t{n}", "call": "builtins:abs", "args": [{"$from": f"t{n - 1}"}]} for n in range(1, 99)
    ]
    file = shell.manifest("chain", tasks=chain, result={"$from": "t98"})
    done = shell.run("bash", "-c", 'ulimit -f 150; exec "$@"', "-", *TOWLINE, "run", file, status=1)
    assert f"the database in {shell.home} cannot be written" in done.stderr and "Traceback" not in done.stderr
    run = latest(shell)
    assert run["status"]["phase"] == "Failed" and "cannot be written" in run["status"]["message"]
    assert orphans._processes_of(run["metadata"]["uid"]) == set()
    assert shell.towline("retry", "--local", "@latest").stdout == "7\n"
    shell.towline("delete", "--local", run["metadata"]["name"])


@pytest.mark.parametrize(
    "task",
    [{"args": [1], "forEach": {"range": 3}}, {"args": [9000]}, {"call": "builtins:print", "args": [1]}],
    ids=["records of items", "a result", "output"],
)
def test_a_run_whose_store_takes_no_write_fails(shell, task):
    (shell.home / "store").mkdir(parents=True)
    (shell.home / "store/v1").touch()  # unlike a mode, this stops root too
    file = shell.manifest("stuck", tasks=[{"name": "a", "call": "builtins:bytes", **task}])
    done = shell.towline("run", file, status=1)
    assert f"Failed: the store in {shell.home}/store cannot be written" in done.stderr
    assert latest(shell)["status"]["error"]["reason"] == "EngineStopped"


def test_a_run_is_cancelled_though_the_client_cannot_write(shell, monkeypatch):
    def refuse(*_):
        raise sqlite3.OperationalError("database or disk is full")

    started = shell.folder / "started"
    file = shell.manifest(
        "long", tasks=[{"name": "a", "command": ["sh", "-c", f"touch {started}; sleep 600"]}]
    )
    with shell.started("run", file) as job:
        wait_until(started.exists)
        monkeypatch.setenv("TOWLINE_HOME", str(shell.home))
        monkeypatch.setattr(Home, "patch", refuse)
        backend = LocalBackend()
        backend.patch(backend.dispatches()[0], {"cancel": True})
        assert "Cancelled" in job.communicate(timeout=60)[1]


def test_a_run_alone_with_its_concurrency_key_never_says_that_it_waits(shell):
    Home(shell.home).close()
    with sqlite3.connect(shell.home / "towline.db") as database:
        database.executescript("""
            CREATE TABLE said (status TEXT);
            CREATE TRIGGER note AFTER UPDATE ON dispatches BEGIN INSERT INTO said VALUES (new.status); END;
        """)
        shell.towline(
            "run", shell.manifest("alone", concurrencyKey="k", tasks=[{"name": "a", "command": ["true"]}])
        )
        said = [status for (status,) in database.execute("SELECT status FROM said")]
    assert "Succeeded" in said[-1] and not any("concurrencyKey" in each for each in said)
