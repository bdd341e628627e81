"""What is built from the repository is complete, and agrees with the code."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from towline.resources import crds
from towline.version import VERSION

ROOT = Path(__file__).parents[2]
PACKAGES = {"towline": "sdk", "towline_operator": "operator", "towline_worker": "worker_image"}


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "unpacked")
    return folder / "unpacked"


@pytest.mark.parametrize(
    "module", ["towline.cli", "towline_operator.kube.service", "towline_worker.__main__"]
)
def test_each_package_imports_from_the_wheel(unpacked_wheel, module):
    program = f"import {module}; print({module}.__file__)"
    found = subprocess.run(
        [sys.executable, "-c", program], cwd=unpacked_wheel, capture_output=True, text=True
    )
    assert Path(found.stdout.strip()).is_relative_to(unpacked_wheel), found.stderr


@pytest.mark.parametrize("package", PACKAGES)
def test_the_wheel_lacks_no_file(unpacked_wheel, package):
    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in found}

    assert files(unpacked_wheel / package) == files(ROOT / PACKAGES[package] / package)


def test_the_committed_crds_are_those_that_the_models_give():
    stale = [path for path, text in crds.files().items() if (ROOT / path).read_text() != text]
    assert stale == [], "run `make crds`"


@pytest.mark.parametrize("kind", crds.KINDS, ids=lambda kind: kind.plural)
def test_every_field_has_a_description_and_only_a_pools_have_defaults(kind):
    def fields(schema, path):
        for name, child in schema.get("properties", {}).items():
            yield f"{path}.{name}", child
            yield from fields(child.get("items", child), f"{path}.{name}")

    found = dict(fields(crds.definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"], ""))
    assert [path for path in found if "description" not in found[path]] == [
        ".apiVersion",
        ".kind",
        ".metadata",
    ]
    assert any("default" in schema for schema in found.values()) == (kind.plural == "workerpools")


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((ROOT / "helm/towline/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION
