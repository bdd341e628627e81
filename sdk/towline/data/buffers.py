"""Lays a pickle out so that its large buffers can be mapped into memory, and loads it that way.

NumPy, pandas and Arrow give their memory to protocol 5 as `PickleBuffer`s. The file is an ordinary pickle,
which any reader can load: a large buffer lies in it whole, after padding that aligns it, and an index of
those buffers follows the pickle's last opcode. `load` can instead pass them out of band, as parts of a
copy-on-write map of the file, and the unpickler then finds NEXT_BUFFER in the place of each.
"""

import io
import mmap
import os
import pickle
import struct
import sys
from collections import deque
from pathlib import Path
from typing import IO, Any, NamedTuple
from weakref import WeakSet

from towline import pickling
from towline.data.spool import Spool
from towline.protocol.limits import MAPPED_BYTES

_ALIGNMENT = 64  # what Arrow and vector instructions prefer
_ENTRY = struct.Struct("<QQ?")  # of a `_Buffer`
_FOOTER = struct.Struct("<Q8s")  # the number of entries, and `_MAGIC`
_HELD_BYTES = 4096
_MAGIC = b"buffers1"  # a pickle with no index ends in a full stop
_MOST_MAPS = 128  # each holds a file descriptor, so further values are copied

_maps: WeakSet[mmap.mmap] = WeakSet()


class _Buffer(NamedTuple):
    offset: int
    size: int
    readonly: bool

    @property
    def opcode(self) -> bytes:
        """What comes before it in the pickle."""
        if self.readonly and self.size < 2**32:
            return pickle.BINBYTES + struct.pack("<I", self.size)
        return (pickle.BINBYTES8 if self.readonly else pickle.BYTEARRAY8) + struct.pack("<Q", self.size)


class Writer:
    """The file for a pickler, which hands over a large buffer uncopied, right after its opcode."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._held = b""  # the end of the latest chunk, since padding may go before its last opcode
        self._index: list[_Buffer] = []

    def write(self, chunk: bytes | pickle.PickleBuffer) -> None:
        held, self._held = self._held, b""
        if not isinstance(chunk, pickle.PickleBuffer):
            self._spool.write(held)
            if len(chunk) > _HELD_BYTES:
                self._spool.write(memoryview(chunk)[:-_HELD_BYTES])
            self._held = chunk[-_HELD_BYTES:]
            return
        data = chunk.raw()
        buffer = _Buffer(0, len(data), data.readonly)
        if buffer.size >= MAPPED_BYTES and held.endswith(opcode := buffer.opcode):
            filler = -(self._spool.size + len(held) + 3) % _ALIGNMENT
            padding = pickle.SHORT_BINBYTES + bytes([filler]) + bytes(filler) + pickle.POP
            held = held[: -len(opcode)] + padding + opcode
            self._index.append(buffer._replace(offset=self._spool.size + len(held)))
        self._spool.write(held)
        self._spool.write(data)

    def finish(self) -> None:
        self._spool.write(self._held)
        if self._index:
            entries = b"".join(_ENTRY.pack(*each) for each in self._index)
            self._spool.write(entries + _FOOTER.pack(len(self._index), _MAGIC))


def reduce_array(value: Any) -> Any:
    """How to pickle a large array that NumPy would copy into `bytes`, and otherwise None."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(value) is not numpy.ndarray or value.nbytes < MAPPED_BYTES or value.dtype.hasobject:
        return None
    if not value.flags.forc:
        return value.copy(order="K").__reduce_ex__(5) if value.dtype.kind not in "mM" else _as_integers(value)
    return _as_integers(value) if value.dtype.kind in "mM" else None


def _as_integers(times: Any) -> Any:
    """The buffer protocol has no format for times. NumPy's own pickle of them loads writable too."""
    return type(times).view, ((times if times.flags.writeable else times.copy()).view("i8"), times.dtype)


def load(path: Path, *, mapped: bool) -> Any:
    """Load a pickle. If it is `mapped`, the file must not change for as long as the value is in use."""
    with path.open("rb") as file:
        index = _read_index(file) if mapped and len(_maps) < _MOST_MAPS else []
        if not index:
            return pickling.load(file)
        _maps.add(memory := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        view = memoryview(memory)
        buffers = (view[each.offset : each.offset + each.size] for each in index)
        return pickling.Unpickler(io.BufferedReader(_WithoutBuffers(file, index)), buffers).load()


def copied_bytes(path: Path) -> int:
    """How much of a pickle is read when it is loaded as a map."""
    with path.open("rb") as file:
        index = _read_index(file) if len(_maps) < _MOST_MAPS else []
        return os.fstat(file.fileno()).st_size - sum(each.size for each in index)


def _read_index(file: IO[bytes]) -> list[_Buffer]:
    end = os.fstat(file.fileno()).st_size - _FOOTER.size
    if end < MAPPED_BYTES:
        return []
    count, magic = _FOOTER.unpack(os.pread(file.fileno(), _FOOTER.size, end))
    if magic != _MAGIC:
        return []
    entries = os.pread(file.fileno(), count * _ENTRY.size, end - count * _ENTRY.size)
    return [_Buffer(*each) for each in _ENTRY.iter_unpack(entries)]


class _WithoutBuffers(io.RawIOBase):
    """Reads a pickle as if its large buffers had been written out of band."""

    def __init__(self, file: IO[bytes], index: list[_Buffer]) -> None:
        self._descriptor = file.fileno()
        self._parts: deque[range | bytes] = deque()  # ranges of the file, and opcodes between them
        position = 0
        for each in index:
            self._parts.append(range(position, each.offset - len(each.opcode)))
            self._parts.append(pickle.NEXT_BUFFER + pickle.READONLY_BUFFER * each.readonly)
            position = each.offset + each.size
        self._parts.append(range(position, os.fstat(self._descriptor).st_size))

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._parts:
            return 0
        part = self._parts.popleft()
        count = min(len(part), len(target))
        if isinstance(part, bytes):
            target[:count] = part[:count]
        else:
            count = os.preadv(self._descriptor, [memoryview(target)[:count]], part.start)
        if count < len(part):
            self._parts.appendleft(part[count:])
        return count
