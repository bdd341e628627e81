"""Reaches the chart's web page as a person without an Ingress does, and makes users for it."""

import contextlib
import re
import subprocess

from tests.e2e.kubectl import OPERATOR_NAMESPACE


@contextlib.contextmanager
def forwarded():
    """The page's address on this machine."""
    command = [
        "kubectl",
        "-n",
        OPERATOR_NAMESPACE,
        "port-forward",
        "--address=127.0.0.1",
        "service/towline-ui",
        ":80",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            yield "http://" + re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
        finally:
            forward.terminate()


def token_for(kubectl, name, role):
    """That of a new service account, which has a ClusterRole in this namespace."""
    kubectl("create", "serviceaccount", name)
    kubectl(
        "create", "rolebinding", name, "--clusterrole", role, f"--serviceaccount={kubectl.namespace}:{name}"
    )
    return kubectl("create", "token", name).strip()


def sign_in(page, address, token):
    page.goto(address)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
