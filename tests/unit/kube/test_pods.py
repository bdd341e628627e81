import copy

import pytest
from aiohttp import web
from tests.unit.kube.api_server import review_of
from tests.unit.kube.objects import settings

from towline.resources.pool import WorkerPoolSpec
from towline_operator.core.model.commands import CreateWorker, DeleteWorker, Location, ProtectWorker
from towline_operator.core.model.events import Key, WorkerEnded, WorkerSeen
from towline_operator.engine.platform import OverQuota, Unavailable
from towline_operator.kube import pods as pods_module
from towline_operator.kube.api import EVENTS, PODS
from towline_operator.kube.pod_manifest import ADMITTED, AUTHORITIES, DO_NOT_DISRUPT, SAFE_TO_EVICT
from towline_operator.kube.pods import Pods
from towline_operator.kube.tokens import TokenReviewer

WORKER = Key("team", "w")
PATH = PODS.path(*WORKER)


def creation(worker=WORKER, pool="pool"):
    return CreateWorker(worker, pool, WorkerPoolSpec(), "r1")


@pytest.fixture
def events():
    return []


@pytest.fixture
def start_operator(client, events):
    tokens, pool_uids = TokenReviewer(client, lambda _: None), {Key("team", "pool"): "pool-uid"}
    return lambda: Pods(client, tokens, events.append, settings(), b"secret", pool_uids)


@pytest.fixture
async def pods(start_operator, api_server):
    """With one worker, whose token is "t"."""
    pods = start_operator()
    await pods.create(creation())
    api_server.reviews["t"] = review_of("w", api_server[PATH]["metadata"]["uid"])
    return pods


@pytest.fixture
def set_status(pods, api_server, client):
    async def update(**status):
        pod = api_server[PATH]
        api_server.put(PATH, pod | {"status": status, "spec": pod["spec"] | {"nodeName": "h1"}})
        await pods.informer.relist(client, ["team"])

    return update


def annotations(api_server):
    return api_server[PATH]["metadata"]["annotations"]


def container(**state):
    return [{"name": "worker", "state": state}]


def avoided_hosts(pod):
    terms = pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    return [host for term in terms for host in term["preference"]["matchFields"][0]["values"]]


async def test_a_worker_is_annotated_before_it_is_accepted(pods, api_server, events):
    assert [(each.worker, each.pool, each.admitted) for each in events] == [(WORKER, "pool", False)]
    api_server.failing = {"PATCH"}
    with pytest.raises(Unavailable):
        await pods.authenticate("t")
    api_server.failing = set()
    assert await pods.authenticate("t") == WORKER
    assert ADMITTED in annotations(api_server)
    assert events[-1].admitted


async def test_the_token_of_another_pod_is_rejected_even_under_the_same_name(pods, api_server):
    api_server.reviews |= {"earlier": review_of("w", "other-uid"), "stranger": review_of("x", "uid-0")}
    assert [await pods.authenticate(token) for token in ("earlier", "stranger", "unknown")] == [None] * 3


async def test_the_next_operator_adopts_a_worker_and_deletes_its_copy(
    pods, start_operator, api_server, client, events
):
    clone = copy.deepcopy(api_server[PATH])
    clone["metadata"]["name"] = "clone"
    api_server.add(PODS.path("team"), clone)
    api_server.reviews["clone"] = review_of("clone", clone["metadata"]["uid"])
    events.clear()
    successor = start_operator()
    await successor.informer.relist(client, ["team"])
    assert [each.worker for each in events] == [WORKER]
    assert (await successor.authenticate("t"), await successor.authenticate("clone")) == (WORKER, None)
    await successor.delete_unsigned()
    assert list(api_server) == [PATH]


async def test_a_pod_whose_creation_was_interrupted_is_deleted(start_operator, api_server, events):
    pods, api_server.failing = start_operator(), {"PATCH"}
    with pytest.raises(Unavailable):
        await pods.create(creation())
    assert list(api_server) == [PATH]
    await pods.delete_unsigned()
    assert (list(api_server), events) == ([], [])


@pytest.mark.parametrize(
    ("create", "message"),
    [(creation(Key("ns", "w")), "own namespace"), (creation(pool="gone"), "no longer exists")],
)
async def test_no_pod_is_created_beside_the_operator_or_without_a_pool(
    start_operator, api_server, create, message
):
    with pytest.raises(Unavailable, match=message):
        await start_operator().create(create)
    assert api_server.requests == []


