"""URL inputs and `publish` in local runs, against a real S3 server and an HTTPS server."""

import json
import uuid

import pytest
from tests import released
from tests.integration import web_server
from tests.integration.shell import Shell
from tests.integration.store.backings import Bucket


@pytest.fixture
def bucket(minio):
    bucket = Bucket(minio)
    yield bucket
    bucket.remove()


@pytest.fixture
def site(tmp_path):
    with web_server.serve(tmp_path) as site:
        yield site


@pytest.fixture
def shell(tmp_path, bucket, site):
    shell = Shell(tmp_path)
    shell.env = {name: value for name, value in shell.env.items() if not name.startswith("AWS_")}
    shell.env |= bucket.env | site.env
    return shell


def sh(name, script, **fields):
    return {"name": name, "command": ["sh", "-c", script]} | fields


def run(shell, name, *tasks, status=0, **spec):
    file = shell.manifest(name, tasks=tasks, **spec)
    return shell.towline("run", file, "--workers", "1", "--slots", "2", status=status)


def test_objects_and_prefixes_are_staged_once_for_each_version_and_outputs_are_published(shell, bucket, site):
    for key, text in {"in/a b.txt": "a", "in/deep/c#1": "c", "in/empty": "", "inner": "no", "v": "1"}.items():
        bucket.put(key, text.encode())
    site.files = {"/model": b"m", "/plain": b"p"}
    site.redirects, site.statuses = {"/latest": "/model"}, {"/plain": [503]}
    version, item = {"v": f"{bucket.url}/v"}, {"$item": "value"}
    done = run(
        shell,
        "data",
        sh(
            "items",
            "cat model plain v | tee out; echo changed > model",
            forEach={"range": 3},
            inputs=version | {"plain": f"{site.url}/plain"},
            outputs={"out": "out"},
            publish={"out": f"{bucket.url}/items"},
        ),
        sh(
            "tree",
            "mkdir made; cp -r in same made; printf 2 > v; find made -type f | sort",
            dependsOn=["items"],
            inputs={"in": f"{bucket.url}/in/", "same": {"$concat": [{"$param": "root"}, "/in/deep"]}},
            outputs={"made": "made", "v": "v", "again": "v", "here": "made"},
            publish={"made": f"{bucket.url}/made", "again": "file:results/", "here": "file:results/all"}
            | version,
        ),
        sh(
            "each",
            "cat v own | tee out",
            dependsOn=["tree"],
            forEach=["a b.txt"],
            inputs=version | {"own": {"$concat": [f"{bucket.url}/made/in/", item]}},
            outputs={"out": "out"},
            publish={"out": {"$concat": [f"{bucket.url}/each/", item]}},
        ),
        {"name": "pause", "sleep": "1ms"},
        parameters={"root": bucket.url},
        defaults={"inputs": {"model": f"{site.url}/latest?signature=a%2Fb"}},
        result=[{"$from": name} for name in ("items", "tree", "each")],
    )
    files = ["made/in/a b.txt", "made/in/deep/c#1", "made/in/empty", "made/same/c#1"]
    assert json.loads(done.stdout) == [["mp1"] * 3, "\n".join(files), ["2a"]]
    assert sorted(site.sent) == ["/model", "/plain"]
    assert "/latest?signature=a%2Fb" in site.requests
    assert [key for key in bucket.keys() if key.startswith("made")] == files  # noqa: SIM118
    assert [bucket.get(key) for key in ("items/2", "each/a b.txt")] == [b"mp1", b"2a"]
    assert (shell.folder / "results/v").read_text() == "2"
    assert (shell.folder / "results/all/in/deep/c#1").read_text() == "c"


FLOW = """
import os, pathlib, uuid
import towline

BUCKET, SITE = os.environ["BUCKET"], os.environ["SITE"]

@towline.task(cache=True, outputs={"my_copy": "in"})
def read():
    path = pathlib.Path("in")
    return [len(os.listdir(path)) if path.is_dir() else path.read_text(), uuid.uuid4().hex]

@towline.task
def locate():
    return f"{BUCKET}/object"

@towline.workflow(workers=1, slots=2)
def flow():
    urls = {"same": f"{BUCKET}/same", "object": locate(), "prefix": f"{BUCKET}/prefix/"}
    urls |= {name: f"{SITE}/{name}" for name in ("kept", "tagged", "plain-kept", "plain")}
    return {
        name: read.with_options(name=name, inputs={"in": url}, publish={"my_copy": f"{BUCKET}/out/{name}"})()
        for name, url in sorted(urls.items())
    }
"""


