"""Stores a deployment, and looks up the templates that a submission names."""

from collections.abc import Iterable
from contextlib import suppress

from towline.client.backend import Backend, Json, Resources
from towline.errors import InvalidWorkflow, NotFound
from towline.graph import templates
from towline.graph.templates import Template, Templates, Use
from towline.manifest.deployment import TEMPLATE, Deployment, by_name, uses_of_schedule
from towline.manifest.submission import Submission
from towline.resources.problems import Invalid


def deploy(backend: Backend, deployment: Deployment) -> list[Json]:
    """Returns the resources as they are stored. Nothing is stored if one is invalid."""
    given = by_name(deployment.templates)
    uses = [use for each in given.values() for use in each.uses]
    uses += (use for each in deployment.schedules for use in uses_of_schedule(each["spec"]))
    deployment.check(look_up(backend.resources, uses, given))
    return [backend.resources.apply(manifest, uploads) for manifest, uploads in deployment.manifests()]


def look_up(resources: Resources, uses: Iterable[Use], given: Templates) -> dict[str, Template]:
    """`given`, and the deployed templates that `uses` lead to, as far as they exist."""
    uses, known, asked = tuple(uses), dict(given), set(given)
    while names := [name for name in templates.reached(uses, known) if name not in asked]:
        asked.update(names)
        for name in names:
            with suppress(NotFound):
                known[name] = Template.of(resources.get(TEMPLATE, name))
    return known


def templates_of(resources: Resources, submission: Submission) -> dict[str, Template]:
    """The templates that a new run would use. Raises `TowlineError` if one is missing or used wrongly."""
    uses = templates.uses_in(submission.spec)
    known = look_up(resources, uses, by_name(submission.templates))
    for name in templates.reached(uses, known):
        known[name] = known.get(name) or Template.of(resources.get(TEMPLATE, name))  # this says what is there
    try:
        templates.check(uses, known)
    except Invalid as invalid:
        raise InvalidWorkflow(str(invalid)) from None
    return {name: known[name] for name in templates.reached(uses, known)}
