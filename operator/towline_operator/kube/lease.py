"""The Lease that makes one operator the leader, and numbers its term."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from towline.resources.fields import format_time
from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import LEASES, Api, Object, Refused

logger = logging.getLogger(__name__)

_FIRST_EPOCH_AT = 1_767_225_600  # the start of 2026


class LeaseLost(Exception):
    """Another operator may be leading."""


class Lease:
    """`holder` is the pod's UID: when a container restarts, its predecessor is known to be dead."""

    def __init__(self, api: Api, namespace: str, name: str, holder: str, seconds: int = 30) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._holder = holder
        self._seconds = seconds
        self._period = seconds / 15
        self._epoch = 0
        self._good_until = 0.0

    async def acquire(self) -> int:
        """Wait for the lead. Returns an epoch above that of every earlier leader."""
        version, unchanged_since = None, 0.0
        while True:
            try:
                found = await self._read()
                spec = found["spec"] if found else {}
                # Expiry is judged on our own clock, from how long the Lease has stood still.
                if found and found["metadata"]["resourceVersion"] != version:
                    version, unchanged_since = found["metadata"]["resourceVersion"], time.monotonic()
                holder = spec.get("holderIdentity")
                expired = time.monotonic() - unchanged_since > spec.get("leaseDurationSeconds", 0)
                if not holder or holder == self._holder or expired:
                    # Nodes and workers outlive a deleted Lease, so a new one starts from the clock.
                    earlier = spec.get("leaseTransitions", max(0, int(time.time()) - _FIRST_EPOCH_AT))
                    self._epoch = int(earlier) + 1
                    await self._write(found, self._holder)
                    return self._epoch
                logger.info("Waiting for the Lease, which the pod with UID %s holds", holder)
            except Unavailable as error:
                logger.warning("Cannot take the Lease: %s", error)
            await asyncio.sleep(self._period / 2)

    async def keep(self, reachable: Callable[[bool], None]) -> None:
        """Renew until `LeaseLost`, telling after each try whether the API server answered."""
        problem = "this process was stalled"
        while True:
            try:
                async with asyncio.timeout(self._good_until - time.monotonic()):
                    await asyncio.sleep(self._period)
                    await self._write(await self._read_own(), self._holder)
            except TimeoutError:
                raise LeaseLost(f"the Lease was not renewed in time: {problem}") from None
            except Unavailable as error:
                problem = str(error)
                logger.warning("Cannot renew the Lease: %s", error)
                reachable(isinstance(error, Refused) and error.status == 409)
            else:
                reachable(True)

    async def release(self) -> None:
        """Let a successor start at once. If this fails, it waits for the Lease to expire."""
        with contextlib.suppress(Unavailable, LeaseLost):
            await self._write(await self._read_own(), "")

    async def _read(self) -> Object | None:
        return await self._api.get(LEASES.path(self._namespace, self._name))

    async def _read_own(self) -> Object:
        found = await self._read()
        spec = found["spec"] if found else {}
        if not found or (spec.get("holderIdentity"), spec.get("leaseTransitions")) != (
            self._holder,
            self._epoch,
        ):
            raise LeaseLost("the Lease was deleted, or taken by another operator")
        return found

    async def _write(self, found: Object | None, holder: str) -> None:
        asked_at = time.monotonic()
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
        await self._api.write("PUT" if found else "POST", path, lease)
        self._good_until = asked_at + self._seconds * 2 / 3  # we stop well before another may start
