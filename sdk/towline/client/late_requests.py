"""Requests that add data to a run after its start. They need the secret behind `spec.clientToken`."""

import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from towline.client.backend import NO_OPERATOR
from towline.data import encoded
from towline.errors import Forbidden, TowlineError, Unreachable
from towline.store import layout

if TYPE_CHECKING:
    from towline.client.run import Run

T = TypeVar("T")

_OUTAGE_SECONDS = 600.0
_ADMISSION_SECONDS = 60.0


def new_token() -> tuple[str, str]:
    """A secret, and its digest for the spec."""
    token = secrets.token_hex(32)
    return token, encoded.digest_of(token.encode())


def is_wrong_token(error: BaseException) -> bool:
    return isinstance(error, Forbidden) and layout.WRONG_TOKEN in str(error)


def retry_while_unreachable(run: "Run[Any]", request: Callable[[], T]) -> T:
    """Repeat a request while the operator is away. A local engine that has exited does not come back."""

    def may_pass(error: BaseException) -> bool:
        return isinstance(error, Unreachable) and not (run.backend.is_local and run.status().phase.terminal)

    try:
        return request()  # most succeed, and setting up tenacity takes longer than a local one does
    except Unreachable:
        wait, stop = wait_exponential(0.05, max=1), stop_after_delay(_OUTAGE_SECONDS)
        return Retrying(retry=retry_if_exception(may_pass), wait=wait, stop=stop, reraise=True)(request)


def retry_until_authorized(request: Callable[[], T]) -> T:
    """Repeat a request until the operator has seen the token that was just set."""
    wait, stop = wait_exponential(0.02, max=0.5), stop_after_delay(_ADMISSION_SECONDS)
    return Retrying(retry=retry_if_exception(is_wrong_token), wait=wait, stop=stop, reraise=True)(request)


def wait_for_access(run: "Run[Any]") -> None:
    deadline = time.monotonic() + _ADMISSION_SECONDS
    for status in () if run.snapshot.status.access else run.watch():
        if status.phase.terminal:
            raise TowlineError(f"{run.name} has ended: {status.message or status.phase}")
        if status.access:
            return
        if time.monotonic() > deadline:
            raise Unreachable(f"{run.name} has not started: {NO_OPERATOR}")


class Uploader:
    """Uploads objects to an open run, and sets its `clientToken` when that is first needed."""

    def __init__(self, run: "Run[Any]") -> None:
        self._run, self._token = run, ""
        self._sent: set[str] = set()

    def upload(self, uploads: Mapping[str, Path]) -> None:
        run, new = self._run, {digest: path for digest, path in uploads.items() if digest not in self._sent}
        if new and run.backend.is_local:
            run.backend.upload(run.snapshot, new, "")
        elif new:
            wait_for_access(run)
            retry_until_authorized(lambda: self._upload(new))
        self._sent.update(new)

    def _upload(self, uploads: Mapping[str, Path]) -> None:
        run, token = self._run, self._token or new_token()[0]
        digest = encoded.digest_of(token.encode())
        if run.backend.spec(run.snapshot).get("clientToken") != digest:  # another client may add tasks too
            run.backend.patch(run.snapshot, {"clientToken": digest})
        self._token = token
        retry_while_unreachable(run, lambda: run.backend.upload(run.snapshot, uploads, token))
