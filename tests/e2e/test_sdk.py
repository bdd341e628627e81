"""Python workflows on the cluster, with nothing but a kubeconfig."""

import base64
import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from tests.e2e.kubectl import wait_until

import towline as sdk  # `towline` is the fixture that runs the command line

pytestmark = pytest.mark.usefixtures("kubeconfig")

echo = sdk.task(lambda value: value, name="echo")
ONE_WORKER = {"default": {"max_workers": 1}}

STEPS = """
import pathlib, towline

@towline.task
def scale(number):
    return number * len(pathlib.Path(__file__).with_name("data.bin").read_bytes())
"""
MAIN = """
import sys, towline
from lab.steps import scale

@towline.task
def increment(number):
    return number + 1

@towline.workflow(pools={"default": {"max_workers": 1}})
def flow(number):
    return towline.task(lambda value: scale(value) - number)(increment(scale(number)))

print(flow.manifest(2) if sys.argv[1] == "manifest" else flow.submit(2).result(120))
"""


def run_project(folder, size, action):
    """A script with a package of `size` bytes, a function of its own and a closure."""
    (folder / "lab").mkdir()
    (folder / "lab/__init__.py").touch()
    (folder / "lab/steps.py").write_text(STEPS)
    (folder / "lab/data.bin").write_bytes(np.random.default_rng(0).bytes(size))
    (folder / "main.py").write_text(MAIN)
    done = subprocess.run([sys.executable, "main.py", action], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_folder_of_code_runs_with_no_image_built(tmp_path):
    size = 2_000_000  # too large for the Dispatch, so it is uploaded
    assert int(run_project(tmp_path, size, "submit")) == (2 * size + 1) * size - 2


def test_plain_kubectl_applies_the_manifest_of_a_workflow(tmp_path, kubectl):
    (tmp_path / "flow.yaml").write_text(run_project(tmp_path, 10, "manifest"))
    kubectl("apply", "-f", tmp_path / "flow.yaml")
    assert kubectl.finished("flow").get("result") == "208"


def test_the_callers_files_travel_in_a_product_with_a_pending_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name.upper())
    read = sdk.task(lambda path, times: f"{path} {path.read_text() * times}", name="read")
    flow = sdk.workflow(lambda: read.starmap(sdk.product(sdk.files("*.txt"), echo([1, 2]))), pools=ONE_WORKER)
    assert flow.submit().result(120) == ["a.txt A", "a.txt AA", "b.txt B", "b.txt BB"]


def test_values_come_back_equal_and_of_the_same_type():
    plain = [(1, [2]), 2**200, 1.0, b"\0\xff", None, {"y": 1, "n": 2}, {1: 2}, {"$from": "x"}, "x" * 10_000]
    array, frame = np.arange(2_000_000, dtype="float32"), pd.DataFrame({"z": [1, 2], "a": [0.5, 1.5]})

    @sdk.workflow(pools=ONE_WORKER)
    def round_trip():
        return [echo(value) for value in plain], echo.map(plain), echo(array), echo(frame), echo(math.nan)

    one_by_one, mapped, got_array, got_frame, got_nan = round_trip.submit().result(180)
    assert repr(one_by_one) == repr(mapped) == repr(plain)
    np.testing.assert_array_equal(got_array, array, strict=True)
    pd.testing.assert_frame_equal(got_frame, frame)
    assert math.isnan(got_nan)


def test_a_failure_can_be_looked_into_by_name_after_the_pod_is_gone(kubectl):
    @sdk.task
    def look_up(key):
        print("looking for", key)
        return {}[key]

    flow = sdk.workflow(lambda: look_up("absent"), pools={"default": {"max_workers": 1, "idle_timeout": 1}})
    submitted = flow.submit()
    assert submitted.wait(120).phase == "Failed"
    wait_until(lambda: not kubectl.workers(), "the worker to go")

    run = sdk.get_run(submitted.name)
    with pytest.raises(KeyError, match="absent") as caught:
        run.result()
    assert "return {}[key]" in str(caught.value.__cause__)
    assert "looking for absent\n" in run.logs("look_up")


