import pytest

from towline_operator.core.model.events import Key
from towline_operator.kube.api import PODS
from towline_operator.kube.informer import Informer, WatchStuck


def body(name, uid, version):
    return {"metadata": {"namespace": "ns", "name": name, "uid": uid, "resourceVersion": str(version)}}


class Snapshot:
    """A listing during which the watch goes on."""

    def __init__(self, bodies, meanwhile=lambda: None):
        self.bodies, self.meanwhile = bodies, meanwhile

    async def list(self, resource, namespace, **query):
        self.meanwhile()
        for each in self.bodies:
            yield each

    async def get(self, path):
        return next(each for each in self.bodies if path.endswith("/" + each["metadata"]["name"]))


@pytest.fixture
def told():
    return []


@pytest.fixture
def informer(told):
    def changed(body):
        told.append(f"{body['metadata']['uid']}@{body['metadata']['resourceVersion']}")

    return Informer(PODS, changed, lambda key, uid: told.append(f"{uid} gone"))


async def test_a_listing_makes_up_for_what_the_watch_missed(informer, told):
    for name in "abc":
        informer.observe(body(name, name, 9))
    await informer.relist(Snapshot([body("a", "a", 9), body("b", "b", 10), body("d", "d", 11)]))
    assert told[3:] == ["b@10", "d@11", "c gone"]


async def test_a_listing_undoes_nothing_that_happened_after_its_snapshot(informer, told):
    def meanwhile():
        informer.observe(body("changed", "changed", 7))
        informer.observe(body("new", "new", 8))
        informer.remove(Key("ns", "deleted"), "deleted")

    await informer.relist(Snapshot([body("changed", "changed", 1), body("deleted", "deleted", 2)], meanwhile))
    assert told == ["changed@7", "new@8"]


def test_a_reused_name_ends_the_old_object_first_and_only_once(informer, told):
    informer.observe(body("a", "old", 1))
    informer.observe(body("a", "new", 5))
    informer.observe(body("a", "old", 4))
    informer.remove(Key("ns", "a"), "old")
    assert told == ["old@1", "old gone", "new@5"]


async def test_a_watch_that_never_reports_what_listings_find_is_stuck(informer):
    await informer.relist(Snapshot([body("a", "a", 1)]))
    for _ in range(3):
        informer.check_watch()
    with pytest.raises(WatchStuck, match="pods"):
        informer.check_watch()


async def test_a_watch_that_is_late_or_has_nothing_to_report_is_not_stuck(informer, told):
    informer.observe(body("own-write", "own-write", 1))
    listed = [body("own-write", "own-write", 1), body("late", "late", 2), body("brief", "brief", 3)]
    await informer.relist(Snapshot(listed))
    informer.check_watch()
    informer.watched(body("late", "late", 2), deleted=False)
    for _ in range(10):
        await informer.relist(Snapshot(listed[:2]))
        informer.check_watch()
    assert told == ["own-write@1", "late@2", "brief@3", "brief gone"]
