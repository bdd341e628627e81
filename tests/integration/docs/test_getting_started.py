"""Follows a tutorial step by step: saves its files, types its commands, and expects what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tests.integration.docs.pages import blocks
from tests.integration.shell import Shell


def steady(text):
    """Without what differs from run to run: a name's suffix, and durations."""
    return re.sub(r" in [\d.]+m?s", "", re.sub(r"(?m)^(lengths)-\w{5}", r"\1", text))


@pytest.mark.parametrize(
    ("page", "env", "commands"), [("getting-started", {}, 9), ("debugging", {"TOWLINE_LOCAL": "1"}, 8)]
)
def test_the_page_shows_what_its_commands_print(tmp_path, page, env, commands):
    shell, typed = Shell(tmp_path), 0
    shell.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{shell.env['PATH']}"
    shell.env |= env
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
    for block in blocks("yaml", "python", "console"):
        if block.page != f"docs/{page}.md":
            continue
        if block.language != "console":
            shell.write(re.search(r"Save this as `(.+?)`", block.lead)[1], block.text)
        for step in re.split(r"(?m)^\$ ", block.text)[1:]:
            command, _, shown = step.partition("\n")
            printed = subprocess.run(command, shell=True, cwd=shell.folder, env=shell.env, **options).stdout
            pattern = "(?:.*\n)*".join(map(re.escape, steady(shown).split("...\n")))
            assert re.fullmatch(pattern, steady(printed)), f"{command}\n{printed}"
            typed += 1
    assert typed >= commands
