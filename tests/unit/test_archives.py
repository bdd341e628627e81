import io
import os
import tarfile

import pytest

from towline.data import archives
from towline.protocol import limits


def make_tree(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def test_a_directory_comes_back_with_its_names_links_and_executable_bits(tmp_path):
    names = ["a/b/run", "ü n" * 60, os.fsdecode(b"\xff")]
    tree = make_tree(tmp_path / "tree", names)
    (tree / "a/b/run").chmod(0o700)
    (tree / "empty").mkdir()
    (tree / "a/absolute").symlink_to(tree / "empty")
    packed = archives.pack(tree, tmp_path / "objects")
    archives.unpack(packed.path, packed.format, copy := tmp_path / "copy")
    assert [(copy / name).read_bytes() for name in names] == list(map(os.fsencode, names))
    assert [os.access(copy / name, os.X_OK) for name in names] == [True, False, False]
    assert (copy / "a/absolute").resolve(strict=True) == copy / "empty"


def test_a_digest_depends_on_content_and_not_on_times_or_order(tmp_path):
    one, other = make_tree(tmp_path / "one", "abc"), make_tree(tmp_path / "other", "cba")
    os.utime(other / "a", (1, 1))
    (other / "b").chmod(0o600)
    assert archives.pack(one, tmp_path) == archives.pack(other, tmp_path)
    (other / "c").write_text("changed")
    assert archives.pack(one, tmp_path).digest != archives.pack(other, tmp_path).digest


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("..")])
def test_what_cannot_travel_is_refused_by_name(tmp_path, make):
    make(make_tree(tmp_path / "tree", "a") / "odd")
    with pytest.raises(archives.BadArchive, match="'odd'"):
        archives.pack(tmp_path / "tree", tmp_path / "objects")
    assert not list((tmp_path / "objects").iterdir())


def test_a_file_above_the_limit_is_refused_before_it_is_copied(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.OBJECT_BYTES + 1)
    for path in (tmp_path / "huge", tmp_path):
        with pytest.raises(archives.BadArchive, match="5 GiB"):
            archives.pack(path, tmp_path / "objects")


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("{outside}/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "..")],
        [("link", tarfile.SYMTYPE, "{outside}")],
        [("here", tarfile.SYMTYPE, "."), ("link", tarfile.SYMTYPE, "here/..")],
        [("here", tarfile.SYMTYPE, "."), ("here/link", tarfile.SYMTYPE, "..")],
        [("link", tarfile.SYMTYPE, "other"), ("link", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "../bad.tar")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_a_bad_archive_leaves_nothing_behind(tmp_path, members):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path))
            member.type, member.linkname = kind, link.format(outside=tmp_path)
            archive.addfile(member, io.BytesIO())
    with pytest.raises(archives.BadArchive):
        archives.unpack(tmp_path / "bad.tar", "directory", tmp_path / "target")
    assert os.listdir(tmp_path) == ["bad.tar"]
