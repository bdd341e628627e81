"""In a worker's process: the user's modules that arrive after a run has started."""

import hashlib
import importlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from towline import sources

_checksums: dict[str, int] = {}  # of the files that can be imported now, by name
_roots: list[str] = []


def add(archive: bytes) -> None:
    """Make a bundle importable. If it has another version of a file, all added modules load anew."""
    with zipfile.ZipFile(io.BytesIO(archive)) as bundle:
        checksums = {each.filename: each.CRC for each in bundle.infolist()}
        if checksums.items() <= _checksums.items():
            return
        if any(_checksums.get(name, checksum) != checksum for name, checksum in checksums.items()):
            _forget()
        # The agent removes the bundle's directory, and these with it, once the run is over.
        parent = Path(sources.bundle_directory or tempfile.gettempdir(), ".added")
        if not (root := parent / hashlib.sha256(archive).hexdigest()[:16]).exists():
            _extract(bundle, root)
    _checksums.update(checksums)
    _roots.append(str(root))
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()


def _extract(bundle: zipfile.ZipFile, root: Path) -> None:
    root.parent.mkdir(exist_ok=True)
    draft = tempfile.mkdtemp(dir=root.parent)
    for member in bundle.infolist():
        os.chmod(bundle.extract(member, draft), member.external_attr >> 16 & 0o755 | 0o600)
    try:
        os.rename(draft, root)
    except OSError:  # another process of this worker was first
        shutil.rmtree(draft)


def _forget() -> None:
    prefixes = tuple(root + os.sep for root in _roots)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(prefixes):
            del sys.modules[name]
    sys.path[:] = [each for each in sys.path if each not in _roots]
    _roots.clear()
    _checksums.clear()
