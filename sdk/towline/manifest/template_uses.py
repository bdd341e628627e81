"""Checks how the resources of some files use the templates among them."""

from collections.abc import Iterator

from towline.graph import templates
from towline.graph.templates import Template, Templates
from towline.manifest.deployment import SCHEDULE, uses_of_schedule
from towline.manifest.documents import Document
from towline.resources.problems import Invalid


def by_name(documents: list[Document]) -> dict[str, Template]:
    return {each.data["metadata"]["name"]: Template.of(each.data) for each in documents}


def problems(documents: list[Document], known: Templates) -> Iterator[tuple[int, str]]:
    """Yield a line and a text for each cycle and each wrong parameter. The documents are otherwise valid."""
    for document in documents:
        spec, is_schedule = document.data["spec"], document.data["kind"] == SCHEDULE
        try:
            templates.check(uses_of_schedule(spec) if is_schedule else templates.uses_in(spec), known)
        except Invalid as invalid:
            yield from ((document.place(("spec",)).line, text) for _, text in invalid.problems)