async def test_protection_and_a_new_authority_reach_the_pods_annotations(pods, api_server):
    await pods.protect(ProtectWorker(WORKER, True))
    assert annotations(api_server).items() >= {SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}.items()
    await pods.protect(ProtectWorker(WORKER, False))
    assert DO_NOT_DISRUPT not in annotations(api_server)
    api_server.failing = {"PATCH"}
    await pods.trust("new CA")
    api_server.failing = set()
    await pods.trust("new CA")
    assert annotations(api_server)[AUTHORITIES] == "new CA"


async def test_the_reason_why_a_pod_does_not_start_is_reported(pods, set_status, api_server, events):
    unscheduled = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU"}
    await set_status(phase="Pending", conditions=[unscheduled])
    await set_status(phase="Pending", containerStatuses=container(waiting={"reason": "ErrImagePull"}))
    await set_status(phase="Pending", containerStatuses=container(waiting={"reason": "ContainerCreating"}))
    warning = {"reason": "FailedMount", "message": "no PVC", "involvedObject": {"uid": "uid-0"}}
    api_server.add(EVENTS.path("team"), warning | {"metadata": {"name": "event"}})
    await pods.read_warnings()
    await set_status(phase="Running")
    problems = [None, "Unschedulable: no GPU", "ErrImagePull", None, "FailedMount: no PVC", None]
    assert [each.problem for each in events] == problems


async def test_a_killed_worker_is_reported_once_and_its_token_stops_working(pods, set_status, events):
    assert await pods.authenticate("t")
    for phase in ("Running", "Failed"):
        await set_status(
            phase=phase, containerStatuses=container(terminated={"exitCode": 137, "reason": "OOMKilled"})
        )
    (ended,) = [each for each in events if not isinstance(each, WorkerSeen)]
    assert ended.out_of_memory
    assert await pods.authenticate("t") is None


async def test_a_lost_worker_is_deleted_at_once_and_its_host_avoided(pods, set_status, api_server):
    await set_status(phase="Running")
    await pods.delete(DeleteWorker(WORKER, lost=True))
    assert api_server.requests[-1] == ("DELETE", {"preconditions": {"uid": "uid-0"}, "gracePeriodSeconds": 0})
    await pods.create(creation(Key("team", "next")))
    assert avoided_hosts(api_server[PODS.path("team", "next")]) == ["h1"]


async def test_deleting_a_worker_spares_a_later_pod_of_its_name(pods, api_server, events):
    api_server.add(PODS.path("team"), {"metadata": {"name": "w"}})
    await pods.delete(DeleteWorker(WORKER))
    assert list(api_server) == [PATH]
    assert events[-1] == WorkerEnded(WORKER, "its pod was deleted")


async def test_only_a_pod_that_its_kubelet_never_acknowledges_is_given_up(
    pods, set_status, events, monkeypatch
):
    monkeypatch.setattr(pods_module, "_KUBELET_SECONDS", -1)
    await set_status(phase="Pending", startTime="2026-01-01T00:00:00Z")
    await pods.abandon_unacknowledged()
    assert isinstance(events[-1], WorkerSeen)
    await set_status(phase="Pending")
    await pods.abandon_unacknowledged()
    assert events[-1] == WorkerEnded(WORKER, "its host, h1, does not answer")


async def test_a_host_is_avoided_by_its_workers_and_not_by_its_name(pods, set_status, api_server):
    await set_status(phase="Running")
    create = creation(Key("team", "next"))
    create.location = Location(avoid_hosts=frozenset({"h1"}))
    await pods.create(create)
    affinity = api_server[PODS.path("team", "next")]["spec"]["affinity"]
    assert list(affinity) == ["podAntiAffinity"]
    ((term,),) = affinity["podAntiAffinity"].values()
    (selector,) = term["labelSelector"]["matchExpressions"]
    assert selector["values"] == [api_server[PATH]["metadata"]["labels"][selector["key"]]]


@pytest.mark.parametrize(
    ("message", "is_full"),
    [("exceeded quota: q, requested: pods=1", True), ("failed quota: q: must specify", False)],
)
async def test_a_full_quota_is_told_from_one_that_the_pod_can_never_meet(serve, message, is_full):
    async def refuse(_):
        return web.json_response({"message": f'pods "w" is forbidden: {message}'}, status=403)

    pods = Pods(await serve(refuse), None, None, settings(), b"secret", {Key("team", "pool"): "uid"})
    with pytest.raises(Unavailable, match=message) as refusal:
        await pods.create(creation())
    assert isinstance(refusal.value, OverQuota) == is_full
