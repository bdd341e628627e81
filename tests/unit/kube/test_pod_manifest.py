import copy

import pytest

from towline.protocol import wire
from towline.resources.pool import WorkerPoolSpec
from towline_operator.core.model.commands import CreateWorker, Location, Spread
from towline_operator.core.model.events import Key, PodGroup
from towline_operator.kube import pod_status
from towline_operator.kube.pod_manifest import ADMITTED, pod_manifest
from towline_operator.kube.settings import WorkerImage

IMAGE = WorkerImage(name="worker:1", pullSecrets=[{"name": "registry"}])


def pod_for(spec=None, metadata=None, pool=None, **command):
    template = {"spec": spec, "metadata": metadata}
    pool_spec = WorkerPoolSpec(template=copy.deepcopy(template), **(pool or {}))
    pod = pod_manifest(
        CreateWorker(Key("ns", "w"), "pool", pool_spec, "r1", **command), "uid", IMAGE, "https://op", "the CA"
    )
    assert pool_spec.template == template
    pod["metadata"]["namespace"] = "ns"
    return pod


def environment(pod):
    return {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}


def test_the_container_named_worker_gets_the_default_image_and_a_sidecar_is_left_alone():
    pod = pod_for({"containers": [{"name": "proxy", "image": "proxy:1"}, {"name": "worker"}]})
    proxy, worker = pod["spec"]["containers"]
    assert proxy.keys() == {"name", "image", "securityContext"}
    assert worker["image"] == "worker:1"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]


def test_the_template_wins_over_defaults_but_cannot_restart_a_worker_or_pass_it_off_as_admitted():
    container = {
        "image": "mine",
        "command": ["run"],
        "args": ["my-agent"],
        "volumeMounts": [{"name": "fast", "mountPath": "/tmp/"}],
    }
    pod = pod_for(
        {"containers": [container], "restartPolicy": "Always", "automountServiceAccountToken": True},
        {"labels": {"team": "a", "towline.dev/pool": "other"}, "annotations": {ADMITTED: "true"}},
    )
    (worker,) = pod["spec"]["containers"]
    assert (worker["image"], worker["command"], worker.get("args")) == ("mine", ["run"], ["my-agent"])
    assert "initContainers" not in pod["spec"]
    assert [mount["name"] for mount in worker["volumeMounts"] if "/tmp" in mount["mountPath"]] == ["fast"]
    assert (pod["spec"]["restartPolicy"], pod["spec"]["automountServiceAccountToken"]) == ("Never", True)
    seen = pod_status.seen(pod)
    assert (seen.pool, seen.revision, seen.admitted, seen.dedicated) == ("pool", "r1", False, False)
    assert seen.labels == {"team": "a", "towline.dev/pool": "pool", "towline.dev/worker": "w"}


@pytest.mark.parametrize(
    ("container", "image"), [({}, None), ({"image": "worker:1"}, None), ({}, "worker:1")]
)
def test_our_own_image_needs_no_init_container(container, image):
    spec = pod_for({"containers": [container]}, image=image)["spec"]
    assert "initContainers" not in spec
    assert spec["containers"][0]["args"] == ["python", "-m", "towline_worker"]


def test_another_image_gets_the_runtime_at_no_cost_in_resources():
    resources = {"requests": {"cpu": 1}, "limits": {"memory": "1Gi", "nvidia.com/gpu": 1}}
    container = {"image": "mine", "resources": resources}
    spec = pod_for({"containers": [container], "imagePullSecrets": [{"name": "mine"}]})["spec"]
    (copier,), (worker,) = spec["initContainers"], spec["containers"]
    assert (copier["image"], worker["image"]) == ("worker:1", "mine")
    assert copier["resources"] == {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}}
    assert copier["securityContext"]["runAsNonRoot"]
    (mount,) = copier["volumeMounts"]
    assert mount in worker["volumeMounts"] and worker["command"][0].startswith(mount["mountPath"])
    assert spec["imagePullSecrets"] == [{"name": "mine"}, {"name": "registry"}]


def test_a_templates_command_wraps_the_agent_but_not_in_the_image_of_a_task():
    template = {"containers": [{"image": "mine", "command": ["/activate"], "env": [{"name": "KEPT"}]}]}
    (worker,) = pod_for(template)["spec"]["containers"]
    assert (worker["command"], worker["args"][-1]) == (["/activate"], "towline_worker")
    pod = pod_for(template, dedicated=True, image="tool")
    (own,) = pod["spec"]["containers"]
    assert (own["image"], own["command"], own.get("args")) == ("tool", worker["args"], None)
    assert "KEPT" in environment(pod)
    assert pod_status.seen(pod).image == "tool"


