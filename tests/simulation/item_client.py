"""A client of an open forEach, as the gateway would serve it. It judges from the records and the workers."""

from tests.simulation.world import task

from towline.protocol import open_items
from towline.protocol.open_items import Item
from towline_operator.core.model import events

TASK = "calls"


class ItemClient:
    def __init__(self, world, count, seconds=0.001, *, cancels=0.0, fields=None, fails=0, **spec):
        self.world, self.count, self.cancels = world, count, cancels
        fields = {"forEach": {"open": True}, "toleratedFailures": "100%"} | (fields or {})
        self.dispatch = world.apply([task(TASK, seconds, fields=fields, fails=fails)], open=True, **spec)
        self.acknowledged, self.outcomes, self.cancelled = 0, {}, set()
        self.is_gone, self.closes, self._segment = False, True, None
        world.observers.append(self)
        self._act()

    def _act(self):
        world, uid, rng = self.world, self.dispatch.ref.uid, self.world.random
        if self.is_gone or self.dispatch.finished or self.dispatch.deleted:
            return
        world.after(0.02, self._act)
        if not (world.operator and world.operator.opened):
            return
        world.tell(events.ClientSeen(uid))
        found = world.operator.core.open_items(uid, TASK)
        self._read(found.segment)
        if found.recorded:
            assert found.total >= self.acknowledged, "an item that was acknowledged has been lost"
            self.acknowledged = found.total
        start = max(0, self.acknowledged - rng.choice([0, 0, 3]))  # a request may be repeated
        new = range(start, min(self.count, self.acknowledged + rng.choice([1, 5, 200])))
        world.tell(events.ItemsAdded(uid, TASK, start, [Item(f'"item {index}"') for index in new]))
        if self.acknowledged and rng.random() < self.cancels:
            self.cancel(rng.sample(range(self.acknowledged), min(3, self.acknowledged)))
        if self.closes and len(self.outcomes) == self.count and self.dispatch.spec["open"]:
            world.patch(self.dispatch, open=False)

    def cancel(self, indexes):
        self.cancelled.update(indexes)
        self.world.tell(events.ItemsCancelled(self.dispatch.ref.uid, TASK, list(indexes)))

    def _read(self, newest):
        digest = newest
        while newest and digest != self._segment:
            segment = open_items.read_outcomes(self.world.stored_object(self.dispatch, digest))
            for index, outcome in segment.records.items():
                if outcome.phase in open_items.ENDED:
                    assert index not in self.outcomes, "an item has two outcomes"
                    self.outcomes[index] = outcome
            digest = segment.previous
        self._segment = newest or self._segment

    def started(self, attempt):
        if attempt.dispatch == self.dispatch.ref.uid:
            status = self.dispatch.node(TASK)
            assert status and attempt.index < status.items.total, "an item started before it was on record"
            assert attempt.item == f'"item {attempt.index}"', "an item has another's value"

    def node_written(self, dispatch, node_id, status):
        pass

    def dispatch_written(self, dispatch):
        pass

    def check(self):
        """Call once the Dispatch has ended."""
        if self.dispatch.deleted or not (status := self.dispatch.node(TASK)) or not status.items:
            return
        records, attempts = self.world.items(self.dispatch, 0), {}
        for each in self.world.attempts:
            if each.dispatch == self.dispatch.ref.uid:
                attempts.setdefault(each.index, []).append(each)
        for index, outcome in self.outcomes.items():
            assert (records[index].phase, records[index].result) == (outcome.phase, outcome.result)
            if outcome.phase == "Cancelled":
                assert index in self.cancelled
                assert all(each.worker.lost for each in attempts.get(index, ())), "a cancelled item ran"
            elif outcome.phase == "Succeeded":
                assert outcome.result in [each.result for each in attempts[index]]
        counts = status.items
        assert counts.succeeded == sum(each.phase == "Succeeded" for each in records.values())
        if self.dispatch.status.phase == "Succeeded":
            assert len(self.outcomes) == counts.total == self.count
            assert counts.succeeded + counts.failed + counts.skipped == self.count
