"""Leader election. The Lease also numbers each leader's term: its epoch."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from towline.resources.fields import format_time
from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import LEASES, ApiClient, ApiError, Object

logger = logging.getLogger(__name__)

_FIRST_EPOCH_AT = 1_767_225_600  # the start of 2026
_RENEWALS = 10  # for each Lease duration
_SAFE_FRACTION = 0.8  # of the duration; a leader stops acting well before another may start


class LeaseLost(Exception):
    """Another operator leads, or is about to."""


class Lease:
    """If the leader cannot renew in time, the Lease *lapses*: the leader pauses until it renews or loses it.

    Exiting instead would turn each outage of the API server into a restart, and soon into
    CrashLoopBackOff. `holder` is the pod's UID: a restarted container can take over its own Lease at once.
    """

    def __init__(self, api: ApiClient, namespace: str, name: str, holder: str, seconds: int) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._holder = holder
        self._seconds = seconds
        self._period = seconds / _RENEWALS
        self._epoch = 0
        self._valid_until = 0.0
        self._written: Object | None = None  # the Lease as last written; None after a failed write
        self._renewed = asyncio.Event()
        self.standing_by = False
        self.after_crash = False  # the leader before this one did not release the Lease

    def is_held(self) -> bool:
        """Judged by the clock, so that a suspended process notices the lapse as soon as it resumes."""
        return time.monotonic() < self._valid_until

    async def until_held(self) -> None:
        while not self.is_held():
            self._renewed.clear()
            await self._renewed.wait()

    async def until_lapsed(self) -> None:
        while self.is_held():
            await asyncio.sleep(self._valid_until - time.monotonic())

    async def acquire(self) -> int:
        """Wait to become the leader. Returns an epoch above that of every earlier leader."""
        spec: Object = {}  # kept if the Lease is deleted, since its holder may still be acting
        version, unchanged_since = None, 0.0
        while True:
            try:
                found = await self._read()
                # Expiry is measured on our own clock, as the time since the Lease last changed.
                if found and found["metadata"]["resourceVersion"] != version:
                    spec, version = found["spec"], found["metadata"]["resourceVersion"]
                    unchanged_since = time.monotonic()
                holder = spec.get("holderIdentity")
                expired = time.monotonic() - unchanged_since > spec.get("leaseDurationSeconds", 0)
                if not holder or holder == self._holder or expired:
                    # Nodes and workers outlive a deleted Lease, so a new one starts from the clock.
                    floor = 0 if found else int(time.time()) - _FIRST_EPOCH_AT
                    self._epoch = max(floor, int(spec.get("leaseTransitions", 0))) + 1
                    self.after_crash |= bool(holder) or not found
                    await self._write(found, self._holder)
                    return self._epoch
                if not self.standing_by:
                    logger.info("Standing by: the pod with UID %s holds the Lease", holder)
                self.standing_by = True
            except Unavailable as error:
                logger.warning("Cannot take the Lease: %s", error)
            await asyncio.sleep(self._period / 2)

    async def keep(self, reachable: Callable[[bool], None]) -> None:
        """Renew until `LeaseLost` is raised, calling `reachable` with the success of each try."""
        while True:
            await asyncio.sleep(self._period)
            try:
                async with asyncio.timeout(self._seconds / 2):  # a Retry-After may be longer than the Lease
                    await self._replace(self._holder)
            except (Unavailable, TimeoutError) as error:
                logger.warning("Cannot renew the Lease: %s", str(error) or "no answer in time")
                reachable(False)
            else:
                reachable(True)

    async def release(self) -> None:
        """Let a successor start at once. If this fails, it waits for the Lease to expire."""
        self._valid_until = 0.0
        with contextlib.suppress(Unavailable, LeaseLost):
            await self._replace("")

    async def _replace(self, holder: str) -> None:
        if self._written:
            with contextlib.suppress(ApiError):  # fall through, and read the Lease to learn why
                return await self._write(self._written, holder)
        await self._write(await self._read_own(), holder)

    async def _read(self) -> Object | None:
        return await self._api.get(LEASES.path(self._namespace, self._name))

    async def _read_own(self) -> Object:
        found = await self._read()
        spec = found["spec"] if found else {}
        if not found or (spec.get("holderIdentity"), spec.get("leaseTransitions")) != (
            self._holder,
            self._epoch,
        ):
            self._valid_until = 0.0
            raise LeaseLost("the Lease was deleted, or taken by another operator")
        return found

    async def _write(self, found: Object | None, holder: str) -> None:
        asked_at, self._written = time.monotonic(), None
        lease = {
            "metadata": found["metadata"] if found else {"name": self._name},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self._seconds,
                "leaseTransitions": self._epoch,
                "renewTime": format_time(time.time()),
            },
        }
        path = LEASES.path(self._namespace, self._name if found else None)
        self._written = await self._api.write("PUT" if found else "POST", path, lease)
        if holder:
            self._valid_until = asked_at + self._seconds * _SAFE_FRACTION
            self._renewed.set()
