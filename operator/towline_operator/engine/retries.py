"""Repeats requests to the API server and the store for as long as those are unavailable."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from towline_operator.core.model import events
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.engine.platform import Unavailable
from towline_operator.store.base import StoreError

log = logging.getLogger(__name__)

T = TypeVar("T")
Report = Callable[[str | None], None]

_RETRY = retry_if_exception_type((StoreError, Unavailable))
_BACKOFF = wait_exponential(0.1, max=5.0)
_QUIET_FAILURES = 2


async def retry_forever(request: Callable[[], Awaitable[T]], report: Report = lambda _: None) -> T:
    """Retry with backoff. From the third failure on, `report` is given each error, and None at the end."""
    reported = False

    def failed(state: RetryCallState) -> None:
        nonlocal reported
        error = state.outcome and state.outcome.exception()
        log.warning("Trying again in %.1f s: %s", state.upcoming_sleep, error)
        if reported := state.attempt_number > _QUIET_FAILURES:
            report(str(error))

    async def send() -> T:  # tenacity awaits only coroutine functions, and `request` may be a lambda
        return await request()

    try:
        return await AsyncRetrying(retry=_RETRY, wait=_BACKOFF, before_sleep=failed)(send)
    finally:
        if reported:
            report(None)


def reporter(
    submit: Callable[[events.Event], None],
    subject: DispatchRef | Key,
    request: str,
    *,
    about_worker: bool = False,
) -> Report:
    """A `Report` that tells the core, which shows the failing `request` in the status of `subject`."""
    return lambda reason: submit(events.RequestFailing(subject, request, reason, about_worker))
