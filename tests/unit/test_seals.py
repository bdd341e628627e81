import os

import pytest

from towline.data import encoded
from towline.store import seals

DIGEST = encoded.digest_of(b"content")


@pytest.fixture
def hashed(monkeypatch):
    paths, has_digest = [], seals.has_digest
    monkeypatch.setattr(
        seals, "has_digest", lambda path, digest: paths.append(path) or has_digest(path, digest)
    )
    return paths


@pytest.fixture
def sealed(tmp_path):
    (path := tmp_path / "object").write_bytes(b"content")
    seals.Seals("key").seal(path, DIGEST)
    return path


def test_a_link_to_a_sealed_file_is_not_hashed(sealed, hashed):
    (link := sealed.with_name("link")).hardlink_to(sealed)
    assert seals.Seals("key").verify(link, DIGEST) and hashed == []


def test_a_file_that_another_engine_or_boot_sealed_is_hashed_once(sealed, hashed):
    assert all(seals.Seals("other").verify(sealed, DIGEST) for _ in range(3)) and hashed == [sealed]


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"contend"), lambda path: os.truncate(path, 3), os.unlink]
)
def test_any_change_breaks_the_seal(sealed, damage):
    damage(sealed)
    assert not seals.Seals("key").verify(sealed, DIGEST)


def test_a_seal_is_for_one_digest(sealed):
    assert not seals.Seals("key").verify(sealed, encoded.digest_of(b"contend"))
