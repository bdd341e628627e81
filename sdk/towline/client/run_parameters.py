"""Reads a run's parameters, or the arguments of its Python workflow, as plain data. Nothing is unpickled."""

import json
from contextlib import suppress

from towline.client import previews
from towline.client.backend import Backend, Json, Snapshot, read_object
from towline.errors import TowlineError
from towline.graph import templates
from towline.protocol import names


class ParameterReader:
    """One reader should serve many runs, since those that share a version of a template share one request."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._defaults: dict[tuple[str, str], Json] = {}

    def read(self, run: Snapshot) -> Json:
        with suppress(KeyError, ValueError, TypeError, RecursionError):  # anybody may edit an annotation
            return dict(json.loads(run.metadata["annotations"][names.ARGUMENTS_ANNOTATION]))
        given = self._backend.spec(run).get("parameters", {}) if run.parameters is None else run.parameters
        shown = self._template_defaults(run) | given
        for name, value in shown.items():
            # A run that was refused for a malformed value shows that value as it was written.
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                shown[name] = previews.of_parameter(value)
        return shown

    def _template_defaults(self, run: Snapshot) -> Json:
        """Empty if the store cannot be read, so that the values which the run was given still show."""
        if not (versions := run.status.templates) or not versions.name:
            return {}
        if (key := (versions.digest, versions.name)) not in self._defaults:
            self._defaults[key] = {}
            with suppress(TowlineError, ValueError, KeyError):
                copies = templates.unpack(read_object(self._backend, run, versions.digest))
                self._defaults[key] = copies[versions.name].spec.get("parameters", {})
        return self._defaults[key]
