"""A run keeps the templates with which it was admitted. Its status names them before any task starts."""

from typing import Any

from towline.graph import Graph, compile_graph, stored_digest, templates
from towline.resources.dispatch import DispatchStatus, InheritedSettings, TemplateVersions
from towline.resources.problems import validate
from towline_operator.core.model.events import DispatchLoaded, LoadedTemplates
from towline_operator.core.model.run import Run


def inherited(status: DispatchStatus) -> dict[str, Any]:
    """The fields of a spec that a run has from its template, as far as its status holds them."""
    return status.templates.settings.to_json() if status.templates and status.templates.settings else {}


def record(run: Run, loaded: LoadedTemplates) -> None:
    """Put the versions in the status, and fill in the spec. Raises `Invalid`."""
    versions = run.status.templates = TemplateVersions(digest=loaded.digest)
    if name := run.spec.get("template"):
        template = loaded.by_name[name]
        versions.name, versions.generation = name, template.generation
        settings = validate(InheritedSettings, template.spec, subject=f"the template {name!r}")
        versions.settings = settings if settings.to_json() else None
    run.spec = templates.expand(run.spec, loaded.by_name)  # first, so that its `notify` tells of a refusal
    templates.check(loaded.uses, loaded.by_name)


def expand(spec: dict[str, Any], event: DispatchLoaded) -> dict[str, Any]:
    """Fill in a spec again: an edit since `record` has brought it back as it was written."""
    return templates.expand(spec, event.templates.by_name if event.templates else {})


def compile_spec(spec: dict[str, Any], event: DispatchLoaded) -> Graph:
    versions = templates.versions(event.templates.by_name if event.templates else {})
    return compile_graph(spec, event.objects.get(stored_digest(spec) or ""), versions)