def test_the_cache_serves_only_the_same_versions_and_a_hit_publishes(shell, bucket, site):
    shell.env |= {"BUCKET": bucket.url, "SITE": site.url}
    shell.write("flow.py", FLOW)
    for key in ("same", "object", "prefix/a"):
        bucket.put(key, b"1")
    site.files = dict.fromkeys(["/kept", "/tagged", "/plain-kept", "/plain"], b"1")
    first = json.loads(shell.towline("run", "flow.py:flow").stdout)

    for key in ("object", "prefix/b", "out/same"):
        bucket.put(key, b"2")
    site.files |= dict.fromkeys(["/tagged", "/plain"], b"2")
    second = json.loads(shell.towline("run", "flow.py:flow").stdout)
    assert {name for name in first if first[name] == second[name]} == {"same", "kept", "plain-kept"}
    assert [second[name][0] for name in ("object", "prefix", "tagged", "plain")] == ["2", 2, "2", "2"]
    assert bucket.get("out/same") == b"1"


def test_each_failure_names_its_cause_and_no_credential(shell, bucket, site):
    token = uuid.uuid4().hex
    site.redirects = {"/down": f"http://localhost:{site.server_port}/?token={token}"}
    signed = site.url.replace("//", f"//ann:{token}@")
    sources = {
        "absent": (
            f"{signed}/absent?token={token}",
            f"from {site.url}/absent: its server answers with status 404",
        ),
        "down": (f"{site.url}/down?token={token}", "redirects to a URL that is not https://"),
        "stranger": (f"https://127.0.0.1:{site.server_port}/?token={token}", "certificate is not trusted"),
        "no-key": (f"{bucket.url}/absent", "there is no such object"),
        "no-bucket": ("s3://absent/key", "does not exist"),
        "no-url": ({"$param": "url"}, "does not begin with s3://"),
    }
    tasks = [sh(name, "true", inputs={"in": url}) for name, (url, _) in sources.items()]
    tasks.append(sh("publish", "touch a", outputs={"a": "a"}, publish={"a": "s3://absent/key"}))
    tasks.append(sh("after", "true", dependsOn=["publish"]))
    done = run(shell, "bad", *tasks, parameters={"url": f"ftp://host/?token={token}"}, status=1)
    statuses = shell.statuses()
    for name, (_, cause) in sources.items():
        assert cause in statuses[name]["error"]["message"]
    assert "cannot be published to s3://absent/key" in statuses["publish"]["error"]["message"]
    assert statuses["after"]["phase"] == "Skipped"
    assert token not in done.stderr + json.dumps(statuses)


PEAK = "awk '/VmHWM/ {print $2}' /proc/$(awk '{print $4}' /proc/$PPID/stat)/status"


def test_a_large_object_passes_through_a_worker_in_flat_memory(shell, bucket, site):
    site.files = {"/large": bytes(300 << 20)}
    bucket.put("small", b"")
    done = run(
        shell,
        "large",
        sh("before", PEAK, inputs={"in": f"{bucket.url}/small"}),
        sh(
            "copy",
            "true",
            dependsOn=["before"],
            inputs={"in": f"{site.url}/large"},
            outputs={"in": "in"},
            publish={"in": f"{bucket.url}/large"},
        ),
        sh("after", f"stat -c %s in; {PEAK}", dependsOn=["copy"], inputs={"in": f"{bucket.url}/large"}),
        result=[{"$from": "before"}, {"$from": "after"}],
    )
    before, size, after = map(int, " ".join(json.loads(done.stdout)).split())
    assert size == 300 << 20
    assert (after - before) >> 10 < 120


def test_a_pool_of_released_workers_says_that_it_is_too_old(shell, bucket):
    env = [{"name": name, "value": value} for name, value in released.environment().items()]
    workers = {"maxWorkers": 1, "template": {"spec": {"containers": [{"name": "worker", "env": env}]}}}
    # The first worker is forked from the engine, so it is never of another release.
    tasks = [
        sh("first", "true", pool="default"),
        sh("plain", "true", dependsOn=["first"]),
        sh("new", "true", dependsOn=["plain"], inputs={"in": f"{bucket.url}/a"}),
    ]
    shell.towline("run", shell.manifest("old", tasks=tasks, workers=workers), status=1)
    statuses = shell.statuses()
    assert statuses["plain"]["phase"] == "Succeeded"
    assert "speak 1; upgrade Towline in the pool's image" in statuses["new"]["error"]["message"]
