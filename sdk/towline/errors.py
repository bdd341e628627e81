"""What the SDK and the command line raise. Each message names the cause and, where there is one, the fix."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from towline.resources.node import Error


class TowlineError(Exception):
    """The base of the errors below."""


class InvalidWorkflow(TowlineError):
    """A workflow or a manifest cannot run as written."""


class NotFound(TowlineError):
    """There is no such run, task or stored object."""


class DamagedData(TowlineError):
    """Something in the store is not as it was written."""


class Forbidden(TowlineError):
    """The cluster does not accept the caller's credentials, or they do not cover the request."""


class Unreachable(TowlineError):
    """The cluster or the operator did not answer. Trying again may help."""


class NewerFormat(TowlineError):
    """A later release of Towline wrote this. It is left as it is."""


class RunFailed(TowlineError):
    """A run ended without a result. `error` is its first failure."""

    def __init__(self, message: str, error: Error | None = None) -> None:
        super().__init__(message)
        self.error = error


class RunCancelled(RunFailed):
    """A run was cancelled."""


class RemoteTraceback(Exception):
    """The cause of an exception that is raised again here: its traceback on the worker, as text."""

    @property
    def tb(self) -> str:
        """The text, under the name that it has with `ProcessPoolExecutor`."""
        return str(self)
