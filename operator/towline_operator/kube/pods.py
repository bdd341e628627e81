"""Workers as bare pods."""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from towline.protocol import names
from towline_operator.core.model.commands import CreateWorker, DeleteWorker, ProtectWorker
from towline_operator.core.model.events import Event, Key, WorkerEnded, WorkerSeen
from towline_operator.engine.platform import OverQuota, Unavailable
from towline_operator.kube import pod_status
from towline_operator.kube.affinity import WORKER_LABEL
from towline_operator.kube.api import EVENTS, MERGE_PATCH, PODS, ApiClient, ApiError, Object
from towline_operator.kube.hosts import SuspectHosts
from towline_operator.kube.informer import Informer, key_of
from towline_operator.kube.pod_manifest import ADMITTED, AUTHORITIES, SIGNATURE, pod_manifest, protection
from towline_operator.kube.settings import Settings
from towline_operator.kube.tokens import TokenReviewer

logger = logging.getLogger(__name__)

_KUBELET_SECONDS = 20.0  # how long a kubelet has to acknowledge a pod


@dataclass(slots=True)
class _Pod:
    uid: str
    seen: WorkerSeen
    ended: bool = False
    being_set_up: bool = False
    warning: str | None = None  # from an Event, while it is being set up
    awaits_kubelet_since: float | None = None
    authorities: str = ""

    def report(self) -> WorkerSeen:
        return replace(self.seen, problem=self.seen.problem or (self.warning if self.being_set_up else None))


def _is_unacknowledged(pod: _Pod) -> bool:
    since = pod.awaits_kubelet_since
    return bool(
        since and time.monotonic() - since > _KUBELET_SECONDS and not (pod.ended or pod.seen.admitted)
    )


