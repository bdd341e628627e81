"""Puts a task's own spans and log records in its attempt's trace, at no cost to a task that makes none."""

import os
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

from towline_worker.runner.imports import AfterImport
from towline_worker.runner.protocol import OwnerInfo
from towline_worker.runner.redaction import Redactor

_VARIABLE = "TRACEPARENT"


class TaskTracing:
    def __init__(self, redactor: Redactor, imports: AfterImport) -> None:
        self.redactor = redactor
        self.traceparent: str | None = None
        self.owner: OwnerInfo | None = None
        self._before: str | None = None
        self._forget_context: Callable[[], object] | None = None
        self._imports = imports
        self._imports.add("logging", self._mark_records)

    def turn_on(self, owner: OwnerInfo) -> None:
        was_on, self.owner = self.owner is not None, owner
        if not was_on:
            self._imports.add("opentelemetry.trace", self._install_otel)
            self._imports.add("opentelemetry.sdk.trace.id_generator", _use_system_random)

    def enter(self, traceparent: str | None) -> None:
        self.traceparent = traceparent
        if self._forget_context:
            self._forget_context()
        if traceparent and self.owner:  # for the processes that the task starts
            self._before = os.environ.get(_VARIABLE)
            os.environ[_VARIABLE] = traceparent

    def leave(self) -> None:
        """Restore TRACEPARENT. `ProcessState.reset` would do that too, but far more slowly."""
        if self.traceparent and self.owner:
            if self._before is None:
                os.environ.pop(_VARIABLE, None)
            else:
                os.environ[_VARIABLE] = self._before

    def _install_otel(self, _: ModuleType) -> None:
        from towline_worker.runner import otel

        self._forget_context = otel.install(self)

    def _mark_records(self, logging: Any) -> None:
        """Add trace and span ids to log records, named as in OpenTelemetry's own instrumentation."""
        make = logging.getLogRecordFactory()

        def make_marked(*args: Any, **kwargs: Any) -> Any:
            record = make(*args, **kwargs)
            record.otelTraceID, record.otelSpanID = (self.traceparent or "-0-0").split("-")[1:3]
            return record

        logging.setLogRecordFactory(make_marked)


def _use_system_random(id_generator: Any) -> None:
    """Stop OpenTelemetry from using `random`: a task's seed would repeat span ids, and spans would change its
    numbers.
    """
    id_generator.random = random.SystemRandom()
