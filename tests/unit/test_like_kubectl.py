"""Files, and the specs that kubectl makes of them. Where there is a kubectl, it is asked too."""

import json
import os
import random
import shutil
import subprocess

import pytest
from tests.programs import give_up

from towline.manifest import documents

HEAD = "apiVersion: towline.dev/v1alpha1\nkind: Dispatch\nmetadata: {name: test}\nspec: "
JSON = '{"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "metadata": {"name": "test"}, "spec": %s}'
LONG = "k" * 1100
CASES = {
    "booleans": (HEAD + "[y, No, ON, oFF, 'y', ~]", [[True, False, True, "oFF", "y", None]]),
    "numbers": (
        HEAD + "[3.10, 1.0, 010, 09, 0x1F, 1_0, 1e3, 12:30]",
        [[3.1, 1, 8, 9, 31, 10, 1000, "12:30"]],
    ),
    "large numbers": (HEAD + "[1e21, 1e400, 9223372036854775807]", [[1e21, "1e400", 2**63 - 1]]),
    "dates": (HEAD + "{2024-01-31: 2024-01-31T10:00:00Z}", [{"2024-01-31": "2024-01-31T10:00:00Z"}]),
    "keys": (HEAD + "{b: 1, 1.5: 2, 7: 3, true: 4}", [{"1.5": 2, "7": 3, "b": 1, "true": 4}]),
    "tags": (HEAD + "[!!str 1, !!int '3', !!float 1, !!binary aGk=]", [["1", 3, 1, "hi"]]),
    "merges": (HEAD + "{<<: [&a {x: 1}, {x: 2, z: 2}], z: *a}", [{"x": 1, "z": {"x": 1}}]),
    "no last newline": (HEAD + "|\n  text", ["text\n"]),
    "crlf": (HEAD + "|\r\n  one\r\n  ---\r\n  two\r\n", ["one\n---\ntwo\n"]),
    "joined files": (f"\ufeff{HEAD}1\n---\n\ufeff{HEAD}2\n", [1, 2]),
    "json numbers": (JSON % "[1.0, 1E+2, 0.10]", [[1, 100, 0.1]]),
    "json keys": (JSON % f'{{"<<": 1, "a"\n: 2, "{LONG}": 3}}', [{"<<": 1, "a": 2, LONG: 3}]),
    "json from jq": (f"{JSON % 1}\n{JSON % 2}\n", [1, 2]),
}


def ours(text):
    return [each.data["spec"] for each in documents.parse(text.encode())]


@pytest.fixture
def kubectl(tmp_path):
    tools = os.environ.get("TESTCLUSTER_TOOLS", "/var/tmp/testcluster-tools")
    if not (program := shutil.which("kubectl") or shutil.which("kubectl", path=f"{tools}/bin")):
        give_up("this needs kubectl")

    def specs(text):
        (file := tmp_path / "manifest").write_bytes(text.encode())
        command = [program, "label", "--local", "-f", file, "a=b", "-o", "json"]
        env = os.environ | {"KUBECONFIG": os.devnull}
        printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        return [each["spec"] for each in json.loads("[" + printed.replace("\n}\n{", "},{") + "]")]

    return specs


@pytest.mark.parametrize(("text", "specs"), CASES.values(), ids=CASES)
def test_a_file_is_read_as_kubectl_reads_it(text, specs):
    assert repr(ours(text)) == repr(specs)


@pytest.mark.slow
def test_kubectl_reads_them_so(kubectl):
    assert repr([kubectl(text) for text, _ in CASES.values()]) == repr([specs for _, specs in CASES.values()])


def test_whatever_looks_like_a_number_or_a_date_is_read_as_kubectl_reads_it(kubectl):
    rng, pieces = random.Random(1), [*"0011789.._-+eExXob:", "0x", "1e", "2024-01-31", "T10:00:00Z", "9" * 18]
    words = sorted({"".join(rng.choices(pieces, k=rng.randint(1, 5))).rstrip(":-") for _ in range(3000)})
    text = HEAD + "".join(f"\n  - {word}" for word in words)
    assert list(map(repr, ours(text)[0])) == list(map(repr, kubectl(text)[0]))