@pytest.mark.parametrize("field", ["lifecycle", "startupProbe", "livenessProbe", "readinessProbe"])
def test_a_templates_probes_and_hooks_stay_out_of_the_image_of_a_task(field):
    template = {"containers": [{"image": "mine", field: {"exec": {"command": ["/only/in/mine"]}}}]}
    assert field in pod_for(template)["spec"]["containers"][0]
    assert field not in pod_for(template, dedicated=True, image="tool")["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("context", "image", "user"),
    [
        ({}, None, 65532),
        ({"runAsUser": 1000}, "tool", None),
        ({"runAsNonRoot": False}, "tool", None),
        ({"runAsNonRoot": True}, None, None),
        ({"runAsNonRoot": True}, "tool", 65532),
    ],
)
def test_another_image_runs_as_a_numbered_user_unless_the_template_has_decided(context, image, user):
    pod = pod_for({"containers": [{"image": "mine"}], "securityContext": context}, image=image)
    assert pod["spec"]["containers"][0]["securityContext"].get("runAsUser") == user


def test_a_template_that_asks_for_root_is_not_contradicted():
    (worker,) = pod_for({"securityContext": {"runAsUser": 0}})["spec"]["containers"]
    assert worker["securityContext"] == {}


@pytest.mark.parametrize(("limits", "gpu"), [({}, "nvidia.com/gpu"), ({"amd.com/gpu": 8}, "amd.com/gpu")])
def test_a_dedicated_pod_has_one_slot_and_the_tasks_own_resources(limits, gpu):
    wanted = {"cpu": 0.5, "memory": 2**30, "gpu": 2, "licence": 1}
    pod = pod_for(
        {"containers": [{"resources": {"limits": limits}}]},
        pool={"slots": 8},
        dedicated=True,
        resources=wanted,
    )
    expected = {"cpu": "500m", "memory": "1Gi", gpu: "2"}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": expected, "limits": expected}
    assert (environment(pod)[wire.SLOTS_VARIABLE], environment(pod)[wire.GPUS_VARIABLE]) == ("1", "2")
    assert pod_status.seen(pod).dedicated


def test_a_location_narrows_each_alternative_of_the_templates_affinity():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}
    }
    location = Location(frozenset({"h1", "h2"}), frozenset({"h3"}), (("disk", "ssd"),))
    (required,) = pod_for({"affinity": affinity}, location=location)["spec"]["affinity"][
        "nodeAffinity"
    ].values()
    terms = [
        " ".join(
            f"{each['operator']}:{each['values'][0]}"
            for each in term["matchExpressions"] + term["matchFields"]
        )
        for term in required["nodeSelectorTerms"]
    ]
    assert terms == [f"In:{zone} In:ssd NotIn:h3 In:{host}" for zone in "ab" for host in ("h1", "h2")]


def stopped(name, code, reason):
    return {"name": name, "state": {"terminated": {"exitCode": code, "reason": reason}}}


@pytest.mark.parametrize(
    ("status", "reason", "out_of_memory"),
    [
        ({"phase": "Running", "containerStatuses": [stopped("worker", 137, "OOMKilled")]}, "OOMKilled", True),
        (
            {"phase": "Failed", "initContainerStatuses": [stopped("fetch", 2, "Error")]},
            "container fetch",
            False,
        ),
        ({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}, "Evicted: low on disk", False),
    ],
)
def test_a_worker_ends_with_its_container_or_its_pod(status, reason, out_of_memory):
    ended = pod_status.ended(pod_for() | {"status": status})
    assert reason in ended.reason
    assert ended.out_of_memory == out_of_memory


def test_a_worker_outlives_its_sidecar():
    status = {"phase": "Running", "containerStatuses": [stopped("proxy", 137, "OOMKilled")]}
    assert pod_status.ended(pod_for() | {"status": status}) is None


def test_a_worker_of_any_name_is_found_behind_an_injected_proxy():
    pod = pod_for({"containers": [{"name": "main"}]})
    pod["spec"]["containers"].insert(0, {"name": "proxy"})
    proxy, main = (
        pod_status.ended(pod | {"status": {"containerStatuses": [stopped(name, 137, "OOMKilled")]}})
        for name in ("proxy", "main")
    )
    assert proxy is None
    assert main.out_of_memory


def test_a_spread_group_has_kueues_labels_and_names_no_host():
    group = PodGroup("gang-1", 3)
    pod = pod_for({"schedulingGates": [{"name": "queue"}]}, group=group, spread=Spread("host", ("old",)))
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] == "gang-1"
    assert pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "3"
    ((terms,),) = (part.values() for part in pod["spec"]["affinity"].values())
    apart = [(term["topologyKey"], term["labelSelector"]["matchExpressions"][0]["values"]) for term in terms]
    assert apart == [("kubernetes.io/hostname", ["gang-1"]), ("kubernetes.io/hostname", ["old"])]
    seen = pod_status.seen(pod)
    assert (seen.group, seen.gated, seen.problem) == (group, True, "SchedulingGated: it waits for queue")
