"""Clients that the chart names, on either way to the operator, whose pod listens on another port."""

import json

from tests.e2e.kubectl import wait_until


def test_named_clients_get_results_and_logs_by_proxy_or_port_forward(
    kubectl, kubeconfig, operator, chart_values, towline
):
    config = json.loads(kubeconfig.read_text())
    for name in ("ada", "bob", "eve"):
        kubectl("create", "rolebinding", name, "--clusterrole=towline-edit", f"--user={name}")
        config["users"].append({"name": name, "user": config["users"][0]["user"] | {"as": name}})
        config["contexts"].append(
            {"name": name, "context": config["contexts"][0]["context"] | {"user": name}}
        )
    kubeconfig.write_text(json.dumps(config))

    def doctor(user, *arguments):
        done = towline("doctor", "-o", "json", f"--context={user}", *arguments)
        return {each["check"]: each for each in json.loads(done.stdout)}

    ada, bob = (
        {"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name} for name in ("ada", "bob")
    )
    with chart_values({"gateway": {"port": 443}, "rbac": {"clients": [ada], "portForwardClients": [bob]}}):
        assert operator.pod()["spec"]["containers"][0]["ports"][0]["containerPort"] == 443
        wait_until(lambda: doctor("ada")["gateway"]["verdict"] == "ok", "the Service to lead to the new pod")
        for user, way in (("ada", "through the service proxy"), ("bob", "through port-forward")):
            found = doctor(user, "--run")
            assert way in found["gateway"]["message"], found
            assert found["trial"]["verdict"] == "ok", found
        assert "rbac.clients" in doctor("eve")["gateway"]["fix"]
