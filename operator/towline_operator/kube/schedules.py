"""DispatchSchedules and their runs, as objects in the API server."""

from collections.abc import Callable
from typing import Any

from towline_operator.core.model.events import DispatchDeleted, DispatchSeen, Event, Key, ScheduleRef
from towline_operator.core.schedules import messages
from towline_operator.engine.platform import Forbidden, Rejected
from towline_operator.engine.template_catalog import TemplateCatalog
from towline_operator.kube.api import DISPATCHES, SCHEDULES, TEMPLATES, ApiClient, ApiError, Object
from towline_operator.kube.informer import Informer, key_of
from towline_operator.kube.records import KubeRecords


class KubeSchedules(KubeRecords):
    """Adds `ScheduleRecords`, and reports schedules and their runs.

    A new run of a schedule reaches the engine only once it is released.
    """

    def __init__(
        self,
        api: ApiClient,
        node_api: ApiClient,
        submit: Callable[[Event], None],
        default_pool: dict[str, Any] | None,
        report: Callable[[messages.Event], None],
    ) -> None:
        super().__init__(api, node_api, self._submit_unless_held, default_pool)
        self._to_engine, self._report = submit, report
        self._runs: dict[str, bool] = {}  # by UID: whether it was reported as finished
        self._held: dict[str, DispatchSeen | None] = {}
        self.schedules = Informer(SCHEDULES, self._schedule_changed, self._schedule_gone)

    def template_informer(self, catalog: TemplateCatalog) -> Informer:
        """An informer that reports templates to the schedules as well as to `catalog`."""

        def changed(body: Object) -> None:
            catalog.seen(body)
            self._report(messages.TemplateSeen.of(body["metadata"]["namespace"], body))

        def gone(key: Key, uid: str) -> None:
            catalog.deleted(uid)
            self._report(messages.TemplateDeleted(key))

        return Informer(TEMPLATES, changed, gone)

    async def create_run(self, create: messages.CreateRun) -> None:
        namespace, name = create.schedule.namespace, create.manifest["metadata"]["name"]
        body: Object | None
        try:
            body = await self._api.write("POST", DISPATCHES.path(namespace), create.manifest)
        except ApiError as error:
            if error.status in (400, 413, 422):
                raise Rejected(str(error)) from None
            if error.status == 403:
                raise Forbidden(str(error)) from None
            if error.status != 409:
                raise
            body = await self._api.get(DISPATCHES.path(namespace, name))
        if body:
            self.dispatches.observe(body)

    async def write_schedule(self, write: messages.WriteSchedule) -> None:
        namespace, name, uid = write.schedule
        await self._replace_status(SCHEDULES.path(namespace, name), uid, write.status.to_json())

    def release_run(self, uid: str) -> None:
        if seen := self._held.pop(uid, None):
            self._to_engine(seen)

    def _submit_unless_held(self, event: Event) -> None:
        if isinstance(event, DispatchSeen) and event.dispatch.uid in self._held:
            self._held[event.dispatch.uid] = event
        else:
            self._to_engine(event)

    def _dispatch_changed(self, body: Object) -> None:
        metadata = body["metadata"]
        run = messages.RunSeen.of(metadata["namespace"], metadata, body.get("status"))
        if run is None:  # its label may have been taken off
            self.release_run(metadata["uid"])
            self._forget_run(metadata["uid"])
        elif (known := self._runs.get(uid := metadata["uid"])) != bool(run.finished):
            if known is None and run.is_new:
                self._held[uid] = None
            self._runs[uid] = bool(run.finished)
            self._report(run)
        super()._dispatch_changed(body)

    def _dispatch_gone(self, key: Key, uid: str) -> None:
        self._held.pop(uid, None)
        self._forget_run(uid)
        super()._dispatch_gone(key, uid)

    def _forget_run(self, uid: str) -> None:
        if self._runs.pop(uid, None) is not None:
            self._report(DispatchDeleted(uid))

    def _schedule_changed(self, body: Object) -> None:
        key = key_of(body)
        if "deletionTimestamp" in body["metadata"]:
            self.schedules.remove(key, body["metadata"]["uid"])
        elif self._spec_is_new(body):
            self._report(messages.ScheduleSeen.of(key.namespace, body))

    def _schedule_gone(self, key: Key, uid: str) -> None:
        self._generations.pop(uid, None)
        self._versions.pop(uid, None)
        self._report(messages.ScheduleDeleted(ScheduleRef(*key, uid)))