def test_a_run_is_followed_across_an_operator_restart_then_cancelled_and_deleted(kubectl, operator):
    hold = sdk.command("sh", "-c", "echo holding >&2; exec sleep 600", name="hold")
    run = sdk.workflow(lambda: hold(), pools=ONE_WORKER).submit()
    wait_until(lambda: "holding" in run.logs(), "the task's output")
    operator.restart()
    assert run.logs("hold") == "holding\n"
    run.cancel()
    with pytest.raises(sdk.RunCancelled):
        run.result(120)
    run.delete()
    assert kubectl.items("dispatches") == []


def log_in_with_a_plugin(kubeconfig, token):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    plugin = {"apiVersion": version, "command": "echo", "args": [answer], "interactiveMode": "Never"}
    return log_in(kubeconfig, {"exec": plugin})


def log_in(kubeconfig, user):
    """Add a context for this user, and return its name. kubectl goes on with the current one."""
    config = json.loads(kubeconfig.read_text())
    name = f"user-{len(config['users'])}"
    config["users"].append({"name": name, "user": user})
    config["contexts"].append({"name": name, "context": config["contexts"][0]["context"] | {"user": name}})
    kubeconfig.write_text(json.dumps(config))
    return name


def certificate_for(kubectl, user, folder):
    """A client certificate that the cluster signs."""
    key, name = folder / "key.pem", f"{kubectl.namespace}-{user}"
    command = [
        "openssl",
        "req",
        "-new",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-subj",
        f"/CN={user}",
    ]
    request = base64.b64encode(subprocess.run(command, capture_output=True, check=True).stdout).decode()
    spec = {
        "request": request,
        "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth"],
    }
    envelope = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    kubectl.create(envelope | {"metadata": {"name": name}, "spec": spec})
    try:
        kubectl("certificate", "approve", name)
        signed = wait_until(
            lambda: kubectl.status("csr", name).get("certificate"), "the certificate", timeout=10
        )
    except TimeoutError:
        pytest.skip("this cluster does not sign client certificates")
    finally:
        kubectl("delete", "csr", name)
    return {"client-certificate-data": signed, "client-key": str(key)}


@pytest.fixture
def finished(kubectl):
    """The name of a run with output and a stored result, which the holder of the role `reader` can read."""
    kubectl("create", "role", "reader", "--verb=get,list,watch", "--resource=dispatches,dispatchnodes")
    talk = sdk.task(lambda: print("hello") or "x" * 10_000, name="talk")
    run = sdk.workflow(lambda: talk(), pools=ONE_WORKER).submit()
    run.result(120)
    return run.name


def assert_can_read(name, context):
    run = sdk.get_run(name, context=context)
    assert (run.result(), run.logs("talk")) == ("x" * 10_000, "hello\n")


def test_a_token_or_a_plugin_reads_just_what_its_rights_cover(kubectl, kubeconfig, finished):
    for account in ("reader", "stranger"):
        kubectl("create", "serviceaccount", account)
    kubectl(
        "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={kubectl.namespace}:reader"
    )
    reader, stranger = (kubectl("create", "token", account).strip() for account in ("reader", "stranger"))

    assert_can_read(finished, log_in(kubeconfig, {"token": reader}))
    assert_can_read(finished, log_in_with_a_plugin(kubeconfig, reader))
    with pytest.raises(sdk.Forbidden, match="cannot get"):
        sdk.get_run(finished, context=log_in(kubeconfig, {"token": stranger}))
    with pytest.raises(sdk.Forbidden, match="cannot create"):
        sdk.workflow(lambda: echo(1), context=log_in(kubeconfig, {"token": reader})).submit()
    with pytest.raises(sdk.Forbidden, match="log in"):
        sdk.get_run(finished, context=log_in(kubeconfig, {"token": "expired"}))


def test_a_client_certificate_is_enough(kubectl, kubeconfig, finished, tmp_path):
    kubectl("create", "rolebinding", "reader", "--role=reader", "--user=ada")
    assert_can_read(finished, log_in(kubeconfig, certificate_for(kubectl, "ada", tmp_path)))
