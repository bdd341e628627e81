import os

import pytest

from towline.data import encoded
from towline.store import mtime_checksums
from towline.store.mtime_checksums import MtimeChecksums

DIGEST = encoded.digest_of(b"content")


@pytest.fixture
def hashed(monkeypatch):
    paths, has_digest = [], mtime_checksums.has_digest
    monkeypatch.setattr(
        mtime_checksums, "has_digest", lambda path, digest: paths.append(path) or has_digest(path, digest)
    )
    return paths


@pytest.fixture
def marked(tmp_path):
    (path := tmp_path / "object").write_bytes(b"content")
    MtimeChecksums("key").mark(path, DIGEST)
    return path


def test_a_link_to_a_marked_file_is_not_hashed(marked, hashed):
    (link := marked.with_name("link")).hardlink_to(marked)
    assert MtimeChecksums("key").verify(link, DIGEST) and hashed == []


def test_a_file_that_another_engine_or_boot_marked_is_hashed_once(marked, hashed):
    assert all(MtimeChecksums("other").verify(marked, DIGEST) for _ in range(3)) and hashed == [marked]


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"contend"), lambda path: os.truncate(path, 3), os.unlink]
)
def test_any_change_breaks_the_checksum(marked, damage):
    damage(marked)
    assert not MtimeChecksums("key").verify(marked, DIGEST)


def test_a_checksum_is_for_one_digest(marked):
    assert not MtimeChecksums("key").verify(marked, encoded.digest_of(b"contend"))
