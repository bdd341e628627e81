import copy

import pytest

from towline.protocol import names
from towline.resources.node import NodeStatus
from towline_operator.core.model.commands import RefuseNode, WriteNode
from towline_operator.core.model.events import DispatchRef, NodeDeleted
from towline_operator.engine.platform import Conflict, Rejected, Unavailable
from towline_operator.kube.api import NODES
from towline_operator.kube.nodes import KubeNodes

DISPATCH = DispatchRef("team", "run", "dispatch-uid")
PATH = NODES.path("team", names.node_name("run", "dispatch-uid", "a"))


def write(phase, version=None, task="a", dispatch=DISPATCH):
    return WriteNode(dispatch, 7, task, NodeStatus(phase=phase), version)


@pytest.fixture
def nodes(client):
    return KubeNodes(client, client, lambda _: None)


async def test_a_write_keeps_what_users_have_set_and_labels_a_finished_node(nodes, api_server):
    version = await nodes.write_node(write("Running"))
    assert names.FINISHED_LABEL not in api_server[PATH]["metadata"]["labels"]
    api_server[PATH]["metadata"]["labels"]["team"] = "blue"
    api_server[PATH]["spec"]["cancel"] = True
    api_server.put(PATH, api_server[PATH])
    with pytest.raises(Conflict) as conflict:
        await nodes.write_node(write("Running", version))
    version = await nodes.write_node(write("Running", conflict.value.found.version))
    version = await nodes.write_node(write("Succeeded", version))
    assert (
        api_server[PATH]["metadata"]["labels"].items()
        >= {"team": "blue", names.FINISHED_LABEL: "true"}.items()
    )
    (node,) = await nodes.read_nodes(DISPATCH)
    assert (node.node_id, node.status.phase, node.version, node.spec["cancel"]) == (
        7,
        "Succeeded",
        version,
        True,
    )


async def test_an_update_is_one_request(nodes, api_server):
    version = None
    for phase in ("Waiting", "Pending", "Running", "Succeeded"):
        version = await nodes.write_node(write(phase, version))
    assert [method for method, _ in api_server.requests] == ["POST", "PUT", "PUT", "PUT"]
    assert api_server[PATH]["status"]["phase"] == "Succeeded"


@pytest.mark.parametrize("version", [None, "0"], ids=["a second create", "an old version"])
async def test_the_first_outcome_wins_and_the_loser_is_given_it(nodes, api_server, version):
    await nodes.write_node(write("Succeeded"))
    with pytest.raises(Conflict) as conflict:
        await nodes.write_node(write("Failed", version))
    assert conflict.value.found.status.phase == api_server[PATH]["status"]["phase"] == "Succeeded"


async def test_a_write_to_a_deleted_node_is_a_conflict_with_nothing(nodes):
    with pytest.raises(Conflict) as conflict:
        await nodes.write_node(write("Failed", "2"))
    assert conflict.value.found is None


async def test_a_copied_node_is_ignored_and_a_damaged_one_is_named(nodes, api_server):
    await nodes.write_node(write("Succeeded"))
    clone = copy.deepcopy(api_server[PATH])
    clone["metadata"]["name"] = "clone"
    api_server.add(NODES.path("team"), clone)
    (node,) = await nodes.read_nodes(DISPATCH)
    assert PATH.endswith(node.name)
    api_server[PATH]["status"]["phase"] = "Unheard of"
    with pytest.raises(Rejected, match=f"Node {node.name} cannot be read"):
        await nodes.read_nodes(DISPATCH)


async def test_an_applied_node_is_listed_until_its_current_version_is_refused(nodes, api_server):
    await nodes.write_node(write("Running"))
    for name, dispatch in (("ours", "run"), ("theirs", "other")):
        api_server.add(NODES.path("team"), {"metadata": {"name": name}, "spec": {"dispatch": dispatch}})
    await nodes.refuse_node(RefuseNode(DISPATCH, ("team", "ours"), "0", NodeStatus(phase="Failed")))
    (seen,) = await nodes.read_applied(DISPATCH)
    await nodes.refuse_node(RefuseNode(DISPATCH, seen.node, seen.version, NodeStatus(phase="Failed")))
    assert await nodes.read_applied(DISPATCH) == []
    assert api_server[NODES.path("team", "ours")]["status"]["phase"] == "Failed"


DENIAL = "ValidatingAdmissionPolicy 'approvals.towline.dev' denied request"


def approval(phase, version=None):
    return WriteNode(DISPATCH, 7, "a", NodeStatus(phase=phase, approval={}), version)


@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
@pytest.mark.parametrize(
    ("denial", "said"), [(None, "need the admission policy"), ("over quota", "over quota")]
)
async def test_no_approval_starts_or_succeeds_unless_the_policy_refuses_a_forgery(
    nodes, api_server, phase, denial, said
):
    api_server.denial = denial
    with pytest.raises(Unavailable, match=said):
        await nodes.write_node(approval(phase))
    assert PATH not in api_server
    await nodes.write_node(approval("Cancelled"))


async def test_a_decision_from_before_the_request_is_dropped(nodes, api_server):
    await nodes.write_node(write("Waiting"))
    api_server[PATH]["spec"]["decision"] = {"approved": True, "by": "ann"}
    api_server.put(PATH, api_server[PATH])
    (edited,) = await nodes.read_nodes(DISPATCH)
    assert "decision" not in edited.spec
    api_server.denial = DENIAL
    await nodes.write_node(approval("Running", edited.version))
    assert "decision" not in api_server[PATH]["spec"]


async def test_the_deletion_of_a_waiting_approvals_node_is_reported(client, api_server):
    events, api_server.denial = [], DENIAL
    nodes = KubeNodes(client, client, events.append)
    await nodes.write_node(approval("Running"))
    nodes.nodes.watched(api_server[PATH], deleted=True)
    assert events[-1] == NodeDeleted("dispatch-uid", "a")


async def test_deletion_takes_every_page_of_one_dispatchs_nodes(nodes, api_server):
    other = DispatchRef("team", "other", "other-uid")
    for task in "abcde":
        await nodes.write_node(write("Succeeded", task=task))
    await nodes.write_node(write("Succeeded", dispatch=other))
    await nodes.delete_nodes(DISPATCH)
    assert [node["spec"]["dispatch"] for node in api_server.values()] == ["other"]
