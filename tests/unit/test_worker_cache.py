"""What a worker says of its cached objects stays within a bound."""

from towline.data import encoded
from towline.protocol import limits
from towline.store.mtime_checksums import MtimeChecksums
from towline_worker.storage.cache import Cache
from towline_worker.storage.neighbours import Neighbours


async def test_objects_in_use_are_all_kept_but_only_so_many_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CACHED_OBJECTS", 3)
    known, sizes, pins = set(), [], set()

    def hear(message):
        known.update(message.added)
        known.difference_update(message.removed)
        sizes.append(len(known))

    async def adopt(number):
        (tmp_path / "new").write_text(str(number))
        await cache.adopt(digest := encoded.digest_of(str(number).encode()), tmp_path / "new", pins)
        return digest

    cache = Cache(
        tmp_path / "cache", limits.GIB, None, hear, MtimeChecksums(""), Neighbours(tmp_path, "host")
    )
    for number in range(9):
        await adopt(number)
    assert len(list((tmp_path / "cache").iterdir())) == 9 and len(cache.digests()) == 3
    for number in range(9, 14):
        cache.release(pins)
        assert await adopt(number) in known
    assert max(sizes) == 3
    assert known == set(cache.digests()) == {path.name for path in (tmp_path / "cache").iterdir()}
