"""What the manual points to exists: pages, headings, commands and options."""

import re
import shlex

import pytest
import typer
from tests.integration.docs.pages import FENCE, PAGES, blocks
from tests.integration.shell import ROOT

import towline
from towline.authoring import options
from towline.cli.app import app
from towline.resources import task

COMMANDS = typer.main.get_command(app).commands


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_command_is_on_the_command_lines_page():
    page = (ROOT / "docs/cli.md").read_text()
    assert [name for name in COMMANDS if not re.search(rf"`(towline )?{name}\b", page)] == []


def test_every_towline_command_in_a_block_parses():
    lines = [
        line for block in blocks("sh") for line in re.findall(r"(?m)^towline (.+?)(?: [|>] .*)?$", block.text)
    ]
    assert len(lines) > 5
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    "term",
    [
        "leader election",
        "high availability",
        "failover",
        "troubleshooting",
        "permissions",
        "scale to zero",
        "work stealing",
        "gang scheduling",
        "PVC",
        "idempotent",
        "reconcile",
        "caching",
        "artifacts",
        "retries",
        "conditions",
        "child workflows",
        "services",
    ],
)
def test_a_usual_term_is_in_a_heading(term):
    headings = [line for page in ROOT.glob("docs/*.md") for line in re.findall(r"(?m)^#+ .+", prose(page))]
    assert any(term.lower() in heading.lower() for heading in headings)


def test_every_page_that_the_source_or_the_chart_names_exists():
    places = ("sdk/**/*.py", "operator/**/*.py", "worker_image/**/*.py", "helm/**/*.yaml", "helm/**/*.txt")
    text = "".join(path.read_text() for place in places for path in ROOT.glob(place))
    named = set(re.findall(r"docs/[-\w]+\.md", text))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_files_and_core_modules_that_the_guides_name_exist():
    text = prose(ROOT / "CONTRIBUTING.md") + prose(ROOT / "docs/architecture.md")
    paths = re.findall(r"`((?:sdk|operator|worker_image|tests|docs)/[-\w/.]+)`", text)
    modules = re.findall(r"`(runs|pools|jobs|persistence|queue|inputs)\.(\w+)`", text)
    assert paths
    assert modules
    paths += [f"operator/towline_operator/core/{package}/{name}.py" for package, name in modules]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_task_field_is_in_the_manual_and_is_an_option_in_python():
    page = prose(ROOT / "docs/workflows.md")
    fields = task.Task.model_json_schema()["properties"]
    assert [name for name in fields if f"`{name}`" not in page] == []
    kinds_of_task = {"approval", "sleep", "template"}
    assert kinds_of_task <= set(towline.__all__)
    from_the_call = {
        *task.Invocation.model_fields,
        *kinds_of_task,
        "parse",
        "depends_on",
        "for_each",
        "local_files",
    }
    assert options.TaskOptions.__annotations__.keys() == task.Task.model_fields.keys() - from_the_call
    assert options.Defaults.__annotations__.keys() == task.TaskDefaults.model_fields.keys()
