"""`report`, `graph` and `ui`."""

import gc
import os
import re
import sys
import time
from contextlib import closing
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from towline.cli.options import (
    Context,
    Local,
    Namespace,
    Output,
    Parameters,
    RunName,
    backend_of,
    find,
    is_from_environment,
)
from towline.errors import InvalidWorkflow, TowlineError

commands = typer.Typer()

# A large run has millions of objects, which frequent garbage collections would scan again and again.
_GC_THRESHOLD = 200_000
_FILE = re.compile(r"-|.*/.*|.*\.(ya?ml|json|py)(:[^:]*)?", re.DOTALL)


class Language(StrEnum):
    MERMAID = "mermaid"
    DOT = "dot"


def _check_trace_url(url: str | None) -> str | None:
    if url and not (re.match(r"https?://", url) and "{trace_id}" in url):
        raise typer.BadParameter("it must start with http:// or https://, and hold {trace_id}")
    return url or None


TraceUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="TOWLINE_TRACE_URL",
        callback=_check_trace_url,
        help="Where traces are shown, with {trace_id} and, if you like, {span_id}.",
    ),
]


@commands.command()
def report(
    name: RunName,
    every: Annotated[
        bool, typer.Option("--all", "-a", help="List every failure, and each task's usage.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with the graph and the timeline (- to print it)."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE even if it is not a report.")] = False,
    trace_url: TraceUrl = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Show where a run's time went, and how to shorten it."""
    from towline.cli import reporting
    from towline.cli.terminal import print_data
    from towline.profile.history import history_of
    from towline.profile.reading import Reader
    from towline.profile.report import Report
    from towline.text import say

    if output and html == Path("-"):
        raise TowlineError("--html - and --output both print; leave one out")
    gc.set_threshold(_GC_THRESHOLD)
    found = Report(history_of(Reader(find(name, local, namespace, context)).read(), time.time()))
    if html:
        from towline.ui import layout
        from towline.ui.export import page, would_destroy

        if unavailable_reason := layout.unavailable_reason():
            say(unavailable_reason)
        text = page(found, trace_url).encode()
        try:
            if html != Path("-") and not force and would_destroy(html):
                raise TowlineError(f"{html} exists and is not a report; choose another name, or use --force")
            sys.stdout.buffer.write(text) if html == Path("-") else html.write_bytes(text)
        except OSError as error:
            raise TowlineError(f"{html} cannot be written: {error.strerror}") from None
        if html != Path("-"):
            say(f"wrote {html}")
    if output:
        print_data(found.data | {"failures": found.failures} if every else found.data, output)
    elif not html:
        reporting.show(found, every)


@commands.command()
def graph(
    invocation: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="FILE|DISPATCH", help="A manifest, file.py:workflow, or a run's name.")
    ],
    language: Annotated[Language, typer.Option("--output", "-o", help="What to print.")] = Language.MERMAID,
    every: Annotated[bool, typer.Option("--all", "-a", help="Do not fold a large graph.")] = False,
    parameter: Parameters = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the graph of a workflow or a run, as Mermaid or DOT."""
    from towline.cli import loading
    from towline.client import deploying, tasks
    from towline.graph import compile_graph, templates
    from towline.manifest import deployment
    from towline.profile import diagrams, outline
    from towline.resources.problems import Invalid

    states = {}
    says_local = local and not is_from_environment(invocation, "local")
    is_file = not (says_local or namespace or context) and (_FILE.fullmatch(source) or os.path.isfile(source))
    if is_file or loading.template_named(source):
        backend = partial(backend_of, local, namespace, context)
        with closing(loading.load(source, parameter or [], lambda _: backend())) as submission:
            if name := submission.spec.get("template"):
                known = deployment.by_name(submission.templates)
                known = known if name in known else deploying.templates_of(backend().resources, submission)
                submission.dispatch["spec"] = templates.expand(submission.spec, known)
            try:
                found = compile_graph(*submission.checkable())
            except Invalid as invalid:
                raise InvalidWorkflow(str(invalid)) from None
            tasks.join(found, {task: spec["definition"] for task, spec in submission.nodes.items()})
    elif parameter:
        raise TowlineError("-p goes with a file; a run has its parameters already")
    else:
        found, surveyed = find(source, local, namespace, context).graph_and_states()
        states = {each.name: each for each in surveyed}
    draw = diagrams.dot if language is Language.DOT else diagrams.mermaid
    sys.stdout.write(draw(outline.whole(found) if every else outline.folded(found), states))


@commands.command()
def ui(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Default: any free one.", show_default=False)
    ] = 0,
    browser: Annotated[bool, typer.Option("--open", help="Open the page in your browser.")] = False,
    trace_url: TraceUrl = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Serve a web page of the runs, to this machine alone."""
    from towline.ui.server import serve

    gc.set_threshold(_GC_THRESHOLD)
    serve(backend_of(local, namespace, context), port, trace_url, browser)
