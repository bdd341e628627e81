"""`report`, `graph` and the server of `ui`, from the shell."""

import json
import socket

import psutil
import pytest
from tests.integration.served import serving
from tests.integration.shell import ROOT, Shell
from tests.integration.staged import Stage, ran, task
from tests.integration.test_formats import shell as stored  # noqa: F401 (a fixture)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_a_real_run_is_reported_with_its_retry_its_child_and_its_failure(shell):
    source = """
        import time, towline

        @towline.task(retries={"onError": 1, "backoff": "300ms"})
        def flaky(task_metadata):
            assert task_metadata["attempt"] > 1

        @towline.task
        def inner():
            time.sleep(0.3)
            raise ValueError("no \\x1b[31mgood")

        @towline.workflow
        def below():
            return inner()

        @towline.task
        def decide(_):
            return below()

        @towline.workflow
        def main():
            return decide(flaky())
        """
    shell.towline("run", shell.write("flow.py", source) + ":main", "--workers", 1, status=1)
    data = json.loads(shell.towline("report", "--local", "@latest", "-o", "json").stdout)
    assert data["version"] == 1
    assert [leg["task"] for leg in data["criticalPath"]] == ["flaky", "decide", "inner"]
    spent = data["time"]["criticalPath"]
    assert spent["podStart"] > 0 and spent["retries"] >= 0.3 and spent["running"] >= 0.3
    assert sum(spent.values()) == pytest.approx(data["seconds"], abs=1e-3)
    assert [each["attempts"] for each in data["workers"]] == [4]
    text = shell.towline("report", "--local", "@latest").stdout
    assert "/inner: ValueError: no \\x1b[31mgood" in text and "\x1b" not in text
    assert all(word in text for word in ("Critical path", "queueing", "pod start", "transfer", "in use"))
    assert '"decide<br>failed' in shell.towline("graph", "--local", "@latest").stdout


def test_a_run_from_before_records_had_a_timeline_is_reported(stored):  # noqa: F811
    text = stored.towline("report", "--local", "@latest").stdout
    assert "Critical path" in text and "No record says when its workers came" in text
    assert stored.towline("report", "--local", "@latest", "--html", "-").stdout.startswith("<!doctype html>")


def test_a_file_is_drawn_without_running_it(shell):
    assert shell.towline("graph", ROOT / "examples/squares.yaml").stdout.splitlines() == [
        "flowchart TD",
        '  n0("numbers")',
        '  n1("squares<br>forEach")',
        '  n2("total")',
        "  n0 --> n1",
        "  n1 --> n2",
    ]
    text = shell.towline("graph", ROOT / "examples/word_count/word_count.py", "-o", "dot").stdout
    assert text.startswith("digraph {") and "n0 -> n" in text
    assert not shell.home.exists()


def test_tasks_that_were_added_to_an_open_run_are_in_its_graph_and_report(shell):
    stage = Stage(shell.home)
    uid = stage.add("run", task("first", ran(0, 1)), end=5, open=False)
    stage.home.apply(uid, "later", {"definition": {"call": "builtins:int", "dependsOn": ["first"]}})
    stage.home.write_nodes(uid, [(1, "later", json.dumps(ran(3, 5)))])
    assert 'n1("later<br>2.0s")' in shell.towline("graph", "--local", "run").stdout
    assert "✔ later" in shell.towline("report", "--local", "run").stdout


def test_bad_input_is_refused_with_its_cause(shell):
    Stage(shell.home).add("run", task("a", ran(0, 1)))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["graph", "absent.yaml"], "absent.yaml"),
            (["report", "--local", "run", "--html", "absent/page.html"], "cannot be written"),
            (["ui", "--local", "--trace-url", "javascript:{trace_id}"], "http://"),
            (["ui", "--local", "--port", taken.getsockname()[1]], "already in use"),
        ]:
            assert cause in shell.towline(*arguments, status=2).stderr


def test_a_saved_report_replaces_only_an_earlier_one(shell):
    Stage(shell.home).add("run", task("a", ran(0, 1)))
    report, file = (
        ("report", "--local", "run", "--html", shell.write("flow.py", "x = 1")),
        shell.folder / "flow.py",
    )
    assert "is not a report" in shell.towline(*report, status=2).stderr
    assert file.read_text() == "x = 1"
    shell.towline(*report, "--force")
    file.write_text(file.read_text() + "stale")
    shell.towline(*report)
    assert file.read_text().endswith("</html>\n")


def test_the_server_answers_only_its_own_page_on_loopback(shell):
    uid = Stage(shell.home).add("run", task("a", ran(0, 1)))
    with serving("--local", env=shell.env) as page, serving("--local", env=shell.env) as other:
        port = int(page.origin.rpartition(":")[2])
        sockets = (each for child in psutil.Process().children() for each in child.net_connections())
        assert {each.laddr.ip for each in sockets if each.laddr.port == port} == {"127.0.0.1"}

        def status(path, headers=None, method="GET", **query):
            response = page.request(method, path, headers, **query)
            assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
            assert not any(name.startswith(("Access-Control", "Set-Cookie")) for name in response.headers)
            return response.status_code

        assert status("/api/runs") == status("/api/runs", {"Host": "localhost:9000"}) == 200
        for key in (None, "Bearer ", f"Bearer {other.key}", "Bearer é"):
            assert status("/api/runs", {"Authorization": key}) == 401
            assert status("/api/runs/run/retry", {"Authorization": key}, "POST", uid=uid) == 401
        for headers in ({"Host": "localhost.example"}, {"Origin": other.origin}, {"Origin": "null"}):
            assert status("/api/runs", headers) == status("/", headers) == 403
        assert page.key not in page.request("GET", "/").text
        assert status("/static/..%2Fserver.py") == status("/api/runs/absent") == 404
        assert status("/api/runs/run/task", task="a", index="x") == status("/api/runs/run/logs") == 400
        assert status("/api/runs/run/retry", uid=uid) == 405
        assert status("/api/runs/run/retry", method="POST", uid="that of a namesake") == 404
        assert len(page.call("runs")) == 1