class Pods:
    """Implements `Workers`, and reports them.

    Anyone who can create pods can copy our labels, so a pod is ours only if it bears our signature: a MAC
    of its UID, which we add as soon as we have created it. A copy has another UID. The signature outlives
    the operator.
    """

    def __init__(
        self,
        api: ApiClient,
        tokens: TokenReviewer,
        submit: Callable[[Event], None],
        settings: Settings,
        secret: bytes,
        pool_uids: Mapping[Key, str],
    ) -> None:
        self._api = api
        self._tokens = tokens
        self._submit = submit
        self._settings = settings
        self._secret = secret
        self._pool_uids = pool_uids
        self._pods: dict[Key, _Pod] = {}
        self._creating: dict[Key, asyncio.Event] = {}
        self._unsigned: dict[Key, str] = {}
        self._authorities = ""
        self._suspects = SuspectHosts()
        self.informer = Informer(PODS, self._changed, self._gone, selector=names.POOL_LABEL)

    async def create(self, create: CreateWorker) -> None:
        worker = create.worker
        manifest = self._manifest(create)
        self._creating[worker] = done = asyncio.Event()
        try:
            created = await self._api.write("POST", PODS.path(worker.namespace), manifest, metadata_only=True)
            uid = created["metadata"]["uid"]
            self._unsigned[worker] = uid  # until it is signed
            if not await self._annotate(worker, uid, {SIGNATURE: self._sign(uid)}):
                raise Unavailable("its pod was deleted as soon as it was created")
        except ApiError as error:
            # The quota's other refusal, "failed quota", is of a pod that lacks requests or limits.
            if error.status == 403 and "exceeded quota" in str(error):
                raise OverQuota(str(error)) from error
            raise
        finally:
            self._creating.pop(worker, None)
            done.set()

    async def delete(self, delete: DeleteWorker) -> None:
        worker = delete.worker
        if delete.lost and (pod := self._pods.get(worker)) and not pod.ended:
            self._suspects.add(pod.seen.host, SuspectHosts.WORKER_SILENT)
        # Look among the unsigned pods too: the request that signs a pod may have failed without a response.
        if uid := self._pods[worker].uid if worker in self._pods else self._unsigned.get(worker):
            await self._delete(worker, uid, at_once=delete.lost)

    async def protect(self, protect: ProtectWorker) -> None:
        await self._created(protect.worker)
        if pod := self._pods.get(protect.worker):
            await self._annotate(protect.worker, pod.uid, protection(protect.protected))

    async def authenticate(self, token: str) -> Key | None:
        """The worker that owns a token. Its pod is annotated as admitted before the worker is accepted."""
        if not (identity := await self._tokens.review(token)):
            return None
        worker, uid = identity
        await self._created(worker)
        pod = self._pods.get(worker)
        if not pod or pod.uid != uid or pod.ended:
            return None
        if not pod.seen.admitted and not await self._annotate(worker, uid, {ADMITTED: "true"}):
            return None
        return worker

    async def trust(self, authorities: str) -> None:
        """Publish the CA certificates to all current and future pods. The next call retries any that fail."""
        self._authorities = authorities

        async def tell(worker: Key, pod: _Pod) -> None:
            try:
                await self._annotate(worker, pod.uid, {AUTHORITIES: authorities})
            except Unavailable as error:
                logger.warning("Pod %s/%s was not given the certificate authority: %s", *worker, error)

        behind = [
            (w, pod) for w, pod in self._pods.items() if pod.authorities != authorities and not pod.ended
        ]
        await asyncio.gather(*(tell(*each) for each in behind))

    async def abandon_unacknowledged(self) -> None:
        """Report pods as ended if their kubelet does not acknowledge them, so that they are replaced
        elsewhere.
        """
        for worker, pod in list(self._pods.items()):
            if _is_unacknowledged(pod) and (body := await self._api.get(PODS.path(*worker))):
                self.informer.observe(body)  # read it directly, in case the watch is behind
                if _is_unacknowledged(pod):
                    pod.ended = True
                    self._suspects.add(pod.seen.host, SuspectHosts.KUBELET_SILENT)
                    self._submit(WorkerEnded(worker, f"its host, {pod.seen.host}, does not answer"))

    async def read_warnings(self) -> None:
        """Find out why pods are slow to start: a volume that cannot be mounted shows only in Events."""
        waiting = {pod.uid: pod for pod in self._pods.values() if pod.being_set_up and not pod.seen.problem}
        latest: dict[str, Object] = {}
        for namespace in {pod.seen.worker.namespace for pod in waiting.values()}:
            async for event in self._api.list(
                EVENTS, namespace, fieldSelector="type=Warning,involvedObject.kind=Pod"
            ):
                uid = event["involvedObject"].get("uid")
                if uid in waiting and event.get("reason") != "FailedScheduling":
                    latest[uid] = max(
                        latest.get(uid, event), event, key=lambda e: e.get("lastTimestamp") or ""
                    )
        for uid, event in latest.items():
            pod, warning = waiting[uid], pod_status.warning(event)
            if warning != pod.warning and not pod.ended:
                pod.warning = warning
                self._submit(pod.report())

    async def delete_unsigned(self) -> None:
        """Delete a pool's pods that have no signature, such as one whose creation was cut short."""
        for worker, uid in list(self._unsigned.items()):
            if worker not in self._creating and self._unsigned.get(worker) == uid:
                logger.warning(
                    "Deleting pod %s/%s, which claims to be a worker but has no signature", *worker
                )
                await self._delete(worker, uid, at_once=True)
                self._unsigned.pop(worker, None)

    def _manifest(self, create: CreateWorker) -> Object:
        namespace, settings = create.worker.namespace, self._settings
        if namespace == settings.namespace:
            raise Unavailable(
                f"workers never run in the operator's own namespace, {namespace}, where they could take on "
                "its rights; use another namespace"
            )
        if not (pool_uid := self._pool_uids.get(Key(namespace, create.pool))):
            raise Unavailable(f"the pool {create.pool} no longer exists")
        try:
            return pod_manifest(
                create,
                pool_uid,
                settings.worker_image,
                settings.gateway_url,
                self._authorities,
                self._suspects.weights(),
                neighbours=self._workers_on(namespace, create.location.avoid_hosts),
                assigned_users=settings.assigned_users,
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # the CRD takes any JSON there
            raise Unavailable(f"the template of pool {create.pool} is not a pod template: {error}") from None

    def _workers_on(self, namespace: str, hosts: frozenset[str]) -> dict[str, list[str]]:
        """The workers that a pod anti-affinity can select, by their hosts."""
        found: dict[str, list[str]] = {}
        for worker, pod in self._pods.items() if hosts else ():
            seen = pod.seen
            is_there = worker.namespace == namespace and not (pod.ended or seen.terminating)
            if is_there and seen.host and seen.host in hosts and WORKER_LABEL in seen.labels:
                found.setdefault(seen.host, []).append(worker.name)
        return found

    def _sign(self, uid: str) -> str:
        return hmac.new(self._secret, f"pod/{uid}".encode(), "sha256").hexdigest()

    async def _created(self, worker: Key) -> None:
        """Wait for the pod's creation to finish, if it is in progress."""
        if creating := self._creating.get(worker):
            await creating.wait()

    async def _annotate(self, worker: Key, uid: str, annotations: Mapping[str, str | None]) -> bool:
        """Patch a pod's annotations. Returns False if the pod is gone."""
        patch = {
            "metadata": {"uid": uid, "annotations": annotations}
        }  # the UID makes the patch fail on another pod of the same name
        try:
            self.informer.observe(
                await self._api.write("PATCH", PODS.path(*worker), patch, content_type=MERGE_PATCH)
            )
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return worker in self._pods

    async def _delete(self, worker: Key, uid: str, at_once: bool) -> None:
        grace = {"gracePeriodSeconds": 0} if at_once else {}
        try:
            await self._api.delete(PODS.path(*worker), preconditions={"uid": uid}, **grace)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            self.informer.remove(worker, uid)

    def _changed(self, body: Object) -> None:
        worker, metadata = key_of(body), body["metadata"]
        pod, uid = self._pods.get(worker), metadata["uid"]
        signature = (metadata.get("annotations") or {}).get(SIGNATURE, "")
        if pod is None and not hmac.compare_digest(signature.encode(), self._sign(uid).encode()):
            if pod_status.owning_pool(body):
                self._unsigned[worker] = uid
            return
        self._unsigned.pop(worker, None)
        if pod and pod.ended:
            return
        before = pod.report() if pod else None
        seen = pod_status.seen(body)
        pod = self._pods.setdefault(worker, _Pod(uid, seen))
        pod.seen, pod.being_set_up = seen, pod_status.is_being_set_up(body)
        pod.authorities = (metadata.get("annotations") or {}).get(AUTHORITIES, "")
        pod.awaits_kubelet_since = (
            (pod.awaits_kubelet_since or time.monotonic()) if pod_status.awaits_kubelet(body) else None
        )
        if pod.report() != before:
            self._submit(pod.report())  # even if it has ended, so that the core knows what to delete
        if ended := pod_status.ended(body):
            pod.ended, pod.being_set_up = True, False
            self._submit(ended)

    def _gone(self, worker: Key, uid: str) -> None:
        self._unsigned.pop(worker, None)
        if pod := self._pods.pop(worker, None):
            pod.ended = True
            self._submit(WorkerEnded(worker, "its pod was deleted"))
