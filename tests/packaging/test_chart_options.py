"""The chart's options that no test on a cluster turns on."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from tests import released
from tests.programs import find_program

CHART = Path(__file__).parents[2] / "helm/towline"
HOST = {"matchExpressions": [{"key": "arch", "operator": "Exists"}]}
SCHEDULING = {
    "priorityClassName": "high",
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [HOST]}}
    },
}
VALUES = SCHEDULING | {
    "image": {"pullSecrets": [{"name": "operators"}]},
    "workerImage": {"pullSecrets": [{"name": "workers"}]},
    "metrics": {name: {"enabled": True} for name in ("serviceMonitor", "alerts", "dashboard")},
}


@pytest.fixture(scope="module")
def rendered():
    return render(VALUES)


def render(values, chart=CHART, *options):
    """By kind and name."""
    command = [find_program("helm", "kubernetes-helm"), "template", "towline", chart, "--values=-", *options]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    found = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def test_each_pod_gets_the_scheduling_values_and_the_pull_secrets(rendered):
    operator = rendered["Deployment", "towline"]["spec"]["template"]["spec"]
    uninstall = rendered["Job", "towline-uninstall"]["spec"]["template"]["spec"]
    for pod in (operator, uninstall, rendered["Pod", "towline-test"]["spec"]):
        assert {name: pod[name] for name in SCHEDULING} == SCHEDULING
        assert pod["imagePullSecrets"] == [{"name": "operators"}]
    variables = {each["name"]: each.get("value") for each in operator["containers"][0]["env"]}
    assert json.loads(variables["TOWLINE_WORKER_IMAGE"])["pullSecrets"] == [{"name": "workers"}]


def test_the_service_monitor_leads_to_the_metrics_port_of_every_replica(rendered):
    monitor, service = rendered["ServiceMonitor", "towline"]["spec"], rendered["Service", "towline-metrics"]
    pod = rendered["Deployment", "towline"]["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    (endpoint,), (port,) = monitor["endpoints"], service["spec"]["ports"]
    assert endpoint["port"] == port["name"]
    assert {"name": port["targetPort"], "containerPort": 8081} in pod["spec"]["containers"][0]["ports"]


def test_the_alerts_and_the_dashboard_are_installed_as_their_files_have_them(rendered):
    alerts, dashboard = ((CHART / "files" / name).read_text() for name in ("alerts.yaml", "dashboard.json"))
    assert rendered["PrometheusRule", "towline"]["spec"] == yaml.safe_load(alerts)
    assert rendered["ConfigMap", "towline-dashboard"]["data"] == {"towline.json": dashboard}


@pytest.mark.parametrize(("gateway", "port"), [(None, 8443), ({"port": 10250}, 10250), ({"port": 443}, 443)])
def test_the_gateways_port_moves_the_pods_and_not_the_services(gateway, port):
    found = render({"gateway": gateway})
    pod = found["Deployment", "towline"]["spec"]["template"]["spec"]
    assert {"name": "gateway", "containerPort": port} in pod["containers"][0]["ports"]
    assert {"name": "TOWLINE_LISTEN_PORT", "value": str(port)} in pod["containers"][0]["env"]
    assert found["Service", "towline"]["spec"]["ports"] == [
        {"name": "gateway", "port": 8443, "targetPort": "gateway"}
    ]
    low = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "443"}]
    assert pod["securityContext"].get("sysctls") == (low if port == 443 else None)
    assert pod["securityContext"]["runAsNonRoot"]
    assert "sysctls" not in found["Pod", "towline-test"]["spec"]["securityContext"]


def test_port_forward_is_open_only_to_those_who_are_named(rendered):
    assert ("Role", "towline-port-forward") not in rendered
    team = {"kind": "Group", "name": "team"}
    found = render({"rbac": {"clients": [team], "portForwardClients": [team]}})
    for binding in ("towline-client", "towline-port-forward"):
        assert [each["name"] for each in found["RoleBinding", binding]["subjects"]] == ["team", "towline"]
    with pytest.raises(ValueError, match="name your users"):
        render({"rbac": {"portForwardClients": [team | {"name": "system:authenticated"}]}})


def test_the_port_of_the_probes_is_refused_for_the_gateway():
    with pytest.raises(ValueError, match="probes"):
        render({"gateway": {"port": 8081}})


@pytest.mark.parametrize("url", ["gs://bucket/towline", "az://container/towline"])
def test_a_bucket_of_any_cloud_allows_a_standby_and_needs_no_volume(url):
    found = render({"replicas": 2, "store": {"bucket": {"url": url, "credentialsSecret": "keys"}}})
    (container,) = found["Deployment", "towline"]["spec"]["template"]["spec"]["containers"]
    assert {"name": "TOWLINE_STORE_URL", "value": url} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert "PersistentVolumeClaim" not in {kind for kind, _ in found}


def test_the_chart_renders_with_the_last_releases_values_as_after_reuse_values(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "towline")
    shutil.copy(released.source() / "helm/towline/values.yaml", chart)
    assert render({}, chart).keys() == render({}).keys()


@pytest.mark.parametrize(
    ("values", "group"),
    [
        ({}, None),
        ({"assignedUsers": False}, 65532),
        ({"podSecurityContext": {"fsGroup": 1000650000}}, 1000650000),
    ],
)
def test_openshift_chooses_the_fs_group_unless_the_values_do(values, group):
    found = render(values, CHART, "--api-versions=security.openshift.io/v1")
    pods = [
        found[key]["spec"]["template"] for key in (("Deployment", "towline"), ("Job", "towline-uninstall"))
    ]
    for pod in (*pods, found["Pod", "towline-test"]):
        assert pod["spec"]["securityContext"].get("fsGroup") == group


def test_both_hooks_keep_sidecars_out(rendered):
    for pod in (rendered["Job", "towline-uninstall"]["spec"]["template"], rendered["Pod", "towline-test"]):
        assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
        assert pod["metadata"]["annotations"]["linkerd.io/inject"] == "disabled"


def test_the_web_page_is_confined_as_the_operator_is_and_has_no_rights(rendered):
    ingress = {"enabled": True, "host": "runs.example", "className": "nginx", "tlsSecret": "runs-tls"}
    found = render(VALUES | {"ui": {"enabled": True, "ingress": ingress}, "namespaces": ["a", "b"]})
    page, operator = (found["Deployment", name]["spec"]["template"] for name in ("towline-ui", "towline"))
    for field in ("securityContext", "imagePullSecrets", *SCHEDULING):
        assert page["spec"][field] == operator["spec"][field]
    (container,), (operators,) = page["spec"]["containers"], operator["spec"]["containers"]
    assert container["securityContext"] == operators["securityContext"]
    assert {"--namespace=a", "--namespace=b"} < set(container["args"])
    assert page["spec"]["automountServiceAccountToken"] is False
    bound = {subject["name"] for each in found.values() for subject in each.get("subjects", ())}
    assert "towline" in bound and page["spec"]["serviceAccountName"] not in bound

    labels = page["metadata"]["labels"].items()
    assert found["Service", "towline-ui"]["spec"]["selector"].items() <= labels
    assert not found["Deployment", "towline"]["spec"]["selector"]["matchLabels"].items() <= labels
    route = found["Ingress", "towline-ui"]["spec"]
    assert route["tls"] == [{"hosts": ["runs.example"], "secretName": "runs-tls"}]
    assert route["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] == "towline-ui"
    assert not any(name == "towline-ui" for _, name in rendered)
    with pytest.raises(ValueError, match="must name the page's host"):
        render({"ui": {"enabled": True, "ingress": {"enabled": True}}})


@pytest.mark.parametrize(("gateway", "port"), [(8443, 8444), (8444, 8445)])
def test_large_values_have_a_port_of_their_own_unless_there_is_a_bucket(gateway, port):
    found = render({"gateway": {"port": gateway}})
    (container,) = found["Deployment", "towline"]["spec"]["template"]["spec"]["containers"]
    (served,) = found["Service", "towline-data"]["spec"]["ports"]
    assert {"name": served["targetPort"], "containerPort": port} in container["ports"]
    assert {"name": "TOWLINE_TRANSFER_PORT", "value": str(port)} in container["env"]
    assert ("Service", "towline-data") not in render({"store": {"bucket": {"url": "s3://b/p"}}})
