"""Encodes the arguments of calls, each by itself, so that a large one that calls share is stored once."""

from typing import Any, NamedTuple

from towline.authoring.checksums import checksum
from towline.authoring.code import code_in
from towline.authoring.sent_files import SentFiles
from towline.data import encoded, values
from towline.futures.future import CallFuture, encoding
from towline.manifest import literals
from towline.manifest.submission import Submission
from towline.protocol import limits

_FILES = SentFiles()
_KEPT_VALUES = 8
_PART_BYTES = limits.ITEM_BYTES // 4  # an item has four parts


class Arguments(NamedTuple):
    text: str  # the second and third parts of an item
    code: dict[int, Any]  # the user's functions and classes in them
    inputs: list[CallFuture[Any]]


class _Large(NamedTuple):
    checksum: bytes
    text: str
    code: dict[int, Any]


class ArgumentEncoder:
    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self._large: dict[int, _Large] = {}  # by id; the checksum tells whether it is still that value

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        code: dict[int, Any] = {}
        inputs: dict[CallFuture[Any], int] = {}
        encoding.inputs = inputs
        try:
            positional = self.join([values.encode_scalar(each) or self._one(each, code) for each in args])
            pairs = [f"[{encoded.dumps(name)},{self._one(each, code)}]" for name, each in kwargs.items()]
        finally:
            encoding.inputs = None
        return Arguments(f"{positional},{self.join(pairs)}", code, list(inputs))

    def join(self, texts: list[str]) -> str:
        text = f"[{','.join(texts)}]"
        return text if len(text) <= _PART_BYTES else literals.stored(text, self._submission)

    def _one(self, value: Any, code: dict[int, Any]) -> str:
        if _FILES.are_in(value):
            # A submission reads each file once, and this one may have changed since an earlier call.
            own = Submission({}, uploads=self._submission.uploads, given_directory=self._submission.directory)
            return _FILES.encode(value, own, lambda part: self._one(part, code))
        known = self._large.pop(id(value), None)
        if known is None or known.checksum != checksum([value])[0]:
            result = values.encode(value, self._submission.directory)
            self._submission.uploads |= result.objects
            found = code_in(value, result.text)
            if not result.objects or encoding.inputs:  # a future's position differs from call to call
                code |= found
                return result.text
            known = _Large(checksum([value])[0], result.text, found)
        self._large[id(value)] = known
        if len(self._large) > _KEPT_VALUES:
            del self._large[next(iter(self._large))]
        code |= known.code
        return known.text
