import os

import pytest
from tests.integration.store.backings import Bucket, Directory, Minio


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture(params=["directory", "bucket"])
def backing(request, tmp_path, monkeypatch):
    is_bucket = request.param == "bucket"
    backing = Bucket(request.getfixturevalue("minio")) if is_bucket else Directory(tmp_path / "store")
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (backing.env | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    yield backing
    backing.remove()
